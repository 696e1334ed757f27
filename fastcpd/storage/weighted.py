"""Storages whose cells are missing, or have weights."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.dense.source import FILLED, KNOWN, Source
from fastcpd.kernels.sparse.rows import ONES, VALUES
from fastcpd.kernels.update.symmetric import packed_size
from fastcpd.storage.base import Cells, RowGrams, full_exposure
from fastcpd.storage.compressed import Filled
from fastcpd.storage.dense import PIECE, Dense
from fastcpd.storage.plan import FactorGrams
from fastcpd.storage.row_grams import CANCELLED, DenseGrams, ListedGrams
from fastcpd.storage.scans import count_cells
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.boxes import slabs
from fastcpd.tensors.coo import COO, from_sorted
from fastcpd.tensors.layouts import Layouts

# Listing the missing cells, or the known ones, beats a dense pass if they are at most this share of all cells.
_FEW_CELLS = 0.04
_FEW_PER_ENTRY = 1 / 2000  # and at most this for each entry of a packed Gram matrix, since a low rank's pass is cheap


class WeightedDense(Dense):
    """An array with NaN in its missing cells, read in place.

    Any `weights` are laid out as the array is, and are 0 exactly where it is NaN.
    """

    complete, compressible, fillable = False, False, True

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

    def converted(self, dtype: np.dtype, scale: float) -> WeightedDense:
        return WeightedDense(self._data, dtype, scale, self._weights)

    def filled(self, factors: Sequence[np.ndarray]) -> Filled:
        return Filled(self._data, self.dtype, self.scale, factors)

    @functools.cached_property
    def _without_weights(self) -> WeightedDense:
        return WeightedDense(self._data, self.dtype, self.scale)

    @property
    def unweighted(self) -> WeightedDense:
        return self if self._weights is None else self._without_weights

    def known_cells(self) -> Iterator[tuple[Cells, np.ndarray, Any]]:
        start, weights = 0, itertools.repeat(None) if self._weights is None else slabs(self._weights, PIECE)
        for slab, some in zip(slabs(self._data, PIECE), weights, strict=False):
            places = np.flatnonzero(slab == slab)
            values = slab.ravel()[places] * np.float64(self.scale)
            yield self._cells_from(start)(places), values, 1.0 if some is None else some.ravel()[places]
            start += slab.size

    @property
    def _compared(self) -> tuple[Source, Source | None]:
        return self._values, self._weight_tensor.source

    @functools.cached_property
    def squared_norm(self) -> float:
        return self.squared_residual([np.zeros((length, 1), self.dtype) for length in self.shape])

    def exposure(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return self._weight_tensor.mttkrp(factors, mode)

    def row_grams(self, grams: FactorGrams) -> RowGrams:
        """Where few cells are missing, or few are known, a list of those is cheaper."""
        known, few = (
            1 - count_cells(self, np.isnan) / self.array.size,
            min(_FEW_CELLS, packed_size(grams.rank) * _FEW_PER_ENTRY),
        )
        if self._weights is not None or few < known < 1 - few:
            return DenseGrams(self._weight_tensor, self._weights_in, grams.rank, self._weight_tensor.nbytes)
        cells, values = self.cells_where(np.isnan if known > few else np.isfinite)
        layouts = Layouts(cells, np.full(len(values), -1.0 if known > few else 1.0), self.shape)
        return ListedGrams(layouts, VALUES, grams.rank, grams if known > few else None)


class WeightedSparse(Sparse):
    """A COO with NaN in its missing entries, and any `weights` for them, 0 exactly there.

    Absent cells are zeros of weight 1, if `zeros`, and else are missing.
    """

    complete = False

    def __init__(
        self, coo: COO, dtype: np.dtype, scale: float = 1.0, weights: np.ndarray | None = None, zeros: bool = False
    ) -> None:
        self._given, self.implicit_zeros, known = (coo, weights), zeros, ~np.isnan(coo.values)
        self.residual_noise = Sparse.residual_noise if zeros else 0.0
        if weights is None and known.all() and not zeros:
            super().__init__(coo, dtype, scale)
            self._targets, self._weights, self._listed, self._kind = self._values, None, self.layouts, ONES
            return
        values, self._weights = np.where(known, coo.values, 0), known if weights is None else weights
        super().__init__(from_sorted(coo.indices, values * self._weights, coo.shape), dtype, scale)
        extra = np.subtract(self._weights, zeros, dtype=np.float64)
        self._listed = Layouts([column[extra != 0] for column in coo.indices], extra[extra != 0], coo.shape)
        self._targets, self._kind = values * scale, VALUES

    def converted(self, dtype: np.dtype, scale: float) -> WeightedSparse:
        return WeightedSparse(self._given[0], dtype, scale, self._given[1], self.implicit_zeros)

    @functools.cached_property
    def _without_weights(self) -> WeightedSparse:
        return WeightedSparse(self._given[0], self.dtype, self.scale, None, self.implicit_zeros)

    @property
    def unweighted(self) -> WeightedSparse:
        return self if self._given[1] is None else self._without_weights

    def known_cells(self) -> Iterator[tuple[Cells, np.ndarray, Any]]:
        coo, weights = self._given
        known = ~np.isnan(coo.values)
        values = coo.values[known] * np.float64(self.scale)
        yield tuple(column[known] for column in coo.indices), values, 1.0 if weights is None else weights[known]

    @functools.cached_property
    def squared_norm(self) -> float:
        with np.errstate(over="ignore", under="ignore"):
            return float(self._squared_residuals(np.zeros(len(self._targets))).sum())

    def _squared_residuals(self, model: np.ndarray) -> np.ndarray:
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
        if not self.implicit_zeros:
            return listed
        whole = full_exposure(factors, mode)
        return np.where(np.abs(listed + whole) > CANCELLED * np.abs(whole), listed + whole, 0)

    def row_grams(self, grams: FactorGrams) -> RowGrams:
        return ListedGrams(self._listed, self._kind, grams.rank, grams if self.implicit_zeros else None)
