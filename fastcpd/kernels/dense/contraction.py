"""P[(o, i), r] = Σₖ X[o, k, i] · panel[k, r], for a tensor seen as (outer, depth, inner), a block of rows at a time.

Vectors run along r or, if the panel is narrow, along the tensor's memory. The kernels that use this
decide what becomes of each block.
"""

from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.dense.panel import Panel, multiply_block, pack, pack_kernel
from fastcpd.kernels.dense.permute import Strided
from fastcpd.kernels.dense.schedule import Schedule, panel_size
from fastcpd.kernels.dense.source import read_runs
from fastcpd.runtime.jit import compact, helper
from fastcpd.runtime.memory import aligned_empty, as_input, read_only, readable
from fastcpd.runtime.simd import first_lanes, lanes_of, load, load_row, splat, store, total
from fastcpd.runtime.target import lanes
from fastcpd.runtime.threads import parts_for


@helper
def rows_in_block(task: Any, row: int, stop: int) -> int:
    """How many rows, from `row` on, the next block takes: they must be evenly spaced in memory."""
    count = min(task.block_rows, stop - row)
    return count if task.inner == 1 else min(count, task.inner - row % task.inner)


@compact
def contract_block(
    tensor: Any, axes: Any, task: Any, panel: Any, narrow: Any, block: Any, out: Any, scratch: np.ndarray
) -> None:
    """Write a `block` of P, (first row, rows, first column, columns), to `out`, (array, offset, row stride).

    `tensor` is (values, scale, the cache lines of a block), with `axes` as in `Source`. `task` is a TASK, and `panel`
    is what `panel_for` gives. `narrow` is True or None, so that only the code in use is compiled.
    """
    (values, scale, lines), (matrix, down, across), (row, rows, column, columns) = tensor, panel, block
    data, depth, inner = readable(values, axes, scratch), task.depth, task.inner
    origin = row // inner * depth * inner + row % inner
    next_origin = (row + rows) // inner * depth * inner + (row + rows) % inner
    k = task.depth_start
    while k < task.depth_stop:
        count = min(task.block_depth, task.depth_stop - k)
        start = origin + k * inner
        following = start + count * inner if k + count < task.depth_stop else next_origin + task.depth_start * inner
        stride = depth if inner == 1 else inner  # between the block's runs of memory
        if axes is not None:
            runs, run = (rows, count) if inner == 1 else (count, rows)
            read_runs((values, axes, scale), (start, stride), runs, run, (scratch, task.stage_at, task.stage_stride))
            start, stride = task.stage_at, task.stage_stride
        weights, at, held, first = matrix, column * depth, depth, k
        if task.packs:
            piece = Strided(matrix, k * down + column * across, down, across)
            pack(piece, narrow, (count, min(columns, task.rank - column)), 0, 1, scratch, task.panel_at)
            weights, at, held, first = as_input(scratch), task.panel_at, count, 0
        ahead = values, following, lines
        if narrow is None:
            left = Strided(data, start, stride if inner == 1 else 1, 1 if inner == 1 else stride)
            place = out[0], out[1], out[2], k > task.depth_start
            multiply_block((rows, columns, count), left, Panel(weights, at, held, first, 0), place, ahead)
        else:
            cells = data, start, stride
            _multiply_narrow(task, (k, count, rows), cells, (weights, at + first, held), out, ahead, scratch)
        k += count


def panel_for(plan: Schedule, matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The panel of `matrix` (or the flat matrix, if the tasks pack it themselves), and the matrix's two strides."""
    flat = (read_only(matrix.T), 1, len(matrix)) if matrix.flags.fnc else (read_only(matrix), matrix.shape[1], 1)
    if plan.packs:
        return flat
    panel = aligned_empty(panel_size(*matrix.shape, bool(plan.narrow), lanes(matrix.dtype)), matrix.dtype)
    pack_kernel(parts_for(len(panel)), plan.narrow, *flat, *matrix.shape, panel)
    return read_only(panel), flat[1], flat[2]


@compact
def _finish(task: Any, rest: Any, panel: Any, rows: int, out: Any, scratch: np.ndarray) -> None:
    """Write the tile's sums to `out`, adding the `rest` of the depth, where its vectors could overrun the tensor.

    `rest` is (array, offset, stride, depth). `panel` and `out` are (array, offset, row stride).
    """
    (data, start, stride, count), (weights, weights_at, weights_stride) = rest, panel
    (target, target_at, target_stride), rank, lanes = out, task.rank, lanes_of(scratch)
    if rank % lanes:  # junk in the padding could overflow in later sums
        for i in range(rows):
            store(target, target_at + i * target_stride + rank - rank % lanes, splat(scratch, 0))
    for r in range(rank):
        if task.inner == 1:
            last = load_row(weights, weights_at + r * weights_stride) if count else splat(scratch, 0)
            for i in range(rows):
                sums = load(scratch, task.sums_at + (i * rank + r) * lanes)
                if count:
                    sums += first_lanes(load_row(data, start + i * stride) * last, count)
                target[uintp(target_at + i * target_stride + r)] = total(sums)
        else:
            weight, at = weights[uintp(weights_at + r * weights_stride)], task.sums_at + r * (rows + -rows % lanes)
            for i in range(rows):
                value = scratch[uintp(at + i)] + weight * data[uintp(start + i)]
                target[uintp(target_at + i * target_stride + r)] = value


@helper
def _multiply_narrow(task: Any, piece: Any, cells: Any, panel: Any, out: Any, ahead: Any, scratch: np.ndarray) -> None:
    """Sum one `piece` of the depth, (first, length, the block's rows), in `scratch`. The last writes to `out`.

    `cells` is (array, offset, stride between runs of memory). `panel` is (array, offset, its depth).
    """
    (k, count, rows), (data, start, stride), (weights, at, depth) = piece, cells, panel
    rank, lanes, add, ends = task.rank, lanes_of(scratch), k > task.depth_start, k + count == task.depth_stop
    wide, deep = rows + -rows % lanes, depth + -depth % lanes
    if task.inner == 1:
        done, shape = count - count % lanes, (rows, rank * lanes, count // lanes, True)
        left, right = Strided(data, start, stride, 1), Panel(weights, at, deep // lanes, 0, deep)
    else:
        done, shape = count - ends, (rank, wide, count - ends, False)
        left, right = Strided(weights, at, deep, 1), Panel(data, start, 1, 0, stride)
    multiply_block(shape, left, right, (scratch, task.sums_at, shape[1], add), ahead)
    if ends:
        rest = data, start + done * (1 if task.inner == 1 else stride), stride, count - done
        _finish(task, rest, (weights, at + done, deep), rows, out, scratch)
