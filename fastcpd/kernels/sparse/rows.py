"""Gram matrices Σ w b bᵀ over the listed cells of each slice, and the model there. b is a cell's Khatri-Rao row.

The layout is that of the sparse MTTKRP. The table is float64, with its rows whole.
"""

import math
from typing import Any

import numpy as np
from numba import intp, uintp

from fastcpd.kernels.sparse.mttkrp import AHEAD, Layout, Table, even_cuts
from fastcpd.kernels.update.symmetric import packed_size
from fastcpd.runtime.jit import Kernel, helper, inlined
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import first_lanes, prefetch, store, total, vector_makers
from fastcpd.runtime.target import VECTOR_BYTES, padded
from fastcpd.runtime.threads import parts_for
from fastcpd.runtime.tile import NO_LINES, TILE_ROWS, multiply_tile

# The weight w: 1; the cell's value; or, with m the model, value / m², and then Σ b value / m follows.
ONES, VALUES, COUNTS = range(3)

_load, _splat = vector_makers(2)
_STRIP, _TILE_ROWS = 2 * VECTOR_BYTES // 8, TILE_ROWS[1]
_BATCH = 64  # cells that are gathered before they are multiplied
_ROW_COST = 12  # starting and storing a row's matrix costs about as much as this many cells
_LEAST_MODEL = 1e-140  # so that 1 / m² stays finite
_FLOAT64 = np.dtype(np.float64)


def row_table(height: int, rank: int) -> Table:
    """An empty table. Rows are padded to vectors, not strips, so a strip may run into the next row, or a spare one."""
    return Table(height + 1, rank, _FLOAT64, np.array([0, padded(rank, _FLOAT64)]))


@inlined
def _gather(cells: Any, n: int, c: int) -> Any:
    """One strip of the Khatri-Rao row of cell n."""
    sources, others, table, stride = cells
    prefetch(table, intp(sources[uintp((n + AHEAD) * others)]) * stride + c)
    product = _load(table, intp(sources[uintp(n * others)]) * stride + c)
    for other in range(1, others):
        product = product * _load(table, intp(sources[uintp(n * others + other)]) * stride + c)
    return first_lanes(product, stride - c)


@inlined
def _own_row(factor: np.ndarray, row: int, width: int, work: np.ndarray) -> None:
    for r in range(width):
        work[uintp(r)] = factor[uintp(row), uintp(r)] if r < factor.shape[1] else 0


@inlined
def _gather_batch(cells: Any, first: int, count: int, work: np.ndarray, at: int) -> None:
    """Pack Khatri-Rao rows for the tile, and put the model at each cell before them. `work` starts with the row."""
    for c in range(0, cells[3], _STRIP):
        own = _load(work, c)
        for j in range(count):
            strip = _gather(cells, first + j, c)
            store(work, at + _BATCH + c * _BATCH + j * _STRIP, strip)
            work[uintp(at + j)] = total(strip * own) + (work[uintp(at + j)] if c else 0.0)


@helper
def _add_outer_products(work: np.ndarray, sizes: Any, sums_at: int, add: bool, lines: np.ndarray) -> None:
    """The lower triangle of the weighted rows' transpose times the packed rows."""
    rank, width, count, weighted_at, packed_at = sizes
    for c in range(0, width, _STRIP):
        for r in range(c, rank, _TILE_ROWS):
            left, right = (as_input(work), weighted_at + r, 1, width), (work, packed_at + c * _BATCH, _STRIP)
            out = work, sums_at + r * width + c, width, add
            multiply_tile((min(rank - r, _TILE_ROWS), 2, count), left, right, out, (work, 0, lines, 0, 0))


@Kernel
def _grams(
    part: int, _: int, cuts: np.ndarray, starts: np.ndarray, sources: np.ndarray, values: np.ndarray,
    modes: np.ndarray, table: np.ndarray, stride: int, kind: int, factor: np.ndarray, lines: np.ndarray,
    out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """out[i] = the packed Gram matrix of slice i, whose row of the model is `factor[i]`, with weights of that `kind`.

    Rows of the `table` are `stride` apart, and `lines` is NO_LINES. The rest is as in `mttkrp_kernel`.
    """
    work, rank, cells = scratch_of(space, part), factor.shape[1], (sources, len(modes[0].rows), table, stride)
    width = rank + -rank % _STRIP
    ratios_at, shares_at, models_at = width, 2 * width, 2 * width + _BATCH
    packed_at = models_at + _BATCH
    weighted_at, sums_at = packed_at + _BATCH * width, packed_at + 2 * _BATCH * width
    begin = cuts[part, 1]
    for row in range(cuts[part, 0] - 1, cuts[part + 1, 0]):
        end, target = min(starts[row + 1], cuts[part + 1, 1]), row if row >= cuts[part, 0] else len(starts) - 1 + part
        if begin == end:
            for at in range(out.shape[1]):
                out[uintp(target), uintp(at)] = 0
            continue
        _own_row(factor, row, width, work)
        for c in range(0, width, _STRIP):
            store(work, ratios_at + c, _splat(work, 0))
        for first in range(begin, end, _BATCH):
            count = min(_BATCH, end - first)
            _gather_batch(cells, first, count, work, models_at)
            for j in range(count):
                reciprocal = 1 / max(work[uintp(models_at + j)], _LEAST_MODEL) if kind == COUNTS else 1.0
                work[uintp(models_at + j)] = reciprocal
                work[uintp(shares_at + j)] = 1.0 if kind == ONES else values[uintp(first + j)] * reciprocal
            for c in range(0, width, _STRIP):
                ratios = _load(work, ratios_at + c)
                for j in range(count):
                    strip = _load(work, packed_at + c * _BATCH + j * _STRIP) * work[uintp(shares_at + j)]
                    ratios += strip
                    store(work, weighted_at + j * width + c, strip * work[uintp(models_at + j)])
                store(work, ratios_at + c, ratios)
            _add_outer_products(work, (rank, width, count, weighted_at, packed_at), sums_at, first > begin, lines)
        at = 0
        for r in range(rank + (kind == COUNTS)):
            s, start, stop = 0, sums_at + r * width if r < rank else ratios_at, min(r + 1, rank)
            while s < stop:
                out[uintp(target), uintp(at + s)] = work[uintp(start + s)]
                s += 1
            at += stop
        begin = end


def row_grams(layout: Layout, table: Table, kind: int, factor: np.ndarray, rows: slice) -> np.ndarray:
    """The packed Gram matrix of each of those `rows` of `factor`."""
    starts, rank, stride = layout.starts[rows.start : rows.stop + 1], table.rank, int(table.edges[-1])
    count, size = len(starts) - 1, packed_size(rank)
    parts = parts_for(int(starts[-1] - starts[0]) * (20 + size / 3) + count * 2 * size)
    cuts, out = even_cuts(starts, parts, _ROW_COST), np.empty((count + parts, size + rank * (kind == COUNTS)))
    space = workspace(parts, 2 * _BATCH + (2 + 2 * _BATCH + rank) * (stride + _STRIP), _FLOAT64)
    _grams(parts, cuts, starts, *layout[1:], table.values, stride, kind, factor[rows], NO_LINES, out, space)
    for part in range(1, parts):
        out[cuts[part, 0] - 1] += out[count + part]
    return out[:count]


@Kernel
def _model(
    part: int, _: int, cuts: np.ndarray, starts: np.ndarray, sources: np.ndarray, values: np.ndarray,
    modes: np.ndarray, table: np.ndarray, stride: int, factor: np.ndarray, logarithm: bool, out: np.ndarray,
    space: np.ndarray,
) -> None:  # fmt: skip
    """out[n] = the model at cell n. With `logarithm`, each batch has a place in `out` for its Σ value · log(model).

    The other arguments are those of `_grams`.
    """
    work, cells, begin = scratch_of(space, part), (sources, len(modes[0].rows), table, stride), cuts[part, 1]
    width = stride + -stride % _STRIP
    for row in range(max(cuts[part, 0] - 1, 0), cuts[part + 1, 0]):
        end = min(starts[row + 1], cuts[part + 1, 1])
        _own_row(factor, row, width, work)
        for first in range(begin, end, _BATCH):
            count = min(_BATCH, end - first)
            _gather_batch(cells, first, count, work, width)
            if logarithm:
                result = 0.0
                for j in range(count):
                    result += values[uintp(first + j)] * math.log(work[uintp(width + j)])
                out[part + row + first // _BATCH] = result  # from one batch to the next, one of the three rises
            else:
                for j in range(count):
                    out[uintp(first + j)] = work[uintp(width + j)]
        begin = end


def _evaluate(layout: Layout, table: Table, factor: np.ndarray, logarithm: bool) -> np.ndarray:
    cells, stride = len(layout.values), int(table.edges[-1])
    parts = parts_for(cells * (20 + stride))
    out = np.zeros(parts + len(factor) + cells // _BATCH) if logarithm else np.empty(cells)
    cuts, space = even_cuts(layout.starts, parts), workspace(parts, (1 + _BATCH) * (stride + _STRIP), _FLOAT64)
    _model(parts, cuts, *layout, table.values, stride, factor, logarithm, out, space)
    return out


def model_at_cells(layout: Layout, table: Table, factor: np.ndarray) -> np.ndarray:
    """The model at each cell, in the layout's order."""
    return _evaluate(layout, table, factor, False)


def log_likelihood(layout: Layout, table: Table, factor: np.ndarray) -> float:
    """Σ value · log(model) over the cells. NumPy adds the batches pairwise, which rounds less than a running sum."""
    return float(_evaluate(layout, table, factor, True).sum())
