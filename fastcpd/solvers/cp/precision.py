"""Fits of float32 data go on in float64 where rounding would stop them short. The data are still read in place."""

import math

from fastcpd.checks import doubled
from fastcpd.constraints.assignment import assign
from fastcpd.solvers.cp.feasible import within
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.driver import Rule, Trace
from fastcpd.solvers.state import State, seal

_SMALL = 1 << 18  # cells up to which float32 saves less time than a change of precision takes
_WINDOW = 2  # sweeps; one alone may be a restart of the extrapolation
_RESOLVED = 4  # times the rounding: a gain that is surely real
# Times `tol`. Rounding is overestimated, and is judged over ten sweeps, so up to this it costs a fit nothing.
_HARMLESS = 1000


def is_small(problem: Problem) -> bool:
    """Whether the whole fit may as well be in float64."""
    return math.prod(problem.shape) <= _SMALL


def can_refine(problem: Problem) -> bool:
    """Whether `in_float64` would have more digits."""
    return problem.dtype != doubled(problem.dtype) and problem.tensor.convertible


def in_float64(problem: Problem) -> Problem:
    """The same problem, with float64 factors and sums."""
    dtype = doubled(problem.dtype)
    constraints = assign(problem.constraints.stacks, problem.data.shape, problem.rank, dtype)
    return problem.replace(tensor=problem.tensor.converted(dtype, problem.scale), constraints=constraints)


def as_precise_as(problem: Problem, state: State) -> State:
    """The state in the problem's dtype. Rounding must not take it outside the constraints."""
    if state.factors[0].dtype == problem.dtype:
        return state
    factors = (within(problem, mode, factor.astype(problem.dtype)) for mode, factor in enumerate(state.factors))
    return State(tuple(map(seal, factors)), math.inf, state.n_iter)


def needs_digits(problem: Problem, tol: float, ended: Rule) -> Rule:
    """`ended`, but with the reason "rounding" once the gains are lost in rounding that is far above `tol`."""

    def rule(trace: Trace) -> str | None:
        objectives, lowest = trace.objectives, trace.best.objective
        if len(objectives) <= _WINDOW:
            return None
        noise = problem.rounding(lowest)
        if noise <= _HARMLESS * tol * problem.accuracy.tolerance_scale(lowest):
            return ended(trace)
        return "rounding" if min(objectives[:-_WINDOW]) - lowest <= _RESOLVED * noise else None

    return rule
