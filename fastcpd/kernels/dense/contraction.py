"""Contract the middle axis of a tensor seen as (outer, depth, inner) with a panel.

The product has one row for each (outer, inner) pair. It is made a block of rows at a time, and
the kernels that use it decide what becomes of each block.
"""

from typing import Any

import numpy as np

from fastcpd.kernels.dense.narrow import multiply_narrow, narrow_kernel, pack_narrow
from fastcpd.kernels.dense.panel import multiply_block, pack_kernel, pack_share
from fastcpd.kernels.dense.schedule import Schedule, panel_size
from fastcpd.kernels.dense.source import read_runs
from fastcpd.runtime.jit import compact, helper
from fastcpd.runtime.memory import aligned_empty, as_input, read_only, readable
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
    """Write `block`, (first row, rows, first column, columns), to `out`, (array, offset, row stride).

    `tensor` is (values, scale, the lines of a block), and `panel` is what `panel_for` gives. `narrow`
    is True or None, so that only the code in use is compiled.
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
            piece, width = (matrix, k * down + column * across, down, across), min(columns, task.rank - column)
            if narrow is None:
                pack_share(piece, count, width, 0, 1, scratch, task.panel_at)
            else:
                pack_narrow(piece, count, width, 0, 1, scratch, task.panel_at)
            weights, at, held, first = as_input(scratch), task.panel_at, count, 0
        ahead = values, following, lines
        if narrow is None:
            left = data, start, stride if inner == 1 else 1, 1 if inner == 1 else stride
            place = out[0], out[1], out[2], k > task.depth_start
            multiply_block((rows, columns, count), left, (weights, at, held, first, 0), place, ahead)
        else:
            cells = data, start, stride
            multiply_narrow(task, (k, count, rows), cells, (weights, at + first, held), out, ahead, scratch)
        k += count


def panel_for(plan: Schedule, matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The panel of a matrix or, if the tasks pack it themselves, the matrix; and the steps down and across that."""
    flat = (read_only(matrix.T), 1, len(matrix)) if matrix.flags.fnc else (read_only(matrix), matrix.shape[1], 1)
    if plan.packs:
        return flat
    panel = aligned_empty(panel_size(*matrix.shape, bool(plan.narrow), lanes(matrix.dtype)), matrix.dtype)
    (narrow_kernel if plan.narrow else pack_kernel)(parts_for(len(panel)), *flat, *matrix.shape, panel)
    return read_only(panel), flat[1], flat[2]
