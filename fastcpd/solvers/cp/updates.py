"""Block updates: solve one block problem under its mode's constraints."""

import math

from fastcpd import checks
from fastcpd.constraints import Fixed
from fastcpd.constraints.assignment import is_row_simplex
from fastcpd.kernels.update.terms import HELD
from fastcpd.solvers.coupled import coupled_solver
from fastcpd.solvers.cp.problem import ModeSolver, Problem
from fastcpd.solvers.poisson import Poisson
from fastcpd.solvers.state import BlockStep, State, seal


def _cycles(problem: Problem, mode: int) -> int:
    """As many cycles as cost a quarter of the MTTKRP that they make better use of."""
    affordable = math.prod(problem.shape) // (4 * problem.shape[mode] * problem.rank)
    return min(max(affordable, 3), 30)


def _column_cycles(problem: Problem, mode: int) -> int:
    """The same for a prox on one thread. On small data the time to match is Python's."""
    budget = math.prod(problem.shape) * max(problem.rank, 8) // 120 + 60_000
    return min(max(budget // (problem.shape[mode] * problem.rank * (problem.rank // 2 + 60)), 2), 30)


def _solver(problem: Problem, mode: int) -> ModeSolver:
    """The one table from a mode's constraints to its solver."""
    rows, cycles, counts = problem.shape[mode], _cycles(problem, mode), isinstance(problem, Poisson)
    terms, shared = problem.constraints.held(mode), not (counts or problem.incomplete)
    if counts:
        terms["l1"] = 0  # linear in nonnegative entries, so part of the block problem
    groups = [constraint for constraint, _ in problem.constraints.groups[mode] if not isinstance(constraint, Fixed)]
    entrywise = not any(form > HELD or ball for *_, form, _, ball in terms.tolist())
    if groups or not entrywise:
        solver = coupled_solver(problem.constraints, mode, terms, shared, _column_cycles(problem, mode))
        return ModeSolver(solver, entrywise and all(map(is_row_simplex, groups)))
    if shared:
        pivot_noise = 32 * problem.eps + 4 * problem.rank * math.ulp(1)  # from the MTTKRP, and from factorising
        return ModeSolver(problem.plan.shared_gram_solver(rows, terms, pivot_noise, cycles), True)
    damping = 1e-10 if counts else max(1e-10, 64 * problem.eps)
    return ModeSolver(problem.plan.row_gram_solver(rows, terms, damping, min(cycles, 6)), True)


def block_update(problem: Problem) -> BlockStep:
    """The step `(state, mode) -> state` that minimises over one factor, and never raises the objective.

    A free mode is solved exactly. Under bounds and L1 it goes as far towards that solution as it
    may, and then gets HALS: exact updates of one column at a time, repeated until they settle.
    Other constraints get such updates through their prox.

    Parameters
    ----------
    problem : Problem

    Returns
    -------
    BlockStep
    """
    checks.instance(problem, Problem, "problem")
    solvers = [_solver(problem, mode) for mode in problem.all_modes]
    penalised = problem.constraints.penalised_modes

    def update(state: State, mode: int) -> State:
        mode = checks.index(mode, len(solvers))
        new, loss = problem.minimise(state, mode, solvers[mode])
        state = problem.with_own_factor(state, mode, seal(new), loss)
        return state._replace(objective=loss + problem.penalty(state.factors)) if penalised else state

    return update
