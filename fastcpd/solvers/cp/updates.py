"""Block updates: solve the problem of one factor under its constraints."""

import math

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import column_squares
from fastcpd.constraints.solvers import BlockSolver, column_solver, entrywise_solver
from fastcpd.kernels.update.complex_factors import modulus_solver
from fastcpd.kernels.update.terms import HELD
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import BlockStep, Factors, State, seal

# Cycles over the columns make better use of one MTTKRP, so they may take a share of its cost (Gillis and Glineur 2012).
_MTTKRP_SHARE = 4  # HALS may take a quarter
_LEAST_CYCLES, _MOST_CYCLES = 3, 30
_ROW_GRAM_CYCLES = 6  # rows with a factorisation of their own find their active bounds in a few
# A prox runs on one thread and without vectors. These were measured in its operations on one entry.
_PROX_COST, _VECTOR_RANK, _MTTKRP_SPEED, _PYTHON_COST = 60, 8, 120, 60_000


def _hals_cycles(problem: Problem, mode: int) -> int:
    affordable = math.prod(problem.shape) // (_MTTKRP_SHARE * problem.shape[mode] * problem.rank)
    return min(max(affordable, _LEAST_CYCLES), _MOST_CYCLES)


def _prox_cycles(problem: Problem, mode: int) -> int:
    budget = math.prod(problem.shape) * max(problem.rank, _VECTOR_RANK) // _MTTKRP_SPEED + _PYTHON_COST
    return min(max(budget // (problem.shape[mode] * problem.rank * (problem.rank // 2 + _PROX_COST)), 2), _MOST_CYCLES)


def _solver(problem: Problem, mode: int) -> BlockSolver:
    """The solver that a mode's constraints call for."""
    constraints, data_fit, rows = problem.constraints, problem.workspace.data_fit, problem.shape[mode]
    terms = data_fit.solver_terms(constraints.compiled_terms(mode))
    groups = [constraint for constraint, _ in constraints.groups[mode] if constraint.moves]
    separable = not any(form > HELD or ball for *_, form, _, ball in terms.tolist())
    shared, noise = data_fit.shared_gram, data_fit.pivot_noise
    if separable and not groups:
        cycles = _hals_cycles(problem, mode) if shared else min(_hals_cycles(problem, mode), _ROW_GRAM_CYCLES)
        solve = entrywise_solver(rows, terms, problem.dtype, shared, noise, cycles)
    elif problem.dtype.kind == "c":
        columns = [column_solver(constraints, mode, terms[r : r + 1], shared, 1) for r in range(problem.rank)]
        solve = modulus_solver(columns, shared, _LEAST_CYCLES)
    else:
        solve = column_solver(constraints, mode, terms, shared, _prox_cycles(problem, mode))
    row_wise = separable and all(constraint.row_wise for constraint in groups)
    return BlockSolver(solve, row_wise, constraints.terms[mode], lambda a: float(constraints.penalties(mode, a).sum()))


def block_solvers(problem: Problem) -> list[BlockSolver]:
    """One for each mode."""
    with problem.tensor.threading(problem.rank):
        return [_solver(problem, mode) for mode in range(len(problem.shape))]


def _drop_rounding(problem: Problem, factors: Factors, mode: int, new: np.ndarray) -> None:
    """Zero the columns of `new` whose components have shrunk to rounding, where zero is feasible.

    Their squares would underflow in float32 Gram matrices, and the next update would make up for them with infinity.
    """
    sizes = column_squares(new) * problem.workspace.grams.product(factors, mode).diagonal().real
    new[:, (sizes < problem.eps**4 * problem.squared_norm) & problem.constraints.conic[mode]] = 0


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
    solvers, workspace, penalised = block_solvers(problem), problem.workspace, problem.constraints.penalised_modes
    single = problem.dtype != checks.doubled(problem.dtype)
    may_underflow = single and problem.loss.least_squares and not problem.tensor.complete

    def update(state: State, mode: int) -> State:
        mode = checks.index(mode, len(solvers))
        new, loss = workspace.data_fit.update(workspace.factors(state), mode, solvers[mode])
        if may_underflow:
            _drop_rounding(problem, workspace.factors(state), mode, new)
        state = workspace.with_factor(state, mode, seal(new), loss)
        return state._replace(objective=loss + workspace.penalty(state.factors)) if penalised else state

    return update
