"""The Tucker problem, with its starts, its sweep and its normal form."""
