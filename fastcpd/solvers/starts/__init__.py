"""Where a CP fit starts."""
