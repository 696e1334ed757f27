"""A sparse tensor's nonzeros, sorted on first use for the MTTKRP of each mode."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.sparse import mttkrp as sparse_mttkrp
from fastcpd.kernels.sparse import rows as sparse_rows
from fastcpd.kernels.sparse.mttkrp import AHEAD, Buckets, Layout, Table
from fastcpd.runtime.memory import read_only


class Layouts:
    """The `Layout` of each mode, for sorted `indices` (an array for each mode) and their `values`.

    Kernels read factor rows from one packed table. It holds only the rows that some nonzero uses, the
    most used first, so that they share cache lines and pages. Results have the original row order.
    """

    def __init__(self, indices: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...]) -> None:
        self._indices, self.values, self._shape = indices, values, shape
        self._layouts: dict[int, Layout] = {}
        self._cuts: dict[tuple[int, int], np.ndarray] = {}

    @functools.cached_property
    def _table_rows(self) -> list[np.ndarray]:
        """For each mode, the factor rows that the table holds."""
        counts = (each.sum(axis=0) for each in map(sparse_mttkrp.row_counts, self._indices, self._shape, strict=True))
        return [np.argsort(-count, kind="stable")[: np.count_nonzero(count)] for count in counts]

    @functools.cached_property
    def _first_rows(self) -> list[int]:
        first_rows = np.cumsum([0, *map(len, self._table_rows)]).tolist()
        if first_rows[-1] > 2**32:
            raise ValueError(f"tensor has {first_rows[-1]:,} slices with entries; the most that is supported is 2^32")
        return first_rows

    def _build(self, mode: int) -> Layout:
        buckets = Buckets(self._indices[mode], self._shape[mode])
        others = [other for other in range(len(self._shape)) if other != mode]
        others.sort(key=lambda other: -len(self._table_rows[other]))
        sources = np.zeros((len(self.values) + AHEAD) * len(others), np.uint32)
        for place, other in enumerate(others):
            rows, numbers = self._table_rows[other], np.empty(self._shape[other], np.uint32)
            numbers[rows] = self._first_rows[other] + np.arange(len(rows))
            buckets.place(self._indices[other], sources[place:], len(others), numbers)
        values = buckets.place(self.values, np.empty_like(self.values)) if mode else self.values
        modes = sparse_mttkrp.other_modes([len(self._table_rows[other]) for other in others])
        return Layout(read_only(buckets.starts), read_only(sources), read_only(values), modes)

    def layout(self, mode: int) -> Layout:
        """The nonzeros, sorted for `mode`."""
        if mode not in self._layouts:
            self._layouts[mode] = self._build(mode)
        return self._layouts[mode]

    def with_values(self, values: np.ndarray) -> Layouts:
        """The same cells with other values. The index arrays are shared."""
        layouts = {}
        for mode, (rows, length) in enumerate(zip(self._indices, self._shape, strict=True)):
            placed = Buckets(rows, length).place(values, np.empty_like(values))
            layouts[mode] = self.layout(mode)._replace(values=read_only(placed))
        other = copy.copy(self)
        other.values, other._layouts = values, layouts
        return other

    def table(self, rank: int, dtype: np.dtype) -> FactorTable:
        """An empty table for the MTTKRP."""
        return FactorTable(Table(self._first_rows[-1], rank, dtype), self._first_rows, self._table_rows)

    def row_table(self, rank: int) -> FactorTable:
        """An empty table for the kernels of `sparse_rows`."""
        return FactorTable(sparse_rows.row_table(self._first_rows[-1], rank), self._first_rows, self._table_rows)

    def mttkrp(self, table: Table, mode: int) -> np.ndarray:
        """The MTTKRP, from a table that holds the other modes' factors. Ignore its padding columns."""
        layout = self.layout(mode)
        key = mode, sparse_mttkrp.parts_for_layout(layout, table)
        if key not in self._cuts:
            self._cuts[key] = sparse_mttkrp.even_cuts(layout.starts, key[1])
        return sparse_mttkrp.mttkrp(layout, self._cuts[key], table)


class FactorTable:
    """The packed factor rows. A factor is copied in again only if it is a different object."""

    def __init__(self, table: Table, first_rows: list[int], rows: list[np.ndarray]) -> None:
        self._table, self._first_rows, self._rows = table, first_rows, rows
        self._filled: list[Any] = [None] * len(rows)

    def of(self, factors: Sequence[np.ndarray], mode: int) -> Table:
        """The table, filled for all modes but `mode`."""
        self._filled[mode] = None  # this factor is about to be replaced, so let it be freed
        for other, factor in enumerate(factors):
            if other != mode and self._filled[other] is not factor:
                self._filled[other] = None  # an interrupt may leave it half written
                converted = factor.astype(self._table.values.dtype, copy=False)
                self._table.fill(self._first_rows[other], converted, self._rows[other])
                self._filled[other] = factor
        return self._table
