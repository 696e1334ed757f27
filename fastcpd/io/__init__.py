"""Files of tensors and of fits."""
