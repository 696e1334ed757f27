"""Fits of incomplete data under a Gaussian prior on the factors, which is learned from the data."""
