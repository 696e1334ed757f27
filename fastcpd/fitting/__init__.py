"""`cp`, and what it reports."""
