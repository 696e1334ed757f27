"""Contract the middle axis of a tensor seen as (outer, depth, inner) with a panel.

The product has one row for each (outer, inner) pair. It is made a block of rows at a time, and
the kernels that use it decide what becomes of each block.
"""

from typing import Any

import numpy as np

from fastcpd.kernels.panel import multiply_block
from fastcpd.kernels.source import read_runs, readable
from fastcpd.runtime.jit import helper


@helper
def rows_in_block(task: Any, row: int, stop: int) -> int:
    """How many rows, from `row` on, the next block takes: they must be evenly spaced in memory."""
    count = min(task.block_rows, stop - row)
    return count if task.inner == 1 else min(count, task.inner - row % task.inner)


@helper
def contract_block(
    values: np.ndarray, axes: Any, scale: float, task: Any, lines: np.ndarray, panel: np.ndarray,
    block: Any, out: Any, scratch: np.ndarray,
) -> None:  # fmt: skip
    """Write `block`, (first row, rows, first column, columns), to `out`, (array, offset, row stride)."""
    row, rows, column, columns = block
    depth, inner = task.depth, task.inner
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
        multiply_block(
            (rows, columns, count),
            (readable(values, axes, scratch), start, stride if inner == 1 else 1, 1 if inner == 1 else stride),
            (panel, depth, k, column, 0),
            (out[0], out[1], out[2], k > task.depth_start),
            (values, following, lines),
        )
        k += count
