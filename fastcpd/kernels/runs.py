"""Which run of adjacent axes an MTTKRP should contract first."""

import functools
import itertools
import math

import numpy as np

from fastcpd.kernels.schedule import KIB, Contraction
from fastcpd.runtime.target import padded

_SMALL_PANEL = 512 * KIB


class Run:
    """The axes from `start` to `stop` of a C-ordered tensor, and what contracting them costs."""

    def __init__(self, shape: tuple[int, ...], start: int, stop: int, rank: int, dtype: np.dtype) -> None:
        self.shape, self.start, self.stop, self.rank, self.dtype = shape, start, stop, rank, dtype
        outer, depth, inner = math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
        self.job = job = Contraction(outer, depth, inner, padded(rank, dtype), dtype.itemsize)
        self.partial_bytes = job.rows * job.columns * job.itemsize
        # One factor's panel is a copy of it; several need their Khatri-Rao rows, and then the panel.
        self.panel_bytes = 0 if stop - start == 1 else 2 * depth * job.columns * job.itemsize
        self.cycles = job.cycles() + 3 * depth * job.columns + (20_000 + self.panel_bytes if self.panel_bytes else 0)
        fibres = job.rows / shape[-1 if stop < len(shape) else start - 1]
        self.fold_cycles = 2 * job.rows * job.vectors + fibres * (30 + 2 * job.vectors * len(shape))

    def holds(self, axis: int) -> bool:
        return self.start <= axis < self.stop


@functools.lru_cache(maxsize=64)
def all_runs(shape: tuple[int, ...], rank: int, dtype: np.dtype) -> list[Run]:
    """Every run that leaves at least one axis."""
    edges = itertools.combinations(range(len(shape) + 1), 2)
    return [Run(shape, start, stop, rank, dtype) for start, stop in edges if stop - start < len(shape)]


@functools.lru_cache(maxsize=256)
def best_fused_run(shape: tuple[int, ...], rank: int, dtype: np.dtype, axis: int) -> Run:
    """The cheapest run for a fused MTTKRP, of those whose panel stays in cache."""
    runs = (run for run in all_runs(shape, rank, dtype) if not run.holds(axis) and run.panel_bytes <= 2 * _SMALL_PANEL)
    return min(runs, key=lambda run: run.cycles + run.fold_cycles)
