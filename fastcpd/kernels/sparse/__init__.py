"""Sums over the nonzeros of a sparse tensor, sorted by output row."""
