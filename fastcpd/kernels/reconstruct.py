"""A CP model in full, a block at a time: to be stored, or to be compared with a tensor.

The tensor is seen as a matrix: Khatri-Rao rows of the leading factors, times a panel made from the
trailing ones. Both are formed as they are needed, the panel for a *span* of chunks of the columns.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float64, uintp

from fastcpd.kernels.copying import copy_tile
from fastcpd.kernels.factors import khatri_rao_rows, mode_table, rows_scratch, stack
from fastcpd.kernels.panel import last_strip, multiply_block, pack_share
from fastcpd.kernels.schedule import KIB, block_lines, column_chunks, even_step
from fastcpd.kernels.source import Source, read_runs, readable
from fastcpd.runtime.jit import Kernel, compact, helper, inlined, share
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, prefetch, total, vector_makers
from fastcpd.runtime.target import CACHE_LINE, lanes, padded
from fastcpd.runtime.threads import parts_for

_load_pair, _splat_pair = vector_makers(2)
_APART = CACHE_LINE // 8  # sums between those of two parts
_COMPARE_AHEAD = 2048  # elements; at low ranks the tile has too few steps to fetch a whole block
_CHUNK, _PANEL = 4 * KIB, 256 * KIB  # a row of a block, and the panel of a span

# fmt: off
_GRID = np.dtype([(name, np.intp) for name in (
    "rank", "rows", "length",  # the matrix
    "block_rows", "row_blocks", "span", "blocks",  # its blocks
    "panel_at", "rows_at", "spare_at",  # scratch space, after a block of the model
)])
# fmt: on


@helper
def _locate(grid: Any, chunks: np.ndarray, block: int) -> tuple[int, int, int, int, int]:
    """A block's first row, rows, first column, columns with their padding, and the first chunk of its span."""
    across = len(chunks) - 1
    span, place = divmod(block % grid.blocks, grid.row_blocks * grid.span)
    first = span * grid.span
    step, chunk = divmod(place, min(grid.span, across - first))
    row, column = step * grid.block_rows, chunks[first + chunk]
    return row, min(grid.block_rows, grid.rows - row), column, chunks[first + chunk + 1] - column, first


@helper
def _formed_rows(factors: Any, rank: int, first: int, stop: int, scratch: np.ndarray, at: int) -> Any:
    """The array and offset of those Khatri-Rao rows. A single factor's are read in place."""
    stacked, modes = factors
    if len(modes) == 1:
        return stacked, first * rank
    khatri_rao_rows(stacked, modes, rank, first, stop, scratch, at)
    return as_input(scratch), at


@compact
def _operands(model: Any, block: Any, held: int, scratch: np.ndarray) -> Any:
    """The left and right of a block's product. The panel is made unless its span is the one `held`."""
    grid, chunks, leading, trailing = model
    row, rows, column, _, span = block
    rank, origin = grid.rank, chunks[span]
    for chunk in range(span, span if span == held else min(span + grid.span, len(chunks) - 1)):
        first, stop = chunks[chunk], min(chunks[chunk + 1], grid.length)
        matrix, at = _formed_rows(trailing, rank, first, stop, scratch, grid.rows_at)
        pack_share((matrix, at, 1, rank), rank, stop - first, 0, 1, scratch, grid.panel_at + (first - origin) * rank)
    matrix, at = _formed_rows(leading, rank, row, row + rows, scratch, grid.rows_at)
    return (matrix, at, rank, 1), (as_input(scratch), grid.panel_at + (column - origin) * rank, rank, 0, 0)


@Kernel
def _store(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, lead_modes: np.ndarray,
    trail_modes: np.ndarray, leading: np.ndarray, trailing: np.ndarray, space: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    grid, scratch, held = grids[0], scratch_of(space, part), -1
    model, lanes = (grid, chunks, (leading, lead_modes), (trailing, trail_modes)), lanes_of(out)
    first, stop = share(grid.blocks, part, parts)
    for number in range(first, stop):
        row, rows, column, columns, span = block = _locate(grid, chunks, number)
        (left, right), held = _operands(model, block, held, scratch), span
        following, at = _locate(grid, chunks, number + 1), row * grid.length + column
        ahead = as_input(out), following[0] * grid.length + following[2], lines
        # Padding must not reach `out`, so a strip that has some goes by way of the scratch space.
        ragged = lanes * last_strip(columns // lanes) if column + columns > grid.length else 0
        direct, place = columns - ragged, (out, at, grid.length, False)
        for count in (direct, ragged):
            multiply_block((rows, count, grid.rank), left, right, place, ahead)
            right, place = (right[0], right[1] + count * grid.rank, grid.rank, 0, 0), (scratch, 0, ragged, False)
        if ragged:
            copy_tile(
                (as_input(scratch), 0, ragged, 1),
                (out, at + direct, grid.length, 1),
                rows,
                grid.length - column - direct,
            )


@inlined
def _squared_miss(data: np.ndarray, start: int, model: np.ndarray, at: int, weights_at: int, c: int) -> float:
    miss = float64(data[uintp(start + c)] - model[uintp(at + c)])
    return miss * (miss if weights_at < 0 else miss * model[uintp(weights_at + c)])


@helper
def _squared_distance(data: np.ndarray, start: int, model: np.ndarray, at: int, count: int, weights_at: int) -> float:
    """Of one row of a block, which is short enough to sum in the data's own precision.

    Unless `weights_at` is negative, weights stand there in the model's array.
    """
    step, squares, rest = 2 * lanes_of(model), _splat_pair(model, 0), 0.0
    whole = count - count % step
    for c in range(0, whole, step):
        prefetch(data, start + c + _COMPARE_AHEAD)
        difference = _load_pair(data, start + c) - _load_pair(model, at + c)
        squares += difference * (difference if weights_at < 0 else difference * _load_pair(model, weights_at + c))
    for c in range(whole, count):
        rest += _squared_miss(data, start, model, at, weights_at, c)
    return total(squares) + rest


@helper
def _add_to_slices(row: Any, position: int, count: int, after: int, sums: np.ndarray) -> None:
    """The same distance, shared out: the cell at position p belongs to slice p // after % len(sums)."""
    data, start, model, at, weights_at = row
    index, room, done = position // after % len(sums), after - position % after, 0
    while done < count:
        if after == 1:
            run = min(count - done, len(sums) - index)
            for c in range(done, done + run):
                sums[uintp(index + c - done)] += _squared_miss(data, start, model, at, weights_at, c)
            index += run
        else:
            run, weighted = min(count - done, room), weights_at if weights_at < 0 else weights_at + done
            sums[uintp(index)] += _squared_distance(data, start + done, model, at + done, run, weighted)
            index, room = index + 1, after
        done, index = done + run, 0 if index == len(sums) else index


@Kernel
def _compare(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, lead_modes: np.ndarray,
    trail_modes: np.ndarray, leading: np.ndarray, trailing: np.ndarray, space: np.ndarray, values: np.ndarray,
    axes: Any, scale: float, weights: Any, weight_axes: Any, after: Any, totals: np.ndarray,
) -> None:  # fmt: skip
    """Sum all that the part finds in `totals[part]` or, given `after`, each slice in a place of its own there."""
    grid, scratch, held = grids[0], scratch_of(space, part), -1
    model = grid, chunks, (leading, lead_modes), (trailing, trail_modes)
    first, stop = share(grid.blocks, part, parts)
    data, result = readable(values, axes, scratch), 0.0
    for number in range(first, stop):
        row, rows, column, stride, span = block = _locate(grid, chunks, number)
        (left, right), held = _operands(model, block, held, scratch), span
        at, columns = row * grid.length + column, min(stride, grid.length - column)
        multiply_block((rows, stride, grid.rank), left, right, (scratch, 0, stride, False), (values, at, lines))
        for i in range(rows):
            start = at + i * grid.length
            if axes is not None:
                read_runs((values, axes, scale), (start, 0), 1, columns, (scratch, grid.spare_at, 0))
                start = grid.spare_at
            if weights is not None:
                staged = scratch, grid.spare_at + columns, 0
                read_runs((weights, weight_axes, 1.0), (at + i * grid.length, 0), 1, columns, staged)
            weights_at = -1 if weights is None else grid.spare_at + columns
            if after is None:
                result += _squared_distance(data, start, scratch, i * stride, columns, weights_at)
            else:
                cells = data, start, scratch, i * stride, weights_at
                _add_to_slices(cells, at + i * grid.length, columns, after, totals[part, : totals.shape[1] - _APART])
    if after is None:
        totals[part] = result


def _split(shape: tuple[int, ...], rank: int, dtype: np.dtype) -> int:
    """The first trailing axis: where padding, short rows of the result and forming rows of factors cost least."""

    def forming(lengths: tuple[int, ...]) -> float:
        """The cycles for each row."""
        vectors = -(-rank // lanes(dtype))
        return 0 if len(lengths) == 1 else 2 + 2 * vectors + (30 + 2 * vectors) * len(lengths) / lengths[-1]

    def cycles(split: int) -> float:
        rows, length = math.prod(shape[:split]), math.prod(shape[split:])
        vectors, chunks = -(-length // lanes(dtype)), -(-length * dtype.itemsize // _CHUNK)
        product = (rows + -rows % 4) * (max(vectors, 2) * (rank / 2 + 2) + (30 if length % lanes(dtype) else 5))
        return product + rows * chunks * forming(shape[:split]) + length * (2 * forming(shape[split:]) + 2 * rank)

    return min(range(1, len(shape)), key=cycles)


@functools.lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], rank: int, dtype: np.dtype, itemsize: int) -> tuple[int, float, int, tuple[Any, ...]]:
    """The first trailing axis, the cycles, the scratch space, and the kernels' first arguments."""
    split = _split(shape, rank, dtype)
    rows, length = math.prod(shape[:split]), math.prod(shape[split:])
    chunks = column_chunks(padded(length, dtype), dtype.itemsize, min(_CHUNK, _PANEL // rank))
    widest, across = int(np.diff(chunks).max()), len(chunks) - 1
    block_rows = even_step(rows, max(24, 24 * KIB // (max(widest, rank) * dtype.itemsize)), 12)
    down = -(-rows // block_rows)
    # Where the columns are the longer side, parts share them and pack none in vain.
    span = 1 if across > down else even_step(across, _PANEL // (widest * rank * dtype.itemsize))
    rows_at = block_rows * widest + span * widest * rank
    spare_at = rows_at + padded(rows_scratch(max(block_rows, widest), rank, dtype), dtype)
    grid = rank, rows, length, block_rows, down, span, down * across, block_rows * widest, rows_at, spare_at
    lines, modes = block_lines(block_rows, widest, length, itemsize), (shape[:split], shape[split:])
    arguments = np.array([grid], _GRID), np.array(chunks), lines, *(mode_table(each, rank) for each in modes)
    return split, rows * length * (1 + rank / (2 * lanes(dtype))), spare_at + 2 * widest, arguments


def _arguments(factors: Sequence[np.ndarray], itemsize: int, most_parts: float = math.inf) -> tuple[Any, ...]:
    """For either kernel, from its number of parts on."""
    dtype = factors[0].dtype
    split, cycles, scratch, arguments = _plan(tuple(map(len, factors)), factors[0].shape[1], dtype, itemsize)
    parts = int(min(parts_for(cycles), most_parts))
    return parts, *arguments, stack(factors[:split]), stack(factors[split:]), workspace(parts, scratch, dtype)


def reconstruct(factors: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Write the model of two or more factors to the flat `out`, in C order."""
    _store(*_arguments(factors, out.itemsize), out)


def _compared(source: Source, weights: Source | None) -> tuple[Any, ...]:
    return *source, *(weights.staged()[:2] if weights else (None, None))


def squared_residual(source: Source, weights: Source | None, factors: Sequence[np.ndarray]) -> float:
    """The squared distance from the tensor to the model, each cell times its weight, summed in float64."""
    arguments = _arguments(factors, source.values.itemsize)
    totals = np.empty(arguments[0])
    _compare(*arguments, *_compared(source, weights), None, totals)
    return sum(totals.tolist())


def slice_residuals(source: Source, weights: Source | None, factors: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """The same for each slice along `axis`."""
    length, after = len(factors[axis]), math.prod(map(len, factors[axis + 1 :]))
    cells = after * math.prod(map(len, factors[:axis]))  # of a slice; the parts' sums must not rival the tensor
    arguments = _arguments(factors, source.values.itemsize, 1 + cells // 4)
    totals = np.zeros((arguments[0], length + _APART))
    _compare(*arguments, *_compared(source, weights), after, totals)
    return totals[:, :length].sum(axis=0)
