"""Which run of adjacent axes an MTTKRP should contract first."""

import functools
import itertools
from typing import Any

import numpy as np

from fastcpd.kernels.dense.costs import Contraction, cycles, vectors
from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import KIB, VECTOR_BYTES, lanes, padded

_SMALL_PANEL = 512 * KIB


@jitable
def run_costs(shape: Any, start: int, stop: int, rank: int, dtype: np.dtype) -> tuple[Contraction, int, float, float]:
    """The contraction of the axes from `start` to `stop`, its panel's bytes, its cycles, and those of folding it."""
    outer = depth = inner = 1
    for axis, length in enumerate(shape):
        outer *= length if axis < start else 1
        depth *= length if start <= axis < stop else 1
        inner *= length if stop <= axis else 1
    columns, itemsize = padded(rank, dtype), VECTOR_BYTES // lanes(dtype)
    job = Contraction(outer, depth, inner, rank, columns, itemsize)
    # One factor's panel is a copy of it; several need their Khatri-Rao rows, and then the panel.
    panel_bytes = 0 if stop - start == 1 else 2 * depth * columns * itemsize
    contracting = cycles(job) + 3 * depth * columns + (20_000 + panel_bytes if panel_bytes else 0)
    rows, width = outer * inner, vectors(job)
    fibres = rows / shape[-1 if stop < len(shape) else start - 1]
    return job, panel_bytes, contracting, 3 * rows * width + fibres * (15 + 2 * width) * len(shape)


@jitable
def cheapest_to_fuse(shape: Any, rank: int, dtype: np.dtype, axis: int) -> tuple[int, int]:
    """The start and stop of the cheapest run for a fused MTTKRP, of those whose panel stays in cache."""
    best, lowest = (0, 0), np.inf
    for start in range(len(shape)):
        for stop in range(start + 1, (axis if start <= axis else len(shape)) + 1):
            _, panel_bytes, contracting, folding = run_costs(shape, start, stop, rank, dtype)
            if panel_bytes <= 2 * _SMALL_PANEL and contracting + folding < lowest:
                best, lowest = (start, stop), contracting + folding
    return best


class Run:
    """The axes from `start` to `stop` of a C-ordered tensor, and what contracting them costs."""

    def __init__(self, shape: tuple[int, ...], start: int, stop: int, rank: int, dtype: np.dtype) -> None:
        self.shape, self.start, self.stop, self.rank, self.dtype = shape, start, stop, rank, dtype
        costs = run_costs(shape, start, stop, rank, dtype)
        self.job, self.panel_bytes, self.cycles, self.fold_cycles = costs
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
