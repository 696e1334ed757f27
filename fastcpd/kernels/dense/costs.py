"""A cost model of dense contractions, in processor cycles. Only comparisons rest on it.

It decides which way vectors run, and which *run* of adjacent axes an MTTKRP contracts first.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels.dense.panel import row_group
from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import KIB, VECTOR_BYTES, lanes, padded

_CACHED = 16 * KIB * KIB  # the bytes of a tensor that stays in L3
_MEMORY_RATE, _CACHE_RATE = 6, 16  # bytes that one core reads in a cycle, from memory and from L3
_ALIASING = 16 * KIB  # rows a multiple of this apart share cache sets
_WAYS = 8  # the lines that such a set holds
_NARROW_GAIN, _NARROW_SHARE = 50_000, 0.9  # that kernel must clearly gain, or a small fit would wait for it to compile
_LARGEST_PANEL = KIB * KIB  # with the Khatri-Rao rows that it is made from; a larger one would not stay in cache
_PANEL_CYCLES = 20_000  # of the calls that form a Khatri-Rao panel
# The rest are measured.
_BROADCAST_CYCLES = 0.95  # for each element; a tile one vector wide is bound by its broadcasts
_ALIASED, _FAR, _STRIDED = 1.5, 1.2, 1.1  # slowdowns for a depth axis that is not contiguous, by its stride
_FAR_STRIDE = 8 * KIB
_STREAK_CYCLES = 100  # to start on each stretch of evenly spaced rows
_FIBRE_CYCLES = 15  # for each mode, to start a fibre of a multi-TTV


class Contraction(NamedTuple):
    """A tensor of shape (outer, depth, inner) times a depth x rank panel."""

    outer: int
    depth: int
    inner: int
    rank: int
    columns: int  # the rank, padded to whole vectors
    itemsize: int

    @property
    def rows(self) -> int:
        return self.outer * self.inner


@jitable
def vectors(job: Contraction) -> int:
    """The width of the panel, in vectors."""
    return job.columns * job.itemsize // VECTOR_BYTES


@jitable
def is_aliased(job: Contraction) -> bool:
    """Whether the runs of a block all fall in the same few cache sets."""
    return job.inner * job.itemsize % _ALIASING == 0 and job.depth > _WAYS


@jitable
def _cycles(job: Contraction, narrow: bool) -> float:
    """rows × (depth × the cycles of an element + those of a row). The linear terms are fitted to timings."""
    rows, width, lanes = job.outer * job.inner, vectors(job), VECTOR_BYTES // job.itemsize
    streak = rows if job.inner == 1 else job.inner
    group = row_group(min(width, 5)) if not narrow else row_group(min(job.rank, 5)) if job.inner == 1 else lanes
    fill = streak / (streak + -streak % group)
    if not narrow:
        per_element, per_row = max(width / 2, _BROADCAST_CYCLES), 2 * width + 3
    elif job.inner == 1:
        per_element, per_row = 0.1 + 0.56 * job.rank / lanes, 3 + job.rank * (9 if job.depth % lanes else 5)
    else:
        per_element, per_row = 0.1 + 0.5 * max(job.rank, 3 if streak > 2 * lanes else 8) / lanes, 6 + 2 * job.rank
    rate = _MEMORY_RATE if rows * job.depth * job.itemsize > _CACHED else _CACHE_RATE
    per_element = max(per_element / fill, job.itemsize / rate)
    if job.inner > 1:
        per_element *= _ALIASED if is_aliased(job) else _FAR if job.inner * job.itemsize > _FAR_STRIDE else _STRIDED
    return rows * (job.depth * per_element + per_row / fill + _STREAK_CYCLES / streak)


@jitable
def is_narrow(job: Contraction) -> bool:
    """Whether vectors had better run along the tensor's memory than along the rank."""
    # Shorter rows would let the tile read past the end of the tensor.
    fits = job.inner == 1 or job.inner * job.itemsize >= VECTOR_BYTES
    return fits and vectors(job) <= 3 and _cycles(job, True) + _NARROW_GAIN < _NARROW_SHARE * _cycles(job, False)


@jitable
def cycles(job: Contraction) -> float:
    """Roughly what the contraction costs one core."""
    return _cycles(job, is_narrow(job))


@jitable
def run_costs(shape: Any, start: int, stop: int, rank: int, dtype: np.dtype) -> tuple[Contraction, int, float, float]:
    """The contraction of the axes from `start` to `stop`, its panel's bytes, its cycles, and its multi-TTV's."""
    outer = depth = inner = 1
    for axis, length in enumerate(shape):
        outer *= length if axis < start else 1
        depth *= length if start <= axis < stop else 1
        inner *= length if stop <= axis else 1
    columns, itemsize = padded(rank, dtype), VECTOR_BYTES // lanes(dtype)
    job = Contraction(outer, depth, inner, rank, columns, itemsize)
    # One factor's panel is a copy of it; several need their Khatri-Rao rows, and then the panel.
    panel_bytes = 0 if stop - start == 1 else 2 * depth * columns * itemsize
    contracting = cycles(job) + 3 * depth * columns + (_PANEL_CYCLES + panel_bytes if panel_bytes else 0)
    rows, width = outer * inner, vectors(job)
    fibres = rows / shape[-1 if stop < len(shape) else start - 1]
    return job, panel_bytes, contracting, 3 * rows * width + fibres * (_FIBRE_CYCLES + 2 * width) * len(shape)


@jitable
def cheapest_to_fuse(shape: Any, rank: int, dtype: np.dtype, axis: int) -> tuple[int, int]:
    """The start and stop of the cheapest run for a fused MTTKRP, of those whose panel stays in cache."""
    best, lowest = (0, 0), np.inf
    for start in range(len(shape)):
        for stop in range(start + 1, (axis if start <= axis else len(shape)) + 1):
            _, panel_bytes, contracting, finishing = run_costs(shape, start, stop, rank, dtype)
            if panel_bytes <= _LARGEST_PANEL and contracting + finishing < lowest:
                best, lowest = (start, stop), contracting + finishing
    return best


class Run:
    """The axes from `start` to `stop` of a C-ordered tensor, and what contracting them costs."""

    def __init__(self, shape: tuple[int, ...], start: int, stop: int, rank: int, dtype: np.dtype) -> None:
        self.shape, self.start, self.stop, self.rank, self.dtype = shape, start, stop, rank, dtype
        self.job, self.panel_bytes, self.cycles, self.ttv_cycles = run_costs(shape, start, stop, rank, dtype)
        self.partial_bytes = self.job.rows * self.job.columns * dtype.itemsize

    def holds(self, axis: int) -> bool:
        return self.start <= axis < self.stop


@functools.lru_cache(maxsize=64)
def all_runs(shape: tuple[int, ...], rank: int, dtype: np.dtype) -> list[Run]:
    """Every run that leaves at least one axis."""
    edges = itertools.combinations(range(len(shape) + 1), 2)
    return [Run(shape, start, stop, rank, dtype) for start, stop in edges if stop - start < len(shape)]


@functools.lru_cache(maxsize=256)
def best_fused_run(shape: tuple[int, ...], rank: int, dtype: np.dtype, axis: int) -> Run:
    """The run that `cheapest_to_fuse` picks."""
    return Run(shape, *cheapest_to_fuse(shape, rank, dtype, axis), rank, dtype)
