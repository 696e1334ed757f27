"""The tensor times matrix (TTM) products of a Tucker sweep: by the conjugate transposes of all factors but one."""

import numpy as np

from fastcpd.algebra.contractions import multi_mode_dot
from fastcpd.storage.dense import WORK_BYTES, Bases, Dense, conjugated
from fastcpd.storage.device.tensor import DeviceTensor
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import SemiSparse, sparse_product, stays_sparse

_MEMORY_BOUND_RANK = 8  # below this, a pass over the tensor is no quicker
_WRITE_COST = 60  # of an entry of a kept product, in multiplications: it is written, and read by each later one
_KEPT_SHARE = 6  # a kept product may take a sixth of the tensor's size


def ttm(array: np.ndarray, matrices: Bases, transpose: bool = False) -> np.ndarray:
    """`multi_mode_dot` over the modes whose matrix is not None."""
    modes = [mode for mode, matrix in enumerate(matrices) if matrix is not None]
    return multi_mode_dot(array, [matrices[mode] for mode in modes], modes, transpose) if modes else array


def without(bases: Bases, *modes: int) -> Bases:
    """The same, with those modes left whole."""
    return [None if mode in modes else basis for mode, basis in enumerate(bases)]


def only(basis: np.ndarray, mode: int, order: int) -> Bases:
    """Bases that leave all other modes whole."""
    return [basis if other == mode else None for other in range(order)]


class SparseProducts:
    """For a sparse tensor, each product is made anew."""

    def __init__(self, tensor: Sparse) -> None:
        self._tensor = tensor

    def all_but(self, bases: Bases, mode: int) -> Dense | SemiSparse:
        """The product over every other mode that has a basis."""
        ranks = [None if basis is None else basis.shape[1] for basis in bases]
        if stays_sparse(self._tensor.shape, ranks, mode, self._tensor.coo.nnz):
            return SemiSparse(self._tensor, bases, mode)
        return Dense(sparse_product(self._tensor, bases, mode), self._tensor.dtype)


class DenseProducts:
    """For a dense tensor, the first product is kept while its basis stands: 1.5 passes a sweep for three modes."""

    def __init__(self, tensor: Dense | DeviceTensor) -> None:
        self._tensor, self._mode, self._basis, self._partial = tensor, -1, None, tensor

    def all_but(self, bases: Bases, mode: int) -> Dense | DeviceTensor:
        """The product over every other mode that has a basis."""
        moving = [other for other in (*range(mode + 1, len(bases)), *range(mode)) if bases[other] is not None]
        if not moving:
            return self._tensor
        if self._mode not in moving or bases[self._mode] is not self._basis:

            def cost(other: int) -> float:
                (length, rank), served = bases[other].shape, moving.index(other) + 1
                return max(rank, _MEMORY_BOUND_RANK) / served + _WRITE_COST * rank / length

            self._basis, self._partial, self._mode = None, self._tensor, min(moving, key=cost)
            length, rank = bases[self._mode].shape
            if _KEPT_SHARE * rank > length and self._tensor.nbytes * rank > length * WORK_BYTES:
                return self._tensor.times(conjugated(without(bases, mode)))
            self._partial = self._tensor.times(only(bases[self._mode].conj(), self._mode, len(bases)))
            self._basis = bases[self._mode]
        return self._partial.times(conjugated(without(bases, mode, self._mode)))
