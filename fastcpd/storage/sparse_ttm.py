"""The tensor times matrix (TTM) along all modes but one, or along all, for a storage that is not a dense array."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastcpd import checks
from fastcpd.storage.base import Storage
from fastcpd.storage.dense import Bases
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.boxes import ranges
from fastcpd.tensors.coo import COO
from fastcpd.tensors.sorting import first_of_each, stable_order

_COLUMNS = 32  # of one MTTKRP: four vectors, which is what the sparse kernel holds in registers
_SPARSE_COST = 8  # the bytes that an entry of a sparse matrix takes while it is built, over those of a dense one


def _columns(basis: np.ndarray | None, length: int, chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (
        (np.arange(length)[:, None] == chosen).astype(dtype)
        if basis is None
        else np.ascontiguousarray(basis[:, chosen])
    )


def _widths(shape: tuple[int, ...], bases: Bases, mode: int) -> list[int]:
    return [shape[other] if basis is None else basis.shape[1] for other, basis in enumerate(bases) if other != mode]


def _product_columns(tensor: Storage, bases: Bases, mode: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The unfolding, in C order, of the product along all modes but one, a few columns at a time.

    They are an MTTKRP with a column for each combination of the other bases' columns.
    """
    widths, others = _widths(tensor.shape, bases, mode), [other for other in range(len(bases)) if other != mode]
    for some in ranges(math.prod(widths), _COLUMNS):
        chosen = zip(others, np.unravel_index(np.arange(some.start, some.stop), widths), strict=True)
        factors = [_columns(bases[other], tensor.shape[other], columns, tensor.dtype) for other, columns in chosen]
        yield some, tensor.mttkrp([*factors[:mode], factors[0], *factors[mode:]], mode)


def sparse_product(tensor: Storage, bases: Bases, mode: int) -> np.ndarray:
    """The whole of that product."""
    length, widths = tensor.shape[mode], _widths(tensor.shape, bases, mode)
    checks.room_for_array((length, *widths), tensor.dtype, "the product")
    out = np.empty((length, math.prod(widths)), tensor.dtype)
    for some, columns in _product_columns(tensor, bases, mode):
        out[:, some] = columns
    return np.moveaxis(out.reshape(length, *widths), 0, mode)


def projected(tensor: Storage, bases: Bases) -> np.ndarray:
    """The product along every mode."""
    pieces = [bases[0].T @ columns for _, columns in _product_columns(tensor, bases, 0)]
    return np.hstack(pieces).reshape([basis.shape[1] for basis in bases])


def stays_sparse(shape: Sequence[int], ranks: Sequence[int | None], mode: int, entries: int) -> bool:
    """Whether the product along all modes but one is mostly zeros, as it can be if some modes are left whole."""
    whole = [length for length, rank in zip(shape, ranks, strict=True) if rank is None]
    return bool(whole) and shape[mode] * math.prod(whole) > _SPARSE_COST * entries


class SemiSparse:
    """A product along all modes but `mode`, held as its unfolding: a sparse matrix, plus any low-rank terms U C."""

    def __init__(self, tensor: Sparse, bases: Bases, mode: int) -> None:
        from scipy.sparse import csr_array  # noqa: PLC0415 - slow to import

        widths = _widths(tensor.shape, bases, mode)
        self.shape, self.dtype = (*widths[:mode], tensor.shape[mode], *widths[mode:]), tensor.dtype
        self._low_rank: list[tuple[np.ndarray, np.ndarray]] = []
        kept = [other for other, basis in enumerate(bases) if basis is None or other == mode]
        multiplied = [other for other in range(len(bases)) if other not in kept]
        # Entries with the same indices in the kept modes make one fibre, which the product fills.
        order = stable_order([tensor.coo.indices[other] for other in kept], [tensor.shape[other] for other in kept])
        indices, values = [column[order] for column in tensor.coo.indices], next(tensor.values())[order] * tensor.scale
        new = first_of_each([indices[other] for other in kept])
        if multiplied and len(values):
            coords = np.transpose([np.cumsum(new) - 1, *(indices[other] for other in multiplied)])
            fibres = COO(coords, values, [int(new.sum()), *(tensor.shape[other] for other in multiplied)])
            values = sparse_product(Sparse(fibres, self.dtype), [None, *(bases[other] for other in multiplied)], 0)
        grid = iter(np.ix_(np.arange(np.count_nonzero(new)), *(np.arange(self.shape[other]) for other in multiplied)))
        fibre = next(grid)
        cells = list(
            np.broadcast_arrays(*(indices[m][new][fibre] if m in kept else next(grid) for m in range(len(bases))))
        )
        rows, columns = cells.pop(mode).ravel(), np.ravel_multi_index(cells, widths).ravel()
        self._sparse = csr_array((values.ravel(), (rows, columns)), (self.shape[mode], math.prod(widths)))

    def combined(self, multiple: float, terms: list[tuple[np.ndarray, np.ndarray]], mode: int) -> SemiSparse:
        """As for `Dense`, but in place."""
        self._low_rank = [(factor, np.moveaxis(core, mode, 0).reshape(factor.shape[1], -1)) for factor, core in terms]
        self._sparse = self._sparse * multiple
        return self

    def _transposed_times(self, vectors: np.ndarray) -> np.ndarray:
        return sum((right.T @ (left.T @ vectors) for left, right in self._low_rank), self._sparse.T @ vectors)

    def unfolding(self, mode: int) -> None:
        """It is never dense."""

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        def product(basis: np.ndarray | None) -> np.ndarray:
            scores = self._transposed_times(np.eye(self.shape[mode]) if basis is None else basis)
            return sum((left @ (right @ scores) for left, right in self._low_rank), self._sparse @ scores)

        return product

    def ttm(self, mode: int, basis: np.ndarray) -> np.ndarray:
        shape = *self.shape[:mode], *self.shape[mode + 1 :], basis.shape[1]
        return np.moveaxis(self._transposed_times(basis).reshape(shape), -1, mode).astype(self.dtype, order="C")
