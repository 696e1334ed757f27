"""Contract the middle axis of a tensor seen as (outer, depth, inner) with a panel.

The product has one row for each (outer, inner) pair. It is made a block of rows at a time, and
the kernels that use it decide what becomes of each block.
"""

from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.panel import multiply_block, pack_share
from fastcpd.kernels.source import read_runs, readable
from fastcpd.runtime.jit import helper
from fastcpd.runtime.memory import as_input
from fastcpd.runtime.simd import first_lanes, lanes_of, load, load_row, splat, store, total


@helper
def rows_in_block(task: Any, row: int, stop: int) -> int:
    """How many rows, from `row` on, the next block takes: they must be evenly spaced in memory."""
    count = min(task.block_rows, stop - row)
    return count if task.inner == 1 else min(count, task.inner - row % task.inner)


@helper
def _finish_narrow(task: Any, rest: Any, panel: Any, sums: Any, rows: int, out: Any) -> None:
    """Add the end of the sum, where the tile's vectors could overrun the tensor, and write the block as rows.

    rest: (array, offset, stride, depth). panel and sums: (array, offset, row stride).
    """
    data, start, stride, count = rest
    weights, weights_at, weights_stride = panel
    scratch, at, wide = sums
    target, target_at, target_stride = out
    rank, lanes = task.rank, lanes_of(scratch)
    if rank % lanes:
        for i in range(rows):
            store(target, target_at + i * target_stride + rank - rank % lanes, splat(scratch, 0))
    for r in range(rank):
        last = load_row(weights, weights_at + r * weights_stride)
        if task.inner == 1:
            for i in range(rows):
                parts = load(scratch, at + (i * rank + r) * lanes)
                if count:
                    parts += first_lanes(load_row(data, start + i * stride) * last, count)
                target[uintp(target_at + i * target_stride + r)] = total(parts)
        else:
            weight = weights[uintp(weights_at + r * weights_stride)]
            for i in range(rows):
                value = scratch[uintp(at + r * wide + i)] + weight * data[uintp(start + i)]
                target[uintp(target_at + i * target_stride + r)] = value


@helper
def contract_block(
    values: np.ndarray, axes: Any, scale: float, task: Any, lines: np.ndarray, panel: Any,
    block: Any, out: Any, scratch: np.ndarray,
) -> None:  # fmt: skip
    """Write `block`, (first row, rows, first column, columns), to `out`, (array, offset, row stride).

    `panel` is packed already or, if the task packs each block itself, what `flat_matrix` gives.
    With a narrow panel, vectors run along the tensor's memory: across the block's rows, or down the depth.
    """
    row, rows, column, columns = block
    depth, inner, rank, lanes = task.depth, task.inner, task.rank, lanes_of(scratch)
    matrix, down, across = panel
    data, wide = readable(values, axes, scratch), rows + -rows % lanes
    origin = row // inner * depth * inner + row % inner
    next_origin = (row + rows) // inner * depth * inner + (row + rows) % inner
    k = task.depth_start
    while k < task.depth_stop:
        count, add = min(task.block_depth, task.depth_stop - k), k > task.depth_start
        start, ends = origin + k * inner, k + count == task.depth_stop
        following = next_origin + task.depth_start * inner if ends else start + count * inner
        stride = depth if inner == 1 else inner  # between the block's runs of memory
        if axes is not None:
            runs, run = (rows, count) if inner == 1 else (count, rows)
            read_runs((values, axes, scale), (start, stride), runs, run, (scratch, task.stage_at, task.stage_stride))
            start, stride = task.stage_at, task.stage_stride
        weights, at, held, first = matrix, 0 if task.narrow else column * depth, depth, k
        if task.packs:
            piece = count, min(columns, rank - column), task.narrow != 0
            pack_share((matrix, k * down + column * across, down, across), piece, 0, 1, scratch, task.panel_at)
            weights, at, held, first = as_input(scratch), task.panel_at, count, 0
        deep = held + -held % lanes
        left, done = (data, start, stride if inner == 1 else 1, 1 if inner == 1 else stride), count
        if not task.narrow:
            shape, right = (rows, columns, count, False), (weights, at, held, first, 0)
            place = out[0], out[1], out[2], add
        elif inner == 1:
            shape, right = (rows, rank * lanes, count // lanes, True), (weights, at + first, deep // lanes, 0, deep)
            place, done = (scratch, task.sums_at, rank * lanes, add), count - count % lanes
        else:
            shape, right = (rank, wide, count - ends, False), (data, start, 1, 0, stride)
            left = weights, at + first, deep, 1
            place, done = (scratch, task.sums_at, wide, add), count - 1
        multiply_block(shape, left, right, place, (values, following, lines))
        if task.narrow and ends:
            rest = data, start + done * (1 if inner == 1 else stride), stride, count - done
            _finish_narrow(task, rest, (weights, at + first + done, deep), (scratch, task.sums_at, wide), rows, out)
        k += count
