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

from fastcpd.kernels.factors import khatri_rao_or_factor, khatri_rao_rows, mode_table, rows_scratch, stack
from fastcpd.kernels.panel import TALLEST_TILE, multiply_block, pack, store_block
from fastcpd.kernels.schedule import KIB, block_lines, column_chunks, even_step
from fastcpd.kernels.source import Source, read_run, readable
from fastcpd.runtime.jit import Kernel, helper, share
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.target import lanes, padded
from fastcpd.runtime.threads import parts_for

_GRID = np.dtype([(name, np.intp) for name in ("rank", "rows", "length", "block_rows", "blocks", "spare_at")])


@helper
def _model_block(model: Any, block: int, tensor: np.ndarray, scratch: np.ndarray) -> tuple[int, int, int, int]:
    """Leave a block in `scratch`. Returns its place in the tensor, its rows, columns and row stride."""
    grids, chunks, lines, stacked, modes, panel = model
    grid, zero = grids[0], np.intp(0)
    row, chunk = block // (len(chunks) - 1) * grid.block_rows, block % (len(chunks) - 1)
    rows, column = min(grid.block_rows, grid.rows - row), chunks[chunk]
    at, stride = row * grid.length + column, chunks[chunk + 1] - column
    khatri_rao_rows(stacked, modes, grid.rank, row, row + rows, scratch, grid.spare_at)
    multiply_block(
        (rows, stride, grid.rank),
        (as_input(scratch), grid.spare_at, grid.rank, np.intp(1)),
        (panel, grid.rank, zero, column),
        (scratch, np.bool_(False)),
        (as_input(tensor), at, lines),
    )
    return at, rows, min(stride, grid.length - column), stride


@Kernel
def _store(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, stacked: np.ndarray,
    modes: np.ndarray, panel: np.ndarray, space: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    scratch = scratch_of(space, part)
    first, stop = share(grids[0].blocks, part, parts)
    for block in range(first, stop):
        at, rows, columns, stride = _model_block((grids, chunks, lines, stacked, modes, panel), block, out, scratch)
        store_block(scratch, rows, columns, stride, out, at, grids[0].length)


@Kernel
def _compare(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, stacked: np.ndarray,
    modes: np.ndarray, panel: np.ndarray, space: np.ndarray, values: np.ndarray, axes: Any, scale: float,
    totals: np.ndarray,
) -> None:  # fmt: skip
    grid, scratch = grids[0], scratch_of(space, part)
    first, stop = share(grid.blocks, part, parts)
    data, total = readable(values, axes, scratch), 0.0
    for block in range(first, stop):
        at, rows, columns, stride = _model_block((grids, chunks, lines, stacked, modes, panel), block, values, scratch)
        for i in range(rows):
            start = at + i * grid.length
            if axes is not None:
                read_run((values, axes, scale), start, columns, scratch, grid.spare_at)
                start = grid.spare_at
            squares = 0.0
            for c in range(columns):
                difference = float64(data[uintp(start + c)]) - float64(scratch[uintp(i * stride + c)])
                squares += difference * difference
            total += squares
    totals[part] = total


@functools.lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], rank: int, dtype: np.dtype, itemsize: int) -> tuple[int, int, tuple[Any, ...]]:
    """The first trailing axis, the scratch space, and the kernels' grid, chunks and lines."""
    split, size = len(shape) - 1, math.prod(shape)
    room = max(256 * KIB, size * itemsize // 32) // (rank * dtype.itemsize)
    while split > 1 and math.prod(shape[split:]) < 48 and math.prod(shape[split - 1 :]) <= room:
        split -= 1
    rows, length = math.prod(shape[:split]), math.prod(shape[split:])
    chunks = column_chunks(padded(length, dtype), dtype.itemsize, 4 * KIB)
    widest = int(np.diff(chunks).max())
    block_rows = even_step(rows, max(24, 24 * KIB // (widest * dtype.itemsize)), 24)
    blocks, spare_at = -(-rows // block_rows) * (len(chunks) - 1), (block_rows + TALLEST_TILE) * widest
    grid = np.array([(rank, rows, length, block_rows, blocks, spare_at)], _GRID)
    scratch = spare_at + max(widest, rows_scratch(block_rows, rank, dtype))
    return split, scratch, (grid, np.array(chunks), block_lines(block_rows, widest, length, itemsize))


def _arguments(factors: Sequence[np.ndarray], itemsize: int) -> tuple[int, tuple[Any, ...]]:
    shape, rank, dtype = tuple(map(len, factors)), factors[0].shape[1], factors[0].dtype
    split, scratch, grid = _plan(shape, rank, dtype, itemsize)
    parts = parts_for(math.prod(shape) * (1 + rank / (2 * lanes(dtype))))
    panel = pack(khatri_rao_or_factor(factors[split:]), transposed=True)
    model = stack(factors[:split], dtype), mode_table(shape[:split], rank), panel
    return parts, (*grid, *model, workspace(parts, scratch, dtype))


def reconstruct(factors: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Write the model of two or more factors to the flat `out`, in C order."""
    parts, arguments = _arguments(factors, out.itemsize)
    _store(parts, *arguments, out)


def squared_residual(source: Source, factors: Sequence[np.ndarray]) -> float:
    """The squared distance from the tensor to the model, summed in float64."""
    parts, arguments = _arguments(factors, source.values.itemsize)
    totals = np.empty(parts)
    _compare(parts, *arguments, *source, totals)
    return sum(totals.tolist())
