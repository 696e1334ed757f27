"""Block updates: solve one block problem under its mode's constraints."""

import math

import numpy as np

from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import BlockStep, State, seal

TUNE = dict(lo=3, hi=30, share=4)


def _hals_cycles(problem: LeastSquares, mode: int) -> int:
    """As many cycles as cost a fraction of the MTTKRP that they make better use of."""
    affordable = math.prod(problem.shape) // (TUNE["share"] * problem.shape[mode] * problem.rank)
    return min(max(affordable, TUNE["lo"]), TUNE["hi"])


def block_update(problem: LeastSquares) -> BlockStep:
    """The step `(state, mode) -> state` that minimises over one factor, and never raises the objective.

    A free mode is solved exactly. A bounded mode gets HALS: exact updates of one column at a
    time, repeated until they settle.
    """
    bounded = np.isfinite(problem.lower).any(axis=1).tolist()
    cycles = [_hals_cycles(problem, mode) for mode in range(len(problem.shape))]
    pivot_noise = 32 * problem.eps + 4 * problem.rank * math.ulp(1)

    def update(state: State, mode: int) -> State:
        gram, mttkrp, constant = problem.block(state, mode)
        if bounded[mode]:
            new, value = problem.plan.hals(gram, mttkrp, state.factors[mode], problem.lower[mode], cycles[mode])
        else:
            new, value = problem.plan.solve(gram, mttkrp, state.factors[mode], pivot_noise)
        return state.with_factor(mode, seal(new), constant + value)

    return update
