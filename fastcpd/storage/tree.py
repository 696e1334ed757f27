"""The dimension tree: MTTKRPs of a dense tensor that share partial contractions (Phan, Tichavský and Cichocki 2013)."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from fastcpd.kernels.dense.costs import Run, all_runs, best_fused_run
from fastcpd.kernels.dense.mttkrp import Call, fused, multi_ttv
from fastcpd.kernels.dense.source import Source
from fastcpd.runtime.memory import aligned_empty

_CACHED_PARTIAL = 8 << 20  # bytes of a partial product that stay in the last-level cache
_CACHE_SPEED, _MEMORY_SPEED = 12, 4  # bytes a cycle


@functools.lru_cache(maxsize=256)
def _best_tree_run(
    lengths: tuple[int, ...], rank: int, dtype: np.dtype, upcoming: tuple[int, ...], budget: int
) -> Run | None:
    """The run whose partial product is cheapest for each update it serves, if any beats fusing."""
    direct = best_fused_run(lengths, rank, dtype, upcoming[0])
    best, lowest = None, direct.cycles + direct.ttv_cycles
    for run in all_runs(lengths, rank, dtype):
        served = next(count for count, axis in enumerate(upcoming) if run.holds(axis))
        if served > 1 and run.partial_bytes + run.panel_bytes <= budget:
            traffic = run.partial_bytes / (_MEMORY_SPEED if run.partial_bytes > _CACHED_PARTIAL else _CACHE_SPEED)
            cost = (run.cycles + traffic) / served + max(run.ttv_cycles, traffic)
            if cost < lowest:
                best, lowest = run, cost
    return best


class DimensionTree:
    """Contracting a run of modes once serves every update until one of those modes changes."""

    def __init__(
        self, source: Source, shape: tuple[int, ...], axes: tuple[int, ...], rank: int, dtype: np.dtype, budget: int
    ) -> None:
        """Mode n is axis `axes[n]` of `source`. A partial product may take `budget` bytes."""
        self._source, self._by_axis = source, operator.itemgetter(*map(axes.index, range(len(axes))))
        lengths = self._by_axis(shape)
        # For each mode: the pass that it makes if it must, and the folds by which that serves each mode.
        self._passes: list[tuple[Call, dict[int, Call]]] = []
        for mode, axis in enumerate(axes):
            if run := _best_tree_run(lengths, rank, dtype, (*axes[mode:], *axes[:mode]), budget):
                folds = {other: multi_ttv(run, kept) for other, kept in enumerate(axes) if not run.holds(kept)}
                self._passes.append((fused(source, run, None), folds))
            else:
                self._passes.append((fused(source, best_fused_run(lengths, rank, dtype, axis), axis), {}))
        self._buffer = aligned_empty(max((call.size for call, folds in self._passes if folds), default=0), dtype)
        self._folds: dict[int, Call] = {}
        self._partial, self._made_from = self._buffer, ()

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        by_axis, fold = self._by_axis(factors), self._folds.get(mode)
        if not (fold and all(map(operator.is_, self._made_from, by_axis[fold.run], strict=True))):
            (call, folds), self._folds = self._passes[mode], {}  # an interrupt may leave the buffer half written
            if not folds:
                return call.contract(self._source, by_axis)
            self._partial = call.contract(self._source, by_axis, self._buffer).ravel()
            self._made_from, self._folds, fold = by_axis[call.run], folds, folds[mode]
        return fold.finish(self._partial, by_axis)


class WithUnitMode:
    """MTTKRPs for a last mode of length 1, such as holds weights. In the tree it would cost passes of its own."""

    def __init__(self, rest: DimensionTree, rank: int) -> None:
        self._rest, self._rank = rest, rank
        self._mode, self._others, self._result = 0, [np.empty(0)], np.empty(0)  # of the last product

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        *rest, row = factors
        along = mode if mode < len(rest) else self._mode
        others = rest[:along] + rest[along + 1 :]
        if along != self._mode or not all(map(operator.is_, others, self._others, strict=False)):
            self._mode, self._others, self._result = along, others, self._rest.mttkrp(rest, along)[:, : self._rank]
        return self._result * row if mode == along else np.einsum("ir,ir->r", self._result, rest[along])[None]
