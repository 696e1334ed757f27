"""The update of one factor: Gram matrices, least-squares solves and proximal maps."""
