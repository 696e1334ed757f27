"""How kernels are compiled, cached and launched. Nothing here knows about tensors."""
