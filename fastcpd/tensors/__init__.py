"""The sparse tensor `COO`, labels, and ways to sort and cut tensors."""
