"""The CP problem, with its starts, its steps and its normal form."""
