"""Compiled kernels and their schedules. They trust their arguments: callers check first."""
