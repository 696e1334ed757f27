"""The dense kernels, and the kernels for users' Numba code."""
