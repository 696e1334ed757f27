"""The dense MTTKRP, in two steps. Results have their rows padded to whole vectors.

First a run of adjacent modes is contracted with their Khatri-Rao product, which leaves a partial product P. Then a
multi-TTV contracts column r of P with column r of each other factor. A `fused` call does both, block by block, or with
no axis only the first. A sweep can then use one P for several modes, each with a `multi_ttv` call.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels.dense.contraction import contract_block, panel_for, rows_in_block
from fastcpd.kernels.dense.costs import Contraction, Run
from fastcpd.kernels.dense.schedule import Schedule, schedule
from fastcpd.kernels.dense.slots import add_slots
from fastcpd.kernels.dense.source import Source
from fastcpd.kernels.factors import fibre_weights, khatri_rao_or_factor, mode_table, stack
from fastcpd.runtime.jit import Kernel, compact
from fastcpd.runtime.memory import scratch_of, workspace_shape
from fastcpd.runtime.simd import lanes_of, load, load_row, splat, store
from fastcpd.runtime.threads import parts_for

Factors = Sequence[np.ndarray]
_TTV_VECTORS, _TTV_ROWS = 64, 16  # of P at a time: few enough to stay in L1, and enough rows to repay the loops


@compact
def _multi_ttv_rows(factors: Any, block: Any, weights: Any, out: np.ndarray, out_at: int) -> None:
    """Add a `block` of P's rows, each times its factor rows, to their rows of `out[out_at:]`.

    `weights` is scratch space for the products of factor rows. The loops are so short that a `range` would show.
    """
    (stacked, modes, rank), (partial, at, row, stop, columns), (scratch, weights_at) = factors, block, weights
    step, length, start = lanes_of(out), modes[-1, 0], modes[-1, 1]
    fibre, first = divmod(row, length)
    most = max(_TTV_ROWS, _TTV_VECTORS * step // columns)
    while row < stop:
        target = out_at + columns * fibre_weights(stacked, modes, rank, fibre, scratch, weights_at)
        while row < stop and first < length:
            run, c = min(min(stop - row, length - first), most), 0
            while c < columns:
                weight, read, end = load(scratch, weights_at + c), at + c, at + run * columns
                if start < 0:  # the fibre runs down the output
                    place = target + first * columns + c
                    while read < end:
                        store(out, place, load(out, place) + weight * load(partial, read))
                        read, place = read + columns, place + columns
                else:
                    even = odd = splat(out, 0)  # in turns, so that no sum waits for the one before
                    place = start + first * rank + c
                    while read < end:
                        even, odd = odd, even + load(partial, read) * load_row(stacked, place)
                        read, place = read + columns, place + rank
                    store(out, target + c, load(out, target + c) + weight * (even + odd))
                c += step
            row, first, at = row + run, first + run, at + run * columns
        fibre, first = fibre + 1, 0


@compact
def _clear(task: Any, columns: int, out: np.ndarray, out_at: int) -> None:
    """Zero the task's rows of its slot. Its own thread does, since the sums would fetch them from another's cache."""
    for at in range(out_at + task.first_out * columns, out_at + task.stop_out * columns, lanes_of(out)):
        store(out, at, splat(out, 0))


@Kernel
def fused_kernel(
    part: int, _: int, tasks: np.ndarray, modes: np.ndarray, rank: int, columns: int, slot_size: int,
    lines: np.ndarray, narrow: Any, values: np.ndarray, axes: Any, scale: float, panel: np.ndarray, down: int,
    across: int, stacked: np.ndarray, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """Both steps, summed into a slot of `slot_size` elements in `out`; or P itself, if `modes` has one row.

    `tasks`, `lines` and `narrow` come from the `Schedule`, `values` to `scale` from the `Source`, and `panel` to
    `across` from `panel_for`. `stacked` and `modes` hold the factors outside the run. `columns` is the padded `rank`.
    """
    task, scratch = tasks[part], scratch_of(space, part)
    out_at, finishes = task.slot * slot_size, len(modes) > 1
    tensor, weights = (values, scale, lines), (panel, down, across)
    if finishes:
        _clear(task, columns, out, out_at)
    for segment in range(task.segments):
        row = task.first_row + segment * task.segment_stride
        stop = row + task.rows
        while row < stop:
            rows = rows_in_block(task, row, stop)
            place = (scratch, 0, columns) if finishes else (out, out_at + row * columns, columns)
            contract_block(tensor, axes, task, weights, narrow, (row, rows, 0, columns), place, scratch)
            if finishes:
                block = scratch, 0, row, row + rows, columns
                _multi_ttv_rows((stacked, modes, rank), block, (scratch, task.stage_at), out, out_at)
            row += rows


@Kernel
def _multi_ttv(
    part: int, _: int, tasks: np.ndarray, modes: np.ndarray, rank: int, columns: int, slot_size: int,
    partial: np.ndarray, stacked: np.ndarray, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """The second step alone, on the flat `partial` product P. The other arguments are those of `fused_kernel`."""
    task, scratch = tasks[part], scratch_of(space, part)
    _clear(task, columns, out, task.slot * slot_size)
    for segment in range(task.segments):
        row = task.first_row + segment * task.segment_stride
        block = partial, row * columns, row, row + task.rows, columns
        _multi_ttv_rows((stacked, modes, rank), block, (scratch, 0), out, task.slot * slot_size)


class Call(NamedTuple):
    """A kernel call, prepared as far as shapes alone allow."""

    kernel: Callable[..., None]
    run: slice
    others: list[int]  # the axes of the multi-TTV
    shape: tuple[int, int]  # of the result
    size: int  # of all its slots
    space: tuple[int, int]
    plan: Schedule

    def contract(self, source: Source, factors: Factors, buffer: np.ndarray | None = None) -> np.ndarray:
        """Run a `fused` call. P may go to a `buffer` of at least `size`."""
        kernel, run, others, shape, size, space, plan = self
        panel, down, across = panel_for(plan, khatri_rao_or_factor(factors[run]))
        if others:
            stacked, out = stack([factors[other] for other in others]), np.empty(size, panel.dtype)
        else:
            stacked, out = panel, np.empty(size, panel.dtype) if buffer is None else buffer[:size]
        tensor = source.staged() if plan.staged else source
        kernel(*tensor, panel, down, across, stacked, out, np.empty(space, panel.dtype))
        return _summed(out, shape)

    def finish(self, partial: np.ndarray, factors: Factors) -> np.ndarray:
        """Run a `multi_ttv` call on a flat partial product."""
        out, stacked = np.empty(self.size, partial.dtype), stack([factors[other] for other in self.others])
        self.kernel(partial, stacked, out, np.empty(self.space, partial.dtype))
        return _summed(out, self.shape)


def _summed(slots: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    size = shape[0] * shape[1]
    return (slots if len(slots) == size else add_slots(slots, np.empty(size, slots.dtype))).reshape(shape)


def _kept_axes(job: Contraction, run: Run, axis: int | None) -> tuple[tuple[int, ...], int]:
    """The lengths that the job's rows run through, and which of them is the output's. With no `axis`, all are one."""
    if axis is None:
        return (job.rows,), 0
    return run.shape[: run.start] + run.shape[run.stop :], axis if axis < run.start else axis - run.stop + run.start


def ttv_schedule(job: Contraction, parts: int, itemsize: int, run: Run, axis: int | None) -> Schedule:
    """The schedule of a job whose rows are summed into the slices of `axis` or, with no axis, kept."""
    lengths, place = _kept_axes(job, run, axis)
    return schedule(job, parts, itemsize, (lengths[place], math.prod(lengths[place + 1 :])))


def _call(kernel: Kernel, plan: Schedule, run: Run, axis: int | None, *more: Any) -> Call:
    (lengths, place), parts, columns = _kept_axes(run.job, run, axis), len(plan.tasks), run.job.columns
    others = [] if axis is None else [other for other in range(len(run.shape)) if other != axis]
    shape, modes = (lengths[place], columns), mode_table(lengths, run.rank, place)
    return Call(
        kernel.bind(parts, plan.tasks, modes, run.rank, columns, math.prod(shape), *more),
        slice(run.start, run.stop),
        [other for other in others if not run.holds(other)],
        shape,
        plan.slots * math.prod(shape),
        workspace_shape(parts, plan.scratch),
        plan,
    )


@functools.lru_cache(maxsize=256)
def _fused(run: Run, axis: int | None, parts: int, itemsize: int) -> Call:
    plan = ttv_schedule(run.job, parts, itemsize, run, axis)
    return _call(fused_kernel, plan, run, axis, plan.lines, plan.narrow)


@functools.lru_cache(maxsize=256)
def _multi_ttv_call(run: Run, axis: int, parts: int) -> Call:
    job = run.job._replace(outer=run.job.rows, depth=1, inner=1)
    return _call(_multi_ttv, ttv_schedule(job, parts, job.itemsize, run, axis), run, axis)


def fused(source: Source, run: Run, axis: int | None) -> Call:
    """For the MTTKRP of `axis`, with `run` contracted first; or, with no axis, for that partial product."""
    return _fused(run, axis, parts_for(run.cycles), source.values.itemsize)


def multi_ttv(run: Run, axis: int) -> Call:
    """For the MTTKRP of `axis`, from a partial product that keeps at least two axes."""
    return _multi_ttv_call(run, axis, parts_for(run.ttv_cycles))
