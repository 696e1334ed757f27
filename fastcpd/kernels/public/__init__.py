"""The kernels that users can call from their own compiled code."""
