"""A tensor multiplied by the transposes of all Tucker factors but one."""

import math
from collections.abc import Iterator

import numpy as np

from fastcpd.algebra.contractions import multi_mode_dot
from fastcpd.tensors.dense import Bases, Dense, ranges
from fastcpd.tensors.sparse import Sparse

_COLUMNS = 32  # of one sparse MTTKRP
_ROOM = 4 << 20  # bytes of an intermediate result that are never too many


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
            if 6 * rank > length and self._tensor.array.nbytes * rank > length * _ROOM and self._tensor.complete:
                return as_dense(self._tensor.projected(without(bases, mode)))
            self._partial, self._basis = self._tensor.shrunk(self._mode, bases[self._mode]), bases[self._mode]
        return as_dense(times(self._partial, without(bases, mode, self._mode), transpose=True))


def _columns(basis: np.ndarray | None, length: int, chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (
        (np.arange(length)[:, None] == chosen).astype(dtype)
        if basis is None
        else np.ascontiguousarray(basis[:, chosen])
    )


def _widths(shape: tuple[int, ...], bases: Bases, mode: int) -> list[int]:
    return [shape[other] if basis is None else basis.shape[1] for other, basis in enumerate(bases) if other != mode]


def sparse_columns(tensor: Sparse, bases: Bases, mode: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The unfolding, in C order, of the product along all modes but one, a few columns at a time.

    They are an MTTKRP with a column for each combination of the other bases' columns.
    """
    widths, others = _widths(tensor.shape, bases, mode), [other for other in range(len(bases)) if other != mode]
    for some in ranges(math.prod(widths), _COLUMNS):
        chosen = zip(others, np.unravel_index(np.arange(some.start, some.stop), widths), strict=True)
        factors = [_columns(bases[other], tensor.shape[other], columns, tensor.dtype) for other, columns in chosen]
        yield some, tensor.mttkrp([*factors[:mode], factors[0], *factors[mode:]], mode)[:, : some.stop - some.start]


def sparse_product(tensor: Sparse, bases: Bases, mode: int) -> np.ndarray:
    """The whole of that product."""
    length, widths = tensor.shape[mode], _widths(tensor.shape, bases, mode)
    out = np.empty((length, math.prod(widths)), tensor.dtype)
    for some, columns in sparse_columns(tensor, bases, mode):
        out[:, some] = columns
    return np.moveaxis(out.reshape(length, *widths), 0, mode)
