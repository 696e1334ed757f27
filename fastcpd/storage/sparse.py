"""A COO as storage."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from fastcpd.checks import FLOAT64
from fastcpd.kernels.sparse.rows import model_at_cells
from fastcpd.kernels.update.gram import Grams
from fastcpd.storage.base import Pieces, Storage
from fastcpd.storage.plan import Plan
from fastcpd.tensors.coo import COO
from fastcpd.tensors.layouts import Layouts
from fastcpd.tensors.sorting import first_of_each, index_dtype, stable_order

_CANCELLED = 1e-8  # the share of ‖X‖² below which ‖X‖² - 2⟨X, model⟩ + ‖model‖² has lost half its digits
_VECTORS = 4  # multiplied by a Gram matrix at a time, since each needs a number for every fibre


class Sparse(Storage):
    """The tensor `scale * coo`, multiplied in `dtype`."""

    implicit_zeros = convertible = True

    def __init__(self, coo: COO, dtype: np.dtype, scale: float = 1.0) -> None:
        self.coo, self.dtype, self.scale, self.shape = coo, dtype, scale, coo.shape
        self._indices = coo.indices
        self._values = coo.values if scale == 1 else coo.values * scale
        self.layouts = coo.layouts if scale == 1 else Layouts(self._indices, self._values, coo.shape)

    def converted(self, dtype: np.dtype, scale: float) -> Sparse:
        return Sparse(self.coo, dtype, scale)

    def plan(self, rank: int) -> Plan:
        layouts, table = self.layouts, self.layouts.table(rank, self.dtype)
        return Plan(rank, lambda factors, mode: layouts.mttkrp(table.of(factors, mode), mode))

    def pieces(self) -> Pieces:
        yield self.coo.values, lambda places: tuple(column[places] for column in self._indices)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int, dtype: np.dtype | None = None) -> np.ndarray:
        rank = factors[0].shape[1]
        return self.layouts.mttkrp(self.layouts.table(rank, dtype or self.dtype).of(factors, mode), mode)[:, :rank]

    def positive_entries(self) -> Layouts:
        return self.layouts if self.coo.values.all() else super().positive_entries()

    @functools.cached_property
    def squared_norm(self) -> float:
        with np.errstate(over="ignore", under="ignore"):
            return float(np.square(self._values, dtype=np.float64).sum())

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        rank, longest = factors[0].shape[1], self.shape.index(max(self.shape))  # its sums are the shortest
        terms = self.mttkrp(factors, longest, FLOAT64)
        terms *= factors[longest]
        grams = [Grams(len(factor), rank, factor.dtype).of(factor) for factor in factors]
        residual = self.squared_norm - 2 * float(terms.sum()) + float(np.prod(grams, axis=0).sum())
        return residual if residual > _CANCELLED * self.squared_norm else self._residual_by_cell(factors)

    def _model_at_cells(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        table = self.layouts.row_table(factors[0].shape[1]).of(factors, 0)
        return model_at_cells(self.layouts.layout(0), table, factors[0])

    def _squared_residuals(self, model: np.ndarray) -> np.ndarray:
        """What each stored cell adds to the loss."""
        return np.square(model - self._values)

    def _residual_by_cell(self, factors: Sequence[np.ndarray]) -> float:
        """The stored cells' residual plus the model's mass elsewhere, in NumPy's pairwise sums.

        Running sums of equal counts all round the same way, which would swamp a small residual.
        """
        model = self._model_at_cells(factors)
        elsewhere = (
            np.prod(list(map(_pairwise_gram, factors)), axis=0).sum() - np.square(model).sum()
            if self.implicit_zeros
            else 0
        )
        return float(self._squared_residuals(model).sum() + max(0, elsewhere))

    def slice_residuals(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        model, rows, factor = self._model_at_cells(factors), self._indices[mode], factors[mode]
        sums = np.bincount(rows, self._squared_residuals(model), len(factor)).astype(np.float64)
        if self.implicit_zeros:
            gram = np.prod([_pairwise_gram(other) for other in (*factors[:mode], *factors[mode + 1 :])], axis=0)
            sums += np.maximum(((factor @ gram) * factor).sum(axis=1) - np.bincount(rows, model**2, len(factor)), 0)
        return sums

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
        fibres = Sparse(self.fibre_matrix(mode)[0], FLOAT64)

        def product(basis: np.ndarray | None) -> np.ndarray:
            vectors = np.eye(self.shape[mode]) if basis is None else basis
            image = np.empty_like(vectors)
            for start in range(0, vectors.shape[1], _VECTORS):
                some = vectors[:, start : start + _VECTORS]
                scores = fibres.mttkrp([some] * 2, 0)
                image[:, start : start + _VECTORS] = fibres.mttkrp([scores] * 2, 1)
            return image

        return product


def _pairwise_gram(factor: np.ndarray) -> np.ndarray:
    columns = np.ascontiguousarray(factor.T, np.float64)
    return np.array([(columns * column).sum(axis=1) for column in columns])
