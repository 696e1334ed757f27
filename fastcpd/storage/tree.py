"""The plan for a dense tensor."""

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastcpd.checks import is_mapped
from fastcpd.kernels.dense.mttkrp import Call, folding, fused
from fastcpd.kernels.dense.runs import Run, all_runs, best_fused_run
from fastcpd.runtime.memory import aligned_empty
from fastcpd.storage.plan import Plan

if TYPE_CHECKING:
    from fastcpd.storage.dense import Dense

_MIB = 1 << 20


@functools.lru_cache(maxsize=256)
def _best_tree_run(
    lengths: tuple[int, ...], rank: int, dtype: np.dtype, upcoming: tuple[int, ...], budget: int
) -> Run | None:
    """The run whose partial product is cheapest for each update it serves, if any beats fusing."""
    direct = best_fused_run(lengths, rank, dtype, upcoming[0])
    best, lowest = None, direct.cycles + direct.fold_cycles
    for run in all_runs(lengths, rank, dtype):
        served = next(count for count, axis in enumerate(upcoming) if run.holds(axis))
        if served > 1 and run.partial_bytes + run.panel_bytes <= budget:
            traffic = run.partial_bytes / (4 if run.partial_bytes > 8 * _MIB else 12)
            cost = (run.cycles + traffic) / served + max(run.fold_cycles, traffic)
            if cost < lowest:
                best, lowest = run, cost
    return best


class DimensionTree(Plan):
    """Contracting a run of modes once serves every update until one of those modes changes."""

    def __init__(self, tensor: "Dense", rank: int) -> None:
        super().__init__(tensor.shape, tensor.dtype, rank)
        budget = max(16 * _MIB, tensor.array.nbytes // 6)
        budget = min(budget, 256 * _MIB) if is_mapped(tensor.array) else budget
        lengths, axes = tensor.axis_lengths, tensor.axes
        self._source, self._by_axis = tensor.source, tensor.by_axis
        # For each mode: the pass that it makes if it must, and the folds by which that serves each mode.
        self._passes: list[tuple[Call, dict[int, Call]]] = []
        for mode, axis in enumerate(axes):
            if run := _best_tree_run(lengths, rank, tensor.dtype, (*axes[mode:], *axes[:mode]), budget):
                folds = {other: folding(run, kept) for other, kept in enumerate(axes) if not run.holds(kept)}
                self._passes.append((fused(tensor.source, run, None), folds))
            else:
                self._passes.append((fused(tensor.source, best_fused_run(lengths, rank, tensor.dtype, axis), axis), {}))
        self._buffer = aligned_empty(max((call.size for call, folds in self._passes if folds), default=0), tensor.dtype)
        self._folds: dict[int, Call] = {}
        self._partial, self._made_from = self._buffer, ()

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        by_axis, fold = self._by_axis(factors), self._folds.get(mode)
        if not (fold and all(map(operator.is_, self._made_from, by_axis[fold.run]))):
            (call, folds), self._folds = self._passes[mode], {}  # an interrupt may leave the buffer half written
            if not folds:
                return call.contract(self._source, by_axis)
            self._partial = call.contract(self._source, by_axis, self._buffer).ravel()
            self._made_from, self._folds, fold = by_axis[call.run], folds, folds[mode]
        return fold.fold(self._partial, by_axis)


class WithUnitMode(Plan):
    """For a last mode of length 1, such as holds weights. In the tree it would cost passes of its own."""

    def __init__(self, rest: Plan, tensor: "Dense") -> None:
        super().__init__(tensor.shape, tensor.dtype, rest.rank)
        self._rest = rest
        self._mode, self._others, self._result = 0, [np.empty(0)], np.empty(0)  # of the last product

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        *rest, row = factors
        along = mode if mode < len(rest) else self._mode
        others = rest[:along] + rest[along + 1 :]
        if along != self._mode or not all(map(operator.is_, others, self._others)):
            self._mode, self._others, self._result = along, others, self._rest.mttkrp(rest, along)[:, : self.rank]
        return self._result * row if mode == along else np.einsum("ir,ir->r", self._result, rest[along])[None]
