"""Block updates: solve one block problem under its mode's constraints."""

import math

from fastcpd.kernels.least_squares import Solver
from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import BlockStep, State, seal

TUNE = dict(lo=3, hi=30, share=4)


def _hals_cycles(problem: LeastSquares, mode: int) -> int:
    """As many cycles as cost a fraction of the MTTKRP that they make better use of."""
    affordable = math.prod(problem.shape) // (TUNE["share"] * problem.shape[mode] * problem.rank)
    return min(max(affordable, TUNE["lo"]), TUNE["hi"])


def _solver(problem: LeastSquares, mode: int) -> Solver:
    rows, lower = problem.shape[mode], problem.lower[mode]
    if max(lower.tolist()) > -math.inf:
        return problem.plan.hals_solver(rows, lower, _hals_cycles(problem, mode))
    # Rounding in the MTTKRP and in the factorisation, against a pivot of the Gram matrix.
    return problem.plan.exact_solver(rows, problem.rank, 32 * problem.eps + 4 * problem.rank * math.ulp(1))


def block_update(problem: LeastSquares) -> BlockStep:
    """The step `(state, mode) -> state` that minimises over one factor, and never raises the objective.

    A free mode is solved exactly. A bounded mode gets HALS: exact updates of one column at a
    time, repeated until they settle.
    """
    solvers = [_solver(problem, mode) for mode in range(len(problem.shape))]

    def update(state: State, mode: int) -> State:
        gram, mttkrp, constant, current = problem.block(state, mode)
        new, value = solvers[mode](gram, mttkrp, current)
        return problem.with_factor(state, mode, seal(new), constant + value)

    return update
