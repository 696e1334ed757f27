"""A CP model in full, a block at a time: to be stored, or to be compared with a tensor.

The tensor is seen as a matrix. Its rows are Khatri-Rao rows of the leading factors, formed as
they are needed, times a panel made from the trailing factors.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float64, uintp

from fastcpd.kernels.copying import copy_tile
from fastcpd.kernels.factors import khatri_rao_or_factor, khatri_rao_rows, mode_table, rows_scratch, stack
from fastcpd.kernels.panel import multiply_block, pack
from fastcpd.kernels.schedule import KIB, block_lines, column_chunks, even_step
from fastcpd.kernels.source import Source, read_runs, readable
from fastcpd.runtime.jit import Kernel, helper, share
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, prefetch, total, vector_makers
from fastcpd.runtime.target import lanes, padded
from fastcpd.runtime.threads import parts_for

_load_pair, _splat_pair = vector_makers(2)
_COMPARE_AHEAD = 2048  # elements; at low ranks the tile has too few steps to fetch a whole block
_GRID = np.dtype([(name, np.intp) for name in ("rank", "rows", "length", "block_rows", "blocks", "spare_at")])


@helper
def _locate(grid: Any, chunks: np.ndarray, block: int) -> tuple[int, int, int, int]:
    """A block's first row, rows, first column, and columns with their padding."""
    across = len(chunks) - 1
    down = grid.blocks // across
    # The longer side runs slowest, so that parts get like shares, and read the panel once if it is the larger.
    step, chunk = (block % down, block // down % across) if across > down else divmod(block, across)
    row = step * grid.block_rows
    return row, min(grid.block_rows, grid.rows - row), chunks[chunk], chunks[chunk + 1] - chunks[chunk]


@helper
def _model_block(model: Any, block: Any, out: Any, ahead: Any, scratch: np.ndarray) -> None:
    """Write a block to `out`, (array, offset, row stride)."""
    grid, stacked, modes, panel = model
    row, rows, column, columns = block
    khatri_rao_rows(stacked, modes, grid.rank, row, row + rows, scratch, grid.spare_at)
    left, right = (as_input(scratch), grid.spare_at, grid.rank, 1), (panel, column * grid.rank, grid.rank, 0, 0)
    multiply_block((rows, columns, grid.rank), left, right, (out[0], out[1], out[2], False), ahead)


@Kernel
def _store(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, stacked: np.ndarray,
    modes: np.ndarray, panel: np.ndarray, space: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    grid, scratch = grids[0], scratch_of(space, part)
    first, stop = share(grid.blocks, part, parts)
    for number in range(first, stop):
        row, rows, column, columns = block = _locate(grid, chunks, number)
        at, direct = row * grid.length + column, column + columns <= grid.length  # padding must not reach `out`
        place = (out, at, grid.length) if direct else (scratch, 0, columns)
        next_row, _, next_column, _ = _locate(grid, chunks, number + 1)
        ahead = as_input(out), next_row * grid.length + next_column, lines
        _model_block((grid, stacked, modes, panel), block, place, ahead, scratch)
        if not direct:
            copy_tile((scratch, 0, columns, 1), (out, at, grid.length, 1), rows, grid.length - column)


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
        miss = float64(data[uintp(start + c)] - model[uintp(at + c)])
        rest += miss * (miss if weights_at < 0 else miss * model[uintp(weights_at + c)])
    return total(squares) + rest


@Kernel
def _compare(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, stacked: np.ndarray,
    modes: np.ndarray, panel: np.ndarray, space: np.ndarray, values: np.ndarray, axes: Any, scale: float,
    weights: Any, weight_axes: Any, totals: np.ndarray,
) -> None:  # fmt: skip
    grid, scratch = grids[0], scratch_of(space, part)
    first, stop = share(grid.blocks, part, parts)
    data, result = readable(values, axes, scratch), 0.0
    for number in range(first, stop):
        row, rows, column, stride = block = _locate(grid, chunks, number)
        at, columns = row * grid.length + column, min(stride, grid.length - column)
        place, ahead = (scratch, 0, stride), (values, at, lines)
        _model_block((grid, stacked, modes, panel), block, place, ahead, scratch)
        for i in range(rows):
            start = at + i * grid.length
            if axes is not None:
                read_runs((values, axes, scale), (start, 0), 1, columns, (scratch, grid.spare_at, 0))
                start = grid.spare_at
            if weights is not None:
                staged = scratch, grid.spare_at + columns, 0
                read_runs((weights, weight_axes, 1.0), (at + i * grid.length, 0), 1, columns, staged)
            weights_at = -1 if weights is None else grid.spare_at + columns
            result += _squared_distance(data, start, scratch, i * stride, columns, weights_at)
    totals[part] = result


@functools.lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], rank: int, dtype: np.dtype, itemsize: int) -> tuple[int, int, tuple[Any, ...]]:
    """The first trailing axis, the scratch space, and the kernels' grid, chunks and lines."""
    split, size = len(shape) - 1, math.prod(shape)
    room = max(256 * KIB, size * itemsize // 32) // (rank * dtype.itemsize)
    while split > 1 and math.prod(shape[split:]) < 48 and math.prod(shape[split - 1 :]) <= room:
        split -= 1
    rows, length = math.prod(shape[:split]), math.prod(shape[split:])
    chunks = column_chunks(padded(length, dtype), dtype.itemsize)
    widest = int(np.diff(chunks).max())
    block_rows = even_step(rows, max(24, 24 * KIB // (widest * dtype.itemsize)), 12)
    blocks, spare_at = -(-rows // block_rows) * (len(chunks) - 1), block_rows * widest
    grid = np.array([(rank, rows, length, block_rows, blocks, spare_at)], _GRID)
    scratch = spare_at + max(2 * widest, rows_scratch(block_rows, rank, dtype))
    return split, scratch, (grid, np.array(chunks), block_lines(block_rows, widest, length, itemsize))


def _arguments(factors: Sequence[np.ndarray], itemsize: int) -> tuple[int, tuple[Any, ...]]:
    shape, rank, dtype = tuple(map(len, factors)), factors[0].shape[1], factors[0].dtype
    split, scratch, grid = _plan(shape, rank, dtype, itemsize)
    parts = parts_for(math.prod(shape) * (1 + rank / (2 * lanes(dtype))))
    panel = pack(khatri_rao_or_factor(factors[split:]), transposed=True)
    model = stack(factors[:split]), mode_table(shape[:split], rank), panel
    return parts, (*grid, *model, workspace(parts, scratch, dtype))


def reconstruct(factors: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Write the model of two or more factors to the flat `out`, in C order."""
    parts, arguments = _arguments(factors, out.itemsize)
    _store(parts, *arguments, out)


def squared_residual(source: Source, factors: Sequence[np.ndarray], weights: Source | None = None) -> float:
    """The squared distance from the tensor to the model, each cell times its weight, summed in float64."""
    parts, arguments = _arguments(factors, source.values.itemsize)
    totals = np.empty(parts)
    _compare(parts, *arguments, *source, *(weights.staged()[:2] if weights else (None, None)), totals)
    return sum(totals.tolist())
