"""Arrays of other libraries, such as PyTorch, CuPy and JAX, through the Python array API standard."""
