"""Block updates: solve one block problem under its mode's constraints."""

import math

from fastcpd.kernels.least_squares import Solver
from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import BlockStep, State, seal


def _hals_cycles(problem: LeastSquares, mode: int) -> int:
    """As many cycles as cost a quarter of the MTTKRP that they make better use of."""
    affordable = math.prod(problem.shape) // (4 * problem.shape[mode] * problem.rank)
    return min(max(affordable, 3), 30)


def _solver(problem: LeastSquares, mode: int) -> Solver:
    lower = problem.lower[mode]
    cycles = _hals_cycles(problem, mode) if max(lower.tolist()) > -math.inf else 0
    pivot_noise = 32 * problem.eps + 4 * problem.rank * math.ulp(1)  # from the MTTKRP, and from factorising
    return problem.plan.solver(problem.shape[mode], lower, pivot_noise, cycles)


def block_update(problem: LeastSquares) -> BlockStep:
    """The step `(state, mode) -> state` that minimises over one factor, and never raises the objective.

    A free mode is solved exactly. A bounded mode goes as far towards that solution as it may,
    and then gets HALS: exact updates of one column at a time, repeated until they settle.
    """
    solvers = [_solver(problem, mode) for mode in range(len(problem.shape))]

    def update(state: State, mode: int) -> State:
        gram, mttkrp, constant, current = problem.block(state, mode)
        new, value = solvers[mode](gram, mttkrp, current)
        return problem.with_factor(state, mode, seal(new), constant + value)

    return update
