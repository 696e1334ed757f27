"""Whole fits, and single sweeps, of data in memory."""
