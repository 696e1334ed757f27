"""Compiled kernels and their schedules. They trust their arguments: callers check first.

The functions exported here can be called from a user's own `@njit` code, inside `prange` too.
"""

from fastcpd.kernels.public import coo_layout, coo_mttkrp, dense_mttkrp, gram_matrix, hals_update, khatri_rao

__all__ = ["coo_layout", "coo_mttkrp", "dense_mttkrp", "gram_matrix", "hals_update", "khatri_rao"]
