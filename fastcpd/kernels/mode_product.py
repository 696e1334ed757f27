"""The n-mode product."""

from typing import Any

import numpy as np

from fastcpd.kernels.contraction import contract_block, rows_in_block
from fastcpd.kernels.copying import copy_tile
from fastcpd.kernels.panel import pack
from fastcpd.kernels.schedule import Contraction, cycles, schedule
from fastcpd.kernels.source import Source
from fastcpd.runtime.jit import Kernel
from fastcpd.runtime.memory import scratch_of, workspace
from fastcpd.runtime.target import padded
from fastcpd.runtime.threads import parts_for


@Kernel
def _mode_product(
    part: int, _: int, values: np.ndarray, axes: Any, scale: float, tasks: np.ndarray, chunks: np.ndarray,
    lines: np.ndarray, panel: np.ndarray, length: int, slots: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    task, scratch = tasks[part], scratch_of(space, part)
    out, inner = slots[task.slot], task.inner
    row, stop = task.first_row, task.first_row + task.rows
    while row < stop:
        rows = rows_in_block(task, row, stop)
        for chunk in range(task.first_chunk, task.stop_chunk):
            column, columns = chunks[chunk], chunks[chunk + 1] - chunks[chunk]
            block, place = (row, rows, column, columns), (scratch, 0, columns)
            contract_block(values, axes, scale, task, lines, panel, block, place, scratch)
            at, wanted = (row // inner * length + column) * inner + row % inner, min(columns, length - column)
            if inner == 1:
                copy_tile((scratch, 0, columns, 1), (out, at, length, 1), rows, wanted)
            else:
                copy_tile((scratch, 0, 1, columns), (out, at, inner, 1), wanted, rows)
        row += rows


def mode_product(source: Source, matrix: np.ndarray, outer: int, inner: int, out: np.ndarray) -> None:
    """out[l, j, q] = sum over k of matrix[j, k] * tensor[l, k, q], for a flat `out`."""
    length, depth = matrix.shape
    job = Contraction(outer, depth, inner, padded(length, out.dtype), out.itemsize)
    plan = schedule(job, parts_for(cycles(job) + len(out)), source.values.itemsize)
    parts = len(plan.tasks)
    slots = out[None] if plan.slots == 1 else np.empty((plan.slots, len(out)), out.dtype)
    panel = pack(matrix.T) if matrix.flags.f_contiguous else pack(matrix, transposed=True)
    source = source.staged() if plan.staged else source
    space = workspace(parts, plan.scratch, out.dtype)
    _mode_product(parts, *source, plan.tasks, plan.chunks, plan.lines, panel, length, slots, space)
    if plan.slots > 1:
        slots.sum(axis=0, out=out)
