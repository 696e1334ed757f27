"""Compiled kernels and their schedules. They trust their arguments: callers check first.

The functions exported here can be called from a user's own `@njit` code, inside `prange` too.
"""

from fastcpd.kernels.public.dense import dense_mttkrp, khatri_rao
from fastcpd.kernels.public.factors import gram_matrix, hals_update
from fastcpd.kernels.public.sparse import coo_layout, coo_mttkrp

__all__ = ["coo_layout", "coo_mttkrp", "dense_mttkrp", "gram_matrix", "hals_update", "khatri_rao"]
