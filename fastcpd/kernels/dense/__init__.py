"""Products of a dense tensor with matrices, all built on one register tile."""
