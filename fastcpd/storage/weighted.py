"""Storages whose cells are missing, or have weights."""

import functools
from collections.abc import Sequence

import numpy as np

from fastcpd.kernels.dense.source import FILLED, KNOWN, Source
from fastcpd.kernels.sparse.rows import ONES, VALUES
from fastcpd.kernels.update.symmetric import packed_size
from fastcpd.storage.base import RowGrams
from fastcpd.storage.dense import Dense
from fastcpd.storage.plan import Plan
from fastcpd.storage.row_grams import DenseGrams, ListedGrams
from fastcpd.storage.scans import cells_where, count_cells
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.coo import COO
from fastcpd.tensors.layouts import Layouts


def full_exposure(factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
    """Any row of the MTTKRP of a tensor of ones."""
    sums = [np.einsum("ir->r", factor, dtype=np.float64) for other, factor in enumerate(factors) if other != mode]
    return functools.reduce(np.multiply, sums)


def _coverage(tensor: "WeightedDense | WeightedSparse") -> list[np.ndarray]:
    ones = [np.ones((length, 1), tensor.dtype) for length in tensor.shape]
    return [tensor.exposure(ones, mode)[:, 0] for mode in range(len(ones))]


class WeightedDense(Dense):
    """An array with NaN in its missing cells, read in place.

    Any `weights` are laid out as the array is, and are 0 exactly where it is NaN.
    """

    complete = False
    coverage = functools.cached_property(_coverage)

    def __init__(
        self, array: np.ndarray, dtype: np.dtype, scale: float = 1.0, weights: np.ndarray | None = None
    ) -> None:
        with np.errstate(over="ignore"):
            super().__init__(array if weights is None else array * weights, dtype, scale, FILLED)
        self._data, self._weights = array, weights
        self._values = self.source if weights is None else Dense(array, dtype, scale, FILLED).source
        self._weight_tensor = self._weights_in((slice(None),))

    def _weights_in(self, box: tuple[slice, ...]) -> Dense:
        if self._weights is None:
            return Dense(self._data[box], self.dtype, reading=KNOWN)
        return Dense(self._weights[box], self.dtype)

    def converted(self, dtype: np.dtype, scale: float) -> "WeightedDense":
        return WeightedDense(self._data, dtype, scale, self._weights)

    def unweighted(self) -> "WeightedDense":
        return self if self._weights is None else WeightedDense(self._data, self.dtype, self.scale)

    @property
    def _compared(self) -> tuple[Source, Source | None]:
        return self._values, self._weight_tensor.source

    @functools.cached_property
    def squared_norm(self) -> float:
        return self.squared_residual([np.zeros((length, 1), self.dtype) for length in self.shape])

    def exposure(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return self._weight_tensor.mttkrp(factors, mode)[:, : factors[0].shape[1]]

    def row_grams(self, plan: Plan) -> RowGrams:
        """Where few cells are missing, or few are known, a list of those is cheaper."""
        known, few = 1 - count_cells(self, np.isnan) / self.array.size, min(0.04, packed_size(plan.rank) / 2000)
        if self._weights is not None or few < known < 1 - few:
            return DenseGrams(self._weight_tensor, self._weights_in, plan.rank)
        cells, values = cells_where(self, np.isnan if known > few else np.isfinite)
        layouts = Layouts(cells, np.full(len(values), -1.0 if known > few else 1.0), self.shape)
        return ListedGrams(layouts, VALUES, plan.rank, plan if known > few else None)


class WeightedSparse(Sparse):
    """A COO with NaN in its missing entries, and any `weights` for them, 0 exactly there.

    Absent cells are zeros of weight 1, if `zeros`, and else are missing.
    """

    complete = False
    coverage = functools.cached_property(_coverage)

    def __init__(self, coo: COO, dtype: np.dtype, scale: float, weights: np.ndarray | None, zeros: bool) -> None:
        self._given, self.zeros, known = (coo, weights), zeros, ~np.isnan(coo.values)
        self.residual_noise = Sparse.residual_noise if zeros else 0.0
        if weights is None and known.all() and not zeros:
            super().__init__(coo, dtype, scale)
            self._targets, self._weights, self._listed, self._kind = self._values, None, self.layouts, ONES
            return
        values, self._weights = np.where(known, coo.values, 0), known if weights is None else weights
        super().__init__(COO._of_sorted(coo._indices, values * self._weights, coo.shape), dtype, scale)
        extra = np.subtract(self._weights, zeros, dtype=np.float64)
        self._listed = Layouts([column[extra != 0] for column in coo._indices], extra[extra != 0], coo.shape)
        self._targets, self._kind = values * scale, VALUES

    def converted(self, dtype: np.dtype, scale: float) -> "WeightedSparse":
        return WeightedSparse(self._given[0], dtype, scale, self._given[1], self.zeros)

    def unweighted(self) -> "WeightedSparse":
        coo, weights = self._given
        return self if weights is None else WeightedSparse(coo, self.dtype, self.scale, None, self.zeros)

    @functools.cached_property
    def squared_norm(self) -> float:
        with np.errstate(over="ignore", under="ignore"):
            return float(self._squared_misses(np.zeros(len(self._targets))).sum())

    def _squared_misses(self, model: np.ndarray) -> np.ndarray:
        squares = np.square(model - self._targets)
        return squares if self._weights is None else squares * self._weights

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        return self._residual_by_cell(factors)

    @functools.cached_property
    def _weight_layouts(self) -> Layouts:
        return self._listed if self._kind == VALUES else self._listed.with_values(np.ones_like(self._values))

    def exposure(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        rank, layouts = factors[0].shape[1], self._weight_layouts
        listed = layouts.mttkrp(layouts.table(rank, np.dtype(np.float64)).of(factors, mode), mode)[:, :rank]
        if not self.zeros:
            return listed
        whole = full_exposure(factors, mode)
        return np.where(np.abs(listed + whole) > 1e-12 * np.abs(whole), listed + whole, 0)

    def row_grams(self, plan: Plan) -> RowGrams:
        return ListedGrams(self._listed, self._kind, plan.rank, plan if self.zeros else None)
