"""A tensor multiplied by the transposes of all Tucker factors but one."""

import numpy as np

from fastcpd.algebra.contractions import multi_mode_dot
from fastcpd.storage.dense import ROOM, Bases, Dense
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import sparse_product


def times(array: np.ndarray, matrices: Bases, transpose: bool = False) -> np.ndarray:
    """`multi_mode_dot` over the modes whose matrix is not None."""
    modes = [mode for mode, matrix in enumerate(matrices) if matrix is not None]
    return multi_mode_dot(array, [matrices[mode] for mode in modes], modes, transpose) if modes else array


def without(bases: Bases, *modes: int) -> Bases:
    """The same, with those modes left whole."""
    return [None if mode in modes else basis for mode, basis in enumerate(bases)]


def as_dense(array: np.ndarray) -> Dense:
    """An intermediate result, as storage."""
    return Dense(array, array.dtype)


class ContractionTree:
    """For a dense tensor, the first product is kept while its basis stands: 1.5 passes a sweep for three modes."""

    def __init__(self, tensor: Dense | Sparse) -> None:
        self._tensor, self._mode, self._basis, self._partial = tensor, -1, None, np.empty(0)

    def all_but(self, bases: Bases, mode: int) -> Dense:
        """The product over every other mode that has a basis."""
        if isinstance(self._tensor, Sparse):
            return as_dense(sparse_product(self._tensor, bases, mode))
        moving = [other for other in (*range(mode + 1, len(bases)), *range(mode)) if bases[other] is not None]
        if not moving:
            return self._tensor
        if self._mode not in moving or bases[self._mode] is not self._basis:

            def cost(other: int) -> float:
                (length, rank), served = bases[other].shape, moving.index(other) + 1
                return max(rank, 8) / served + 60 * rank / length

            self._basis, self._partial, self._mode = None, np.empty(0), min(moving, key=cost)
            length, rank = bases[self._mode].shape
            if 6 * rank > length and self._tensor.array.nbytes * rank > length * ROOM and self._tensor.complete:
                return as_dense(self._tensor.projected(without(bases, mode)))
            self._partial, self._basis = self._tensor.shrunk(self._mode, bases[self._mode]), bases[self._mode]
        return as_dense(times(self._partial, without(bases, mode, self._mode), transpose=True))
