"""The public kernels: each checks its arguments, then runs compiled code."""
