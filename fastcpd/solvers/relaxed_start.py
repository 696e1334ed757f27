"""A few sweeps of an easier problem, which lead a generated start away from poor local minima."""

import copy

import numpy as np

from fastcpd.constraints import Box, Constraint, Fixed, NonNegative, Simplex
from fastcpd.constraints.assignment import assign
from fastcpd.solvers.driver import run
from fastcpd.solvers.feasible import feasible
from fastcpd.solvers.normal_form import column_norms
from fastcpd.solvers.problem import Problem
from fastcpd.solvers.revival import revive
from fastcpd.solvers.state import Factors, State
from fastcpd.solvers.stopping import after_sweeps
from fastcpd.solvers.sweeps import extrapolate
from fastcpd.solvers.updates import block_update

_SWEEPS = 10


def _sign_only(constraint: Constraint) -> list[Constraint]:
    if isinstance(constraint, Simplex) or (isinstance(constraint, Box) and constraint.lower >= 0):
        return [NonNegative(constraint.columns)]
    return [constraint] if isinstance(constraint, NonNegative | Fixed) else []


def _relaxed(problem: Problem) -> Problem:
    """The problem with no constraints but signs and fixed columns, if its components would still be alike."""
    stacks = problem.constraints.stacks
    easier = tuple(tuple(each for constraint in stack for each in _sign_only(constraint)) for stack in stacks)
    if easier == stacks or problem.constraints.has_weights:
        return problem
    assignment = assign(easier, problem.shape, problem.rank, problem.dtype)
    if len(set(assignment.kinds)) < len(set(problem.constraints.kinds)):  # they might come out in the wrong order
        return problem
    other = copy.copy(problem)
    other.constrain(assignment)
    return other


def relaxed_start(problem: Problem, factors: Factors) -> State:
    """A feasible state from factors of any size."""
    easier = _relaxed(problem)
    state = feasible(easier, factors, column_norms(factors), np.full(problem.rank, problem.full_norm / problem.rank))
    if easier is problem:
        return state
    step = extrapolate(easier, revive(easier, block_update(easier)))
    factors = run(step, state, [after_sweeps(_SWEEPS)]).best.factors
    norms = column_norms(factors)
    return feasible(problem, factors, norms, norms.prod(axis=0))
