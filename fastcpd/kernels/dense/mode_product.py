"""The n-mode product (TTM): Y[o, j, i] = Σₖ M[j, k] · X[o, k, i]."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd.kernels.dense.contraction import contract_block, panel_for, rows_in_block
from fastcpd.kernels.dense.costs import Contraction, cycles
from fastcpd.kernels.dense.panel import Panel, multiply_block
from fastcpd.kernels.dense.permute import Strided, copy_tile
from fastcpd.kernels.dense.schedule import block_lines, schedule
from fastcpd.kernels.dense.slots import add_slots
from fastcpd.kernels.dense.source import Source
from fastcpd.runtime.jit import Kernel, even_step, share
from fastcpd.runtime.memory import as_input, read_only, scratch_of, workspace_shape
from fastcpd.runtime.simd import lanes_of
from fastcpd.runtime.target import KIB, VECTOR_BYTES, padded
from fastcpd.runtime.threads import parts_for

_ROWS, _DEPTH = 8, 16  # of a block of the matrix: the streams that are written, and read, at once
_PAGE = 4 * KIB  # the least row, and the piece of it, that is worth streaming in place
_LEAST_SHARE = 32 * KIB  # of the rows for each part, so that whole pieces divide evenly


@Kernel
def _across_fibres(
    part: int, _: int, tasks: np.ndarray, chunks: np.ndarray, lines: np.ndarray, narrow: Any, values: np.ndarray,
    axes: Any, scale: float, panel: np.ndarray, down: int, across: int, slots: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """Y for any tensor, with vectors along j. Each block is made in `space`, and copied into a slot of `slots`.

    `tasks` to `narrow` come from the `Schedule`, `values` to `scale` from the `Source`, and `panel`, `down` and
    `across` from `panel_for` of Mᵀ.
    """
    task, scratch = tasks[part], scratch_of(space, part)
    inner, length = task.inner, task.rank
    out = slots[task.slot * task.rows * length :]  # tasks with slots of their own have all the rows
    row, stop = task.first_row, task.first_row + task.rows
    while row < stop:
        rows = rows_in_block(task, row, stop)
        for chunk in range(task.first_chunk, task.stop_chunk):
            column, columns = chunks[chunk], chunks[chunk + 1] - chunks[chunk]
            block, place = (row, rows, column, columns), (scratch, 0, columns)
            contract_block((values, scale, lines), axes, task, (panel, down, across), narrow, block, place, scratch)
            at, wanted = (row // inner * length + column) * inner + row % inner, min(columns, length - column)
            if inner == 1:
                copy_tile(Strided(as_input(scratch), 0, columns, 1), Strided(out, at, length, 1), rows, wanted)
            else:
                copy_tile(Strided(as_input(scratch), 0, 1, columns), Strided(out, at, inner, 1), wanted, rows)
        row += rows


@Kernel
def _along_rows(
    part: int, parts: int, depth: int, inner: int, step: int, lines: np.ndarray, values: np.ndarray,
    matrix: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """`out` = Y for long rows, with vectors along i, `step` elements of each row at a time.

    `values` is X, flat, of shape (-1, depth, inner). `matrix` is M, flat. `lines` are a block's cache lines.
    """
    lanes, length = lanes_of(out), len(matrix) // depth
    whole = inner - inner % lanes
    pieces = (whole + step - 1) // step
    first, stop = share(len(values) // (depth * inner) * pieces, part, parts)
    for piece in range(first, stop):
        outer, start = piece // pieces, piece % pieces * step
        following = (piece + 1) // pieces * depth * inner + (piece + 1) % pieces * step
        for ragged in range(1 + (whole < inner and start + step >= whole)):  # one more vector overlaps the last
            column, columns = (inner - lanes, lanes) if ragged else (start, min(step, whole - start))
            for j in range(0, length, _ROWS):
                for k in range(0, depth, _DEPTH):
                    start_at = (outer * depth + k) * inner + column
                    multiply_block(
                        (min(_ROWS, length - j), columns, min(_DEPTH, depth - k)),
                        Strided(matrix, j * depth + k, depth, 1),
                        Panel(values, start_at, 1, 0, inner),
                        (out, (outer * length + j) * inner + column, inner, k > 0),
                        (values, following if k + _DEPTH >= depth else start_at + _DEPTH * inner, lines),
                    )


def _suits_rows(job: Contraction, parts: int) -> bool:
    """Whether rows are long and many, and the other kernel would mostly copy, or multiply padding."""
    row, wasteful = job.inner * job.itemsize, job.depth <= _DEPTH or 2 * job.rank <= job.columns
    return row >= _PAGE and job.outer * row >= _LEAST_SHARE * parts and wasteful


@functools.lru_cache(maxsize=256)
def job_and_cost(lengths: tuple[int, ...], axis: int, length: int, dtype: np.dtype) -> tuple[Contraction, float]:
    """The contraction that gives an axis a new length, and its cycles."""
    outer, inner = math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :])
    job = Contraction(outer, lengths[axis], inner, length, padded(length, dtype), dtype.itemsize)
    return job, cycles(job) + outer * length * inner


@functools.lru_cache(maxsize=256)
def _product(job: Contraction, parts: int, itemsize: int, in_place: bool) -> Callable[..., None]:
    """`mode_product`, with all that depends on shapes alone worked out."""
    if in_place and _suits_rows(job, parts):
        step = even_step(job.inner, _PAGE // itemsize, 3 * VECTOR_BYTES // itemsize)
        lines = block_lines(min(job.depth, _DEPTH), step, job.inner, itemsize)
        along_rows = _along_rows.bind(parts, job.depth, job.inner, step, lines)
        return lambda source, matrix, out: along_rows(source.values, read_only(matrix), out)
    plan = schedule(job, parts, itemsize)
    kernel = _across_fibres.bind(len(plan.tasks), plan.tasks, plan.chunks, plan.lines, plan.narrow)
    copies, staged, space = plan.slots, plan.staged, workspace_shape(len(plan.tasks), plan.scratch)

    def across_fibres(source: Source, matrix: np.ndarray, out: np.ndarray) -> None:
        slots = out if copies == 1 else np.empty(copies * len(out), out.dtype)
        kernel(*(source.staged() if staged else source), *panel_for(plan, matrix.T), slots, np.empty(space, out.dtype))
        if copies > 1:
            add_slots(slots, out)

    return across_fibres


def mode_product(source: Source, matrix: np.ndarray, lengths: tuple[int, ...], axis: int, out: np.ndarray) -> None:
    """Fill the flat `out` with `matrix` times every fibre along an axis of the tensor, which has these lengths."""
    job, cost = job_and_cost(lengths, axis, len(matrix), out.dtype)
    _product(job, parts_for(cost), source.values.itemsize, source.axes is None)(source, matrix, out)
