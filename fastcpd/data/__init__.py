"""The data of a fit as the user gave it, checked: the tensor, its missing cells, its weights and its labels."""
