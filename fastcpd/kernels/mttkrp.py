"""The dense MTTKRP: contract a run of modes in register tiles, then fold in the other factors.

`mttkrp` fuses both steps, block by block. `contract` and `fold` do one each, so that a sweep
can fold one partial product several times. Results have their rows padded to whole vectors.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.contraction import contract_block, rows_in_block
from fastcpd.kernels.factors import fibre_weights, khatri_rao_or_factor, mode_table, stack
from fastcpd.kernels.panel import pack
from fastcpd.kernels.runs import Run
from fastcpd.kernels.schedule import Contraction, Schedule, schedule
from fastcpd.kernels.source import Source
from fastcpd.runtime.jit import Kernel, helper
from fastcpd.runtime.memory import scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, load, splat, store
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
    target = np.intp(0)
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
                    total += load(partial, at + j * columns + c) * load(stacked, start + (first + j) * rank + c)
                store(out, target + c, load(out, target + c) + weight * total)
        row += run
        first += run
        at += run * columns


@Kernel
def _mttkrp(
    part: int, _: int, values: np.ndarray, axes: Any, scale: float, tasks: np.ndarray, lines: np.ndarray,
    panel: np.ndarray, stacked: np.ndarray, modes: np.ndarray, rank: int, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    task, scratch, columns = tasks[part], scratch_of(space, part), out.shape[2]
    out_at = task.slot * out.shape[1] * columns
    for segment in range(task.segments):
        row = task.first_row + segment * task.segment_stride
        stop, zero = row + task.rows, np.intp(0)
        while row < stop:
            rows = rows_in_block(task, row, stop)
            contract_block(values, axes, scale, task, lines, panel, (row, rows, zero, columns), scratch)
            if len(modes) == 1:  # nothing to fold
                for i in range(0, rows * columns, lanes_of(out)):
                    store(out, out_at + row * columns + i, load(scratch, i))
            else:
                block = scratch, zero, row, row + rows, columns
                _fold_rows((stacked, modes, rank), block, (scratch, task.stage_at), out, out_at)
            row += rows


@Kernel
def _fold(
    part: int, _: int, partial: np.ndarray, tasks: np.ndarray, stacked: np.ndarray, modes: np.ndarray,
    rank: int, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    task, scratch, columns = tasks[part], scratch_of(space, part), out.shape[2]
    for segment in range(task.segments):
        row = task.first_row + segment * task.segment_stride
        block = partial, row * columns, row, row + task.rows, columns
        _fold_rows((stacked, modes, rank), block, (scratch, np.intp(0)), out, task.slot * out.shape[1] * columns)


def _summed(slots: np.ndarray) -> np.ndarray:
    return slots[0] if len(slots) == 1 else slots.sum(axis=0)


def _launch(
    source: Source, factors: Sequence[np.ndarray], run: Run, plan: Schedule, folded: Any, out: np.ndarray
) -> np.ndarray:
    panel = pack(khatri_rao_or_factor(factors[run.start : run.stop]))
    space = workspace(len(plan.tasks), plan.scratch, out.dtype)
    source = source.staged() if plan.staged else source
    _mttkrp(len(plan.tasks), *source, plan.tasks, plan.lines, panel, *folded, out, space)
    return _summed(out)


@functools.lru_cache(maxsize=256)
def _folding(run: Run, axis: int) -> tuple[list[int], np.ndarray, tuple[int, int]]:
    """The axes to fold in, their mode table, and the schedule's target."""
    kept = [other for other in range(len(run.shape)) if not run.holds(other)]
    lengths, place = tuple(run.shape[other] for other in kept), kept.index(axis)
    target = run.shape[axis], math.prod(lengths[place + 1 :])
    return [other for other in kept if other != axis], mode_table(lengths, run.rank, place), target


def mttkrp(source: Source, factors: Sequence[np.ndarray], run: Run, axis: int) -> np.ndarray:
    """The MTTKRP for `axis`, with `run` contracted first."""
    others, modes, target = _folding(run, axis)
    plan = schedule(run.job, parts_for(run.cycles), source.values.itemsize, target)
    out = (np.zeros if others else np.empty)((plan.slots, target[0], run.job.columns), run.dtype)
    stacked = stack([factors[other] for other in others], run.dtype)
    return _launch(source, factors, run, plan, (stacked, modes, run.rank), out)


def contract(source: Source, factors: Sequence[np.ndarray], run: Run, buffer: np.ndarray) -> np.ndarray:
    """The partial product of the tensor with the factors of `run`, flat, in `buffer` if it fits."""
    job = run.job
    plan = schedule(job, parts_for(run.cycles), source.values.itemsize, (job.rows, 1))
    size = plan.slots * job.rows * job.columns
    out = (buffer[:size] if size <= len(buffer) else np.empty(size, run.dtype)).reshape(plan.slots, job.rows, -1)
    nothing = stack([], run.dtype), mode_table((job.rows,), run.rank, 0), run.rank
    return _launch(source, factors, run, plan, nothing, out).ravel()


def fold(partial: np.ndarray, factors: Sequence[np.ndarray], run: Run, axis: int) -> np.ndarray:
    """The MTTKRP for `axis`, from the partial product of `run`."""
    others, modes, target = _folding(run, axis)
    job = Contraction(run.job.rows, 1, 1, run.job.columns, run.job.itemsize)
    plan = schedule(job, parts_for(run.fold_cycles), job.itemsize, target)
    out = np.zeros((plan.slots, target[0], job.columns), run.dtype)
    stacked = stack([factors[other] for other in others], run.dtype)
    parts = len(plan.tasks)
    _fold(parts, partial, plan.tasks, stacked, modes, run.rank, out, workspace(parts, job.columns, run.dtype))
    return _summed(out)
