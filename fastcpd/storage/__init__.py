"""Tensors as solvers use them: each kind contracts itself with factor matrices, and knows nothing of losses."""

from fastcpd.storage.base import Storage

__all__ = ["Storage"]
