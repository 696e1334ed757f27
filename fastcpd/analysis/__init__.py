"""What follows a fit: diagnostics, the choice of rank, and labelled output."""
