"""The plan for a dense tensor."""

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcpd.checks import is_mapped
from fastcpd.kernels import mttkrp as mttkrp_kernels
from fastcpd.kernels.runs import Run, all_runs, best_fused_run
from fastcpd.runtime.memory import aligned_empty
from fastcpd.tensors.plan import Plan

if TYPE_CHECKING:
    from fastcpd.tensors.dense import Dense

_MIB = 1 << 20


class _Partial(NamedTuple):
    run: Run
    factors: Sequence[np.ndarray]  # those that made it
    values: np.ndarray


@functools.lru_cache(maxsize=256)
def _best_tree_run(
    lengths: tuple[int, ...], rank: int, dtype: np.dtype, upcoming: tuple[int, ...], budget: int
) -> Run | None:
    """The run whose partial product is cheapest for each update it serves, if any beats fusing."""
    fused = best_fused_run(lengths, rank, dtype, upcoming[0])
    best, lowest = None, fused.cycles + fused.fold_cycles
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
        order, budget = len(tensor.shape), max(16 * _MIB, tensor.array.nbytes // 6)
        self._tensor, budget = tensor, min(budget, 256 * _MIB) if is_mapped(tensor.array) else budget
        self._axes = axes = [tensor.modes.index(mode) for mode in range(order)]
        self._runs = [
            _best_tree_run(tensor.axis_lengths, rank, tensor.dtype, (*axes[mode:], *axes[:mode]), budget)
            for mode in range(order)
        ]
        size = max((run.job.rows * run.job.columns for run in self._runs if run), default=0)
        self._buffer = aligned_empty(size, tensor.dtype)
        self._partial: _Partial | None = None

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        axis, by_axis, partial = self._axes[mode], self._tensor.by_axis(factors), self._partial
        if not (
            partial
            and not partial.run.holds(axis)
            and all(map(operator.is_, partial.factors, by_axis[partial.run.start :]))
        ):
            run, self._partial = self._runs[mode], None  # an interrupt may leave the buffer half written
            if run is None:
                return self._tensor.mttkrp(factors, mode)
            values = mttkrp_kernels.contract(self._tensor.source, by_axis, run, self._buffer)
            partial = self._partial = _Partial(run, by_axis[run.start : run.stop], values)
        return mttkrp_kernels.fold_partial(partial.values, by_axis, partial.run, axis)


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
