"""Tensors that stay in their own library and on their device, and complex ones. Only small results reach the host."""
