"""What one fit needs of its tensor, with the work that its sweeps share."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels import least_squares
from fastcpd.kernels import mttkrp as mttkrp_kernels
from fastcpd.kernels.gram import Grams
from fastcpd.kernels.runs import Run, all_runs, best_fused_run
from fastcpd.runtime.memory import aligned_empty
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


class DensePlan:
    """A dimension tree over a dense tensor, and the algebra on its factors.

    Contracting a run of modes once serves every update until one of those modes changes. What
    is kept is keyed by the identity of the read-only factors that made it, so it is never stale.
    One thread at a time may use a plan.
    """

    solver = staticmethod(least_squares.solver)

    def __init__(self, tensor: Dense, lower: np.ndarray) -> None:
        (order, rank), budget = lower.shape, max(16 * _MIB, tensor.array.nbytes // 6)
        self._tensor = tensor
        self._axes = axes = [tensor.modes.index(mode) for mode in range(order)]
        self._runs = [
            _best_tree_run(tensor.axis_lengths, rank, tensor.dtype, (*axes[mode:], *axes[:mode]), budget)
            for mode in range(order)
        ]
        size = max((run.job.rows * run.job.columns for run in self._runs if run), default=0)
        self._buffer = aligned_empty(size, tensor.dtype)
        self._partial: _Partial | None = None
        self._grams = [Grams(rows, bounds, tensor.dtype) for rows, bounds in zip(tensor.shape, lower, strict=True)]
        self._known_grams: list[Any] = [(None, None)] * order

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The MTTKRP, with junk columns that pad its rows to whole vectors."""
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
        return mttkrp_kernels.fold(partial.values, by_axis, partial.run, axis)

    def gram(self, factors: Sequence[np.ndarray], skip: int | None = None) -> np.ndarray:
        """The elementwise product of the Gram matrices of all factors but number `skip`."""
        product: Any = None
        for mode, factor in enumerate(factors):
            if mode != skip:
                owner, gram = self._known_grams[mode]
                if owner is not factor:
                    gram = self._grams[mode].of(factor)
                    self._known_grams[mode] = factor, gram
                product = gram if product is None else product * gram
        return product if len(factors) > 2 else product.copy()

    def overshoot(self, mode: int, new: np.ndarray, old: np.ndarray, beta: float) -> np.ndarray:
        """new + beta (new - old), held within the mode's bounds."""
        self._known_grams[mode] = self._grams[mode].overshoot(new, old, beta)
        return self._known_grams[mode][0]
