"""The sparse MTTKRP, from nonzeros sorted by output row.

Factor rows are gathered from a *table*: all the factors, one under another, cut into strips of
columns that are 1, 2 or 4 registers wide. The strip that starts at column c holds its rows from
element c * (rows of the table) on. One pass over the nonzeros serves one strip.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import intp, uintp

from fastcpd.runtime.jit import Kernel, helper, share
from fastcpd.runtime.memory import aligned_empty, read_only
from fastcpd.runtime.simd import lanes_of, load_row, prefetch, store, vector_makers
from fastcpd.runtime.target import CACHE_LINE, VECTOR_BYTES, lanes
from fastcpd.runtime.threads import parts_for

AHEAD = 20  # nonzeros between a prefetch and its use
_NEAR = 2048  # table rows that stay in cache without prefetching
_GAP = 2 * CACHE_LINE // 8  # between two parts' counters, since cores fetch lines in pairs
_ROW_COST = 4  # starting a row costs about as much as this many nonzeros


class Layout(NamedTuple):
    """The nonzeros, sorted for one mode."""

    starts: np.ndarray  # the first nonzero of each output row, and then their number
    sources: np.ndarray  # each nonzero's table rows, flat; AHEAD spare nonzeros follow
    values: np.ndarray
    modes: np.ndarray  # from `other_modes`


def other_modes(table_rows: Sequence[int]) -> np.ndarray:
    """One record with the table rows of each mode to gather from, the longest first.

    The number of modes is part of its type, so the compiler can unroll the loop over them.
    """
    return np.array([(table_rows,)], [("rows", np.intp, (len(table_rows),))])


@functools.lru_cache(maxsize=64)
def strip_edges(rank: int, dtype: np.dtype) -> np.ndarray:
    """The first column of each strip, and then the padded rank."""
    edges, step = [0], lanes(dtype)
    while (vectors := -((edges[-1] - rank) // step)) > 0:
        edges.append(edges[-1] + step * (vectors if vectors < 3 else 4))
    return np.array(edges)


@Kernel
def fill_kernel(
    part: int, parts: int, factor: np.ndarray, rank: int, rows: np.ndarray, edges: np.ndarray, first_row: int,
    table: np.ndarray,
) -> None:  # fmt: skip
    """Copy `factor[rows]`, flat with `rank` columns, to the `table` from `first_row` on. `edges` bound its strips."""
    height = len(table) // edges[-1]
    first, stop = share(len(rows), part, parts)
    for strip in range(len(edges) - 1):
        column, width = edges[strip], edges[strip + 1] - edges[strip]
        for i in range(first, stop):
            read, write = intp(rows[uintp(i)]) * rank, column * height + (first_row + i) * width
            for c in range(0, width, lanes_of(table)):
                store(table, write + c, load_row(factor, read + min(column + c, rank - 1)))


class Table:
    """The factors as the kernel reads them."""

    def __init__(self, height: int, rank: int, dtype: np.dtype, edges: np.ndarray | None = None) -> None:
        self.rank, self.edges = rank, strip_edges(rank, dtype) if edges is None else edges
        self.values = aligned_empty(height * int(self.edges[-1]), dtype)

    def fill(self, first_row: int, factor: np.ndarray, rows: np.ndarray) -> None:
        """Put `factor[rows]` at `first_row`."""
        parts = parts_for(len(rows) * (8 + self.rank))
        fill_kernel(parts, read_only(factor), self.rank, rows, self.edges, first_row, self.values)


def _row_summer(registers: int) -> Any:
    """A helper that sums one output row, for a strip that many registers wide."""
    load, splat = vector_makers(registers)

    def table_row(layout: Any, first: int, other: int, table: np.ndarray, at: int) -> Any:
        sources, _, others, scattered = layout
        width = registers * lanes_of(table)
        if other == 0 or scattered:  # a branch for each mode would cost more than it saves
            soon = intp(sources[uintp(first + other + AHEAD * others)])
            for c in range(0, width, CACHE_LINE * lanes_of(table) // VECTOR_BYTES):
                prefetch(table, at + soon * width + c)
        return load(table, at + intp(sources[uintp(first + other)]) * width)

    def row_sum(layout: Any, span: tuple[int, int], table: np.ndarray, at: int, out: np.ndarray, place: int) -> None:
        values, others, total = layout[1], layout[2], splat(table, 0)
        for n in range(span[0], span[1]):
            term = splat(table, values[uintp(n)])
            for other in range(others - 1):
                term = term * gather(layout, n * others, other, table, at)
            total += term * gather(layout, n * others, others - 1, table, at)
        store(out, place, total)

    gather = helper(table_row, inline=True)
    return helper(row_sum, inline=True)


_row_sum_1, _row_sum_2, _row_sum_4 = map(_row_summer, (1, 2, 4))


@Kernel
def mttkrp_kernel(
    part: int, _: int, cuts: np.ndarray, starts: np.ndarray, sources: np.ndarray, values: np.ndarray,
    modes: np.ndarray, table: np.ndarray, edges: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """out[i] = Σ value × the product of its table rows, over the nonzeros of row i.

    `starts` to `modes` are a `Layout`, and `edges` bound the strips of the `table`. Each row of `cuts` is a part's
    (first row, first nonzero). A part sums the tail of a row that starts before it in row `rows + part` of `out`.
    """
    rows, columns, others = len(starts) - 1, edges[-1], len(modes[0].rows)
    layout = sources, values, others, others > 1 and modes[0].rows[1] > _NEAR
    first_row, first, stop_row, stop = cuts[part, 0], cuts[part, 1], cuts[part + 1, 0], cuts[part + 1, 1]
    for strip in range(len(edges) - 1):
        column = edges[strip]
        registers, at = (edges[strip + 1] - column) // lanes_of(table), column * (len(table) // columns)
        begin = first
        for row in range(first_row - 1, stop_row):
            end = min(starts[uintp(row + 1)], stop)
            place = (row if row >= first_row else rows + part) * columns + column
            if registers == 4:
                _row_sum_4(layout, (begin, end), table, at, out, place)
            elif registers == 2:
                _row_sum_2(layout, (begin, end), table, at, out, place)
            else:
                _row_sum_1(layout, (begin, end), table, at, out, place)
            begin = end


def even_cuts(starts: np.ndarray, parts: int, row_cost: int = _ROW_COST) -> np.ndarray:
    """The kernels' `cuts`, for equal shares of the work. A part owns the rows that start in it."""
    if parts == 1:
        return np.array([(0, starts[0]), (len(starts) - 1, starts[-1])])
    work = starts - starts[0] + row_cost * np.arange(len(starts))
    marks = np.arange(parts + 1) * work[-1] // parts
    rows = np.searchsorted(work, marks)
    return np.stack([rows, np.maximum(starts[rows] - (work[rows] - marks), starts[np.maximum(rows - 1, 0)])], axis=1)


def parts_for_layout(layout: Layout, table: Table) -> int:
    """How many threads the work repays."""
    return parts_for((len(layout.sources) + _ROW_COST * len(layout.starts)) * 5 * (len(table.edges) - 1))


def mttkrp(layout: Layout, cuts: np.ndarray, table: Table) -> np.ndarray:
    """The MTTKRP, with junk columns that pad its rows to whole strips."""
    rows, parts = len(layout.starts) - 1, len(cuts) - 1
    out = np.empty((rows + parts, table.edges[-1]), table.values.dtype)
    mttkrp_kernel(parts, cuts, *layout, table.values, table.edges, out.ravel())
    for part in range(1, parts):  # in a fixed order, so that results repeat
        out[cuts[part, 0] - 1, : table.rank] += out[rows + part, : table.rank]
    return out[:rows]


@Kernel
def _count(part: int, parts: int, rows: np.ndarray, counts: np.ndarray) -> None:
    own = counts[part]
    first, stop = share(len(rows), part, parts)
    for n in range(first, stop):
        own[uintp(rows[uintp(n)])] += 1


def row_counts(rows: np.ndarray, length: int) -> np.ndarray:
    """For each part, how often its share of `rows` holds each number below `length`. Some zeros follow."""
    parts = min(parts_for(10 * len(rows)), max(1, len(rows) // (8 * length)))  # each has a counter for every row
    counts = np.zeros((parts, length + _GAP), np.intp)
    _count(parts, read_only(rows), counts)
    return counts


@Kernel
def _scatter(
    part: int, parts: int, rows: np.ndarray, cursors: np.ndarray, items: np.ndarray, numbers: Any, stride: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    """out[stride * place of n] = items[n], or numbers[items[n]], for each nonzero n, which lies in `rows[n]`.

    `cursors[part, row]` is the place of the part's next nonzero in that row, and is advanced.
    """
    cursor = cursors[part]
    first, stop = share(len(rows), part, parts)
    for n in range(first, stop):
        row = uintp(rows[uintp(n)])
        at, item = cursor[row], items[uintp(n)]
        cursor[row] = at + 1
        out[uintp(at * stride)] = item if numbers is None else numbers[uintp(item)]


class Buckets:
    """A stable order of nonzeros by their `rows`. `starts` has the first place of each row, and then their number."""

    def __init__(self, rows: np.ndarray, length: int) -> None:
        counts = row_counts(rows, length)
        self._rows, self.starts = read_only(rows), np.zeros(length + 1, np.intp)
        np.cumsum(counts[:, :length].sum(axis=0), out=self.starts[1:])
        self._cursors = np.subtract(counts.cumsum(axis=0), counts, out=counts)
        self._cursors[:, :length] += self.starts[:-1]

    def place(
        self, items: np.ndarray, out: np.ndarray, stride: int = 1, numbers: np.ndarray | None = None
    ) -> np.ndarray:
        """Write the items, or numbers[items], in that order to every `stride`th place of `out`."""
        _scatter(len(self._cursors), self._rows, self._cursors.copy(), read_only(items), numbers, stride, out)
        return out
