"""The dense MTTKRP: contract a run of modes in register tiles, then fold in the other factors.

`mttkrp` fuses both steps, block by block. `contract` and `fold_partial` do one each, so that a sweep
can fold one partial product several times. Results have their rows padded to whole vectors.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels.contraction import contract_block, rows_in_block
from fastcpd.kernels.factors import fibre_weights, khatri_rao_or_factor, mode_table, stack
from fastcpd.kernels.panel import narrow_panel, pack
from fastcpd.kernels.runs import Run
from fastcpd.kernels.schedule import Contraction, Schedule, schedule
from fastcpd.kernels.source import Source
from fastcpd.runtime.jit import Kernel, helper
from fastcpd.runtime.memory import scratch_of, workspace_shape
from fastcpd.runtime.simd import lanes_of, load, load_row, splat, store
from fastcpd.runtime.threads import parts_for

_FOLD_ROWS = 16  # few enough to stay in L1 while each vector of columns goes down them


@helper
def _fold_rows(factors: Any, block: Any, weights: Any, out: np.ndarray, out_at: int) -> None:
    """Add rows of a partial product, each times its factor rows, to their rows of `out`."""
    stacked, modes, rank = factors
    partial, at, row, stop, columns = block
    scratch, weights_at = weights
    step, length, start = lanes_of(out), modes[-1, 0], modes[-1, 1]
    first = length
    target = 0
    while row < stop:
        if first == length:
            target = out_at + columns * fibre_weights(stacked, modes, rank, row // length, scratch, weights_at)
            first = row % length
        run = min(stop - row, length - first, _FOLD_ROWS)
        for c in range(0, columns, step):
            weight = load(scratch, weights_at + c)
            if start < 0:  # the fibre runs down the output
                for j in range(run):
                    place = target + (first + j) * columns + c
                    store(out, place, load(out, place) + weight * load(partial, at + j * columns + c))
            else:
                total = splat(out, 0)
                for j in range(run):
                    total += load(partial, at + j * columns + c) * load_row(stacked, start + (first + j) * rank + c)
                store(out, target + c, load(out, target + c) + weight * total)
        row += run
        first += run
        at += run * columns


@Kernel
def fused_kernel(
    part: int, _: int, tasks: np.ndarray, modes: np.ndarray, rank: int, columns: int, slot_size: int,
    lines: np.ndarray, values: np.ndarray, axes: Any, scale: float, panel: np.ndarray, stacked: np.ndarray,
    out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    task, scratch = tasks[part], scratch_of(space, part)
    out_at, folding = task.slot * slot_size, len(modes) > 1
    for segment in range(task.segments):
        row = task.first_row + segment * task.segment_stride
        stop = row + task.rows
        while row < stop:
            rows = rows_in_block(task, row, stop)
            place = (scratch, 0, columns) if folding else (out, out_at + row * columns, columns)
            contract_block(values, axes, scale, task, lines, panel, (row, rows, 0, columns), place, scratch)
            if folding:
                block = scratch, 0, row, row + rows, columns
                _fold_rows((stacked, modes, rank), block, (scratch, task.stage_at), out, out_at)
            row += rows


@Kernel
def _fold(
    part: int, _: int, tasks: np.ndarray, modes: np.ndarray, rank: int, columns: int, slot_size: int,
    partial: np.ndarray, stacked: np.ndarray, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    task, scratch = tasks[part], scratch_of(space, part)
    for segment in range(task.segments):
        row = task.first_row + segment * task.segment_stride
        block = partial, row * columns, row, row + task.rows, columns
        _fold_rows((stacked, modes, rank), block, (scratch, 0), out, task.slot * slot_size)


class _Prepared(NamedTuple):
    """All of a call that depends on shapes alone."""

    kernel: Callable[..., None]
    folded: list[int]  # the axes whose factors are folded in
    shape: tuple[int, int]  # of the result
    size: int  # of all its slots
    space: tuple[int, int]
    staged: bool
    pack: Callable[[np.ndarray], np.ndarray]

    def result(self, out: np.ndarray) -> np.ndarray:
        rows, columns = self.shape
        return out.reshape(rows, columns) if self.size == rows * columns else out.reshape(-1, rows, columns).sum(axis=0)


def _kept_axes(job: Contraction, run: Run, axis: int | None) -> tuple[tuple[int, ...], int]:
    """The lengths that the job's rows run through, and which of them is the output's. With no `axis`, all are one."""
    if axis is None:
        return (job.rows,), 0
    return run.shape[: run.start] + run.shape[run.stop :], axis if axis < run.start else axis - run.stop + run.start


def fold_schedule(job: Contraction, parts: int, itemsize: int, run: Run, axis: int | None) -> Schedule:
    """The schedule of a job whose rows fold onto `axis`, or onto themselves."""
    lengths, place = _kept_axes(job, run, axis)
    return schedule(job, parts, itemsize, (lengths[place], math.prod(lengths[place + 1 :])))


def _prepared(kernel: Kernel, plan: Schedule, job: Contraction, run: Run, axis: int | None, *more: Any) -> _Prepared:
    (lengths, place), parts = _kept_axes(job, run, axis), len(plan.tasks)
    folded = (
        [] if axis is None else [other for other in range(len(run.shape)) if other != axis and not run.holds(other)]
    )
    shape, modes = (lengths[place], job.columns), mode_table(lengths, run.rank, place)
    bound = kernel.bind(parts, plan.tasks, modes, run.rank, job.columns, math.prod(shape), *more)
    space = workspace_shape(parts, plan.scratch)
    return _Prepared(
        bound, folded, shape, plan.slots * math.prod(shape), space, plan.staged, narrow_panel if plan.narrow else pack
    )


@functools.lru_cache(maxsize=256)
def _contraction(run: Run, axis: int | None, parts: int, itemsize: int) -> _Prepared:
    plan = fold_schedule(run.job, parts, itemsize, run, axis)
    return _prepared(fused_kernel, plan, run.job, run, axis, plan.lines)


@functools.lru_cache(maxsize=256)
def _folding(run: Run, axis: int, parts: int) -> _Prepared:
    job = run.job._replace(outer=run.job.rows, depth=1, inner=1)
    return _prepared(_fold, fold_schedule(job, parts, job.itemsize, run, axis), job, run, axis)


def _contract(call: _Prepared, source: Source, factors: Sequence[np.ndarray], run: Run, out: np.ndarray) -> np.ndarray:
    panel = call.pack(khatri_rao_or_factor(factors[run.start : run.stop]))
    stacked = stack([factors[other] for other in call.folded] or [panel[:0]])
    call.kernel(*(source.staged() if call.staged else source), panel, stacked, out, np.empty(call.space, run.dtype))
    return call.result(out)


def mttkrp(source: Source, factors: Sequence[np.ndarray], run: Run, axis: int) -> np.ndarray:
    """The MTTKRP for `axis`, with `run` contracted first."""
    call = _contraction(run, axis, parts_for(run.cycles), source.values.itemsize)
    return _contract(call, source, factors, run, (np.zeros if call.folded else np.empty)(call.size, run.dtype))


def contract(source: Source, factors: Sequence[np.ndarray], run: Run, buffer: np.ndarray) -> np.ndarray:
    """The partial product of the tensor with the factors of `run`, flat, in `buffer` if it fits."""
    call = _contraction(run, None, parts_for(run.cycles), source.values.itemsize)
    out = buffer[: call.size] if call.size <= len(buffer) else np.empty(call.size, run.dtype)
    return _contract(call, source, factors, run, out).ravel()


def fold_partial(partial: np.ndarray, factors: Sequence[np.ndarray], run: Run, axis: int) -> np.ndarray:
    """The MTTKRP for `axis`, from a partial product that keeps at least two axes."""
    call = _folding(run, axis, parts_for(run.fold_cycles))
    out = np.zeros(call.size, run.dtype)
    call.kernel(partial, stack([factors[other] for other in call.folded]), out, np.empty(call.space, run.dtype))
    return call.result(out)
