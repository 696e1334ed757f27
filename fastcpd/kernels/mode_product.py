"""The n-mode product."""

import functools
from typing import Any

import numpy as np

from fastcpd.kernels.contraction import contract_block, rows_in_block
from fastcpd.kernels.copying import copy_tile
from fastcpd.kernels.panel import multiply_block, narrow_panel, pack
from fastcpd.kernels.schedule import KIB, Contraction, cycles, even_step, schedule
from fastcpd.kernels.source import Source
from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import read_only, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of
from fastcpd.runtime.target import lanes, padded
from fastcpd.runtime.threads import parts_for
from fastcpd.runtime.tile import NO_LINES

_ROWS, _DEPTH = 8, 16  # of a block of the matrix: the streams that are written, and read, at once


@Kernel
def _across_fibres(
    part: int, _: int, values: np.ndarray, axes: Any, scale: float, tasks: np.ndarray, chunks: np.ndarray,
    lines: np.ndarray, panel: np.ndarray, length: int, slots: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """Vectors run along the new mode. It suits any tensor, but each block has to be copied into place."""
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


@Kernel
def _along_rows(
    part: int, parts: int, depth: int, inner: int, step: int, lines: np.ndarray, values: np.ndarray,
    matrix: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Vectors run along the tensor's own rows, `step` elements of each at a time, and go straight to `out`."""
    lanes, length, ahead = lanes_of(out), len(matrix) // depth, (values, 0, lines)
    whole = inner - inner % lanes
    pieces = (whole + step - 1) // step
    first, stop = share(len(values) // (depth * inner) * pieces, part, parts)
    for piece in range(first, stop):
        outer, start = piece // pieces, piece % pieces * step
        for ragged in range(1 + (whole < inner and start + step >= whole)):  # one more vector overlaps the last
            column, columns = (inner - lanes, lanes) if ragged else (start, min(step, whole - start))
            for j in range(0, length, _ROWS):
                for k in range(0, depth, _DEPTH):
                    multiply_block(
                        (min(_ROWS, length - j), columns, min(_DEPTH, depth - k)),
                        (matrix, j * depth + k, depth, 1),
                        (values, (outer * depth + k) * inner + column, 1, 0, inner),
                        (out, (outer * length + j) * inner + column, inner, k > 0),
                        ahead,
                    )


def _suits_rows(job: Contraction, length: int, parts: int) -> bool:
    """Whether rows are long and many, and the other kernel would mostly copy, or multiply padding."""
    row = job.inner * job.itemsize
    return row >= 4 * KIB and job.outer * row >= 32 * KIB * parts and (job.depth <= _DEPTH or 2 * length <= job.columns)


@functools.lru_cache(maxsize=256)
def job_and_cost(outer: int, inner: int, shape: tuple[int, int], dtype: np.dtype) -> tuple[Contraction, float]:
    """The contraction with a matrix of that shape, and its cycles."""
    length, depth = shape
    job = Contraction(outer, depth, inner, length, padded(length, dtype), dtype.itemsize)
    return job, cycles(job) + outer * length * inner


def mode_product(source: Source, matrix: np.ndarray, outer: int, inner: int, out: np.ndarray) -> None:
    """out[l, j, q] = sum over k of matrix[j, k] * tensor[l, k, q], for a flat `out`."""
    (job, cost), length = job_and_cost(outer, inner, matrix.shape, out.dtype), len(matrix)
    parts = parts_for(cost)
    if source.axes is None and _suits_rows(job, length, parts):
        step = even_step(inner, 8 * KIB // out.itemsize, 3 * lanes(out.dtype))
        _along_rows(parts, job.depth, inner, step, NO_LINES, source.values, read_only(matrix), out)
        return
    tasks, copies, chunks, lines, scratch, staged, narrow = schedule(job, parts, source.values.itemsize)
    slots = out[None] if copies == 1 else np.empty((copies, len(out)), out.dtype)
    if narrow:
        panel = narrow_panel(matrix.T)
    else:
        panel = pack(matrix.T) if matrix.flags.f_contiguous else pack(matrix, transposed=True)
    source, space = source.staged() if staged else source, workspace(len(tasks), scratch, out.dtype)
    _across_fibres(len(tasks), *source, tasks, chunks, lines, panel, length, slots, space)
    if copies > 1:
        slots.sum(axis=0, out=out)
