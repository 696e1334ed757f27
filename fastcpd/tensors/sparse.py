"""A COO as storage."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.entries import entries
from fastcpd.kernels.gram import Grams
from fastcpd.runtime.memory import read_only
from fastcpd.tensors.coo import COO
from fastcpd.tensors.layouts import Layouts
from fastcpd.tensors.plan import Plan
from fastcpd.tensors.sorting import first_of_each, index_dtype, stable_order

_FLOAT64 = np.dtype(np.float64)


class Sparse:
    """The tensor `scale * coo`, multiplied in `dtype`."""

    # The residual comes from ‖X‖² - 2⟨X, model⟩ + ‖model‖², and so is known to this share of ‖X‖².
    residual_noise = 8 * float(np.finfo(np.float64).eps)

    def __init__(self, coo: COO, dtype: np.dtype, scale: float = 1.0) -> None:
        self.coo, self.dtype, self.scale, self.shape = coo, dtype, scale, coo.shape
        self._indices = coo._indices
        self._values = coo.values if scale == 1 else coo.values * scale
        self.layouts = coo._layouts if scale == 1 else Layouts(self._indices, self._values, coo.shape)

    def converted(self, dtype: np.dtype, scale: float) -> "Sparse":
        return Sparse(self.coo, dtype, scale)

    def plan(self, lower: np.ndarray) -> Plan:
        return SparsePlan(self, lower)

    def pieces(self) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, ...]]]]:
        yield self.coo.values, lambda places: tuple(column[places] for column in self._indices)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int, dtype: np.dtype | None = None) -> np.ndarray:
        """The MTTKRP, with junk columns that pad its rows."""
        table = self.layouts.table(factors[0].shape[1], dtype or self.dtype)
        for other, factor in enumerate(factors):
            if other != mode:
                self.layouts.fill(table, other, factor.astype(table.values.dtype, copy=False))
        return self.layouts.mttkrp(table, mode)

    @functools.cached_property
    def _squared_norm(self) -> float:
        with np.errstate(over="ignore", under="ignore"):
            return float(np.square(self._values, dtype=np.float64).sum())

    def squared_norm(self) -> float:
        return self._squared_norm

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        rank, longest = factors[0].shape[1], self.shape.index(max(self.shape))  # its sums are the shortest
        terms = self.mttkrp(factors, longest, _FLOAT64)[:, :rank]
        terms *= factors[longest]
        unbounded = read_only(np.full(rank, -np.inf))
        grams = [Grams(len(factor), unbounded, factor.dtype).of(factor) for factor in factors]
        residual = self._squared_norm - 2 * float(terms.sum()) + float(np.prod(grams, axis=0).sum())
        return residual if residual > 1e-8 * self._squared_norm else self._small_residual(factors)

    def _small_residual(self, factors: Sequence[np.ndarray]) -> float:
        """The stored cells' residual plus the model's mass elsewhere, in NumPy's pairwise sums.

        Running sums of equal counts all round the same way, which would swamp a residual this small.
        """
        wide = [factor.astype(np.float64, copy=False) for factor in factors]
        model, ones = np.empty(len(self._values)), np.ones(factors[0].shape[1])
        for start in range(0, len(model), 1 << 20):
            piece = slice(start, start + (1 << 20))
            entries(ones, wide, np.stack([column[piece] for column in self._indices], 1, dtype=np.intp), model[piece])
        transposes = (np.ascontiguousarray(factor.T) for factor in wide)
        grams = [[(columns * column).sum(axis=1) for column in columns] for columns in transposes]
        elsewhere = np.prod(grams, axis=0).sum() - np.square(model).sum()
        return float(np.square(model - self._values).sum() + max(0, elsewhere))

    def fibre_matrix(self, mode: int) -> tuple[COO, list[np.ndarray]]:
        """The fibres along `mode` that hold entries, as rows, and each one's indices in the other modes."""
        others = [column for other, column in enumerate(self._indices) if other != mode]
        lengths = [length for other, length in enumerate(self.shape) if other != mode]
        order = stable_order(others, lengths) if others else np.arange(self.coo.nnz)
        others = [column.take(order) for column in others]
        new = first_of_each(others) if others else order == 0
        coords = np.transpose([np.cumsum(new, dtype=index_dtype(len(new) + 1)) - 1, self._indices[mode].take(order)])
        matrix = COO(coords, self._values.take(order), (max(1, int(new.sum())), self.shape[mode]))
        return matrix, [column[new] for column in others]

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        fibres = Sparse(self.fibre_matrix(mode)[0], _FLOAT64)

        def product(basis: np.ndarray | None) -> np.ndarray:
            vectors = np.eye(self.shape[mode]) if basis is None else basis
            image = np.empty_like(vectors)
            for start in range(0, vectors.shape[1], 4):  # a few at a time, since there is a row for each fibre
                some = vectors[:, start : start + 4]
                scores = fibres.mttkrp([some] * 2, 0)[:, : some.shape[1]]
                image[:, start : start + 4] = fibres.mttkrp([scores] * 2, 1)[:, : some.shape[1]]
            return image

        return product


class SparsePlan(Plan):
    """Keeps the table of factors, and refills only those that have changed."""

    def __init__(self, tensor: Sparse, lower: np.ndarray) -> None:
        super().__init__(tensor.shape, tensor.dtype, lower)
        self._layouts, self._table = tensor.layouts, tensor.layouts.table(lower.shape[1], tensor.dtype)
        self._filled: list[Any] = [None] * len(tensor.shape)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        self._filled[mode] = None  # about to be replaced, so do not keep it alive
        for other, factor in enumerate(factors):
            if other != mode and self._filled[other] is not factor:
                self._filled[other] = None  # an interrupt may leave it half written
                self._layouts.fill(self._table, other, factor)
                self._filled[other] = factor
        return self._layouts.mttkrp(self._table, mode)
