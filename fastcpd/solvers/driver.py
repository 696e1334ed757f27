"""The one loop that repeats a step, and the rules that stop it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import State, Step


class Trace(NamedTuple):
    """A run so far.

    Attributes
    ----------
    best : State
        The state with the lowest objective.
    objectives : list of float
        The objective after each step. The list grows as the run goes on.
    stop_reason : str or None
        What the rule that ended the run returned.
    last : State or None
        Where the run has got to, with all that its step carries along.
    """

    best: State
    objectives: list[float]
    stop_reason: str | None = None
    last: State | None = None


Rule = Callable[[Trace], str | None]
"""A stopping rule: it returns the reason to stop, or None."""


def run(step: Step, state: State | Trace, rules: Sequence[Rule]) -> Trace:
    """Repeat `step` from `state` until a rule gives a reason to stop.

    Parameters
    ----------
    step : Step
    state : State or Trace
        Where to start. Given an earlier run, it goes on exactly as that would have.
    rules : sequence of Rule
        One or more. They are asked in order, before the first step and after each one.

    Returns
    -------
    Trace

    Raises
    ------
    FloatingPointError
        If the objective becomes NaN.
    """
    checks.function(step, "step")
    trace = (
        Trace(state.best, list(state.objectives), None, state.last) if isinstance(state, Trace) else Trace(state, [])
    )
    state = trace.last or trace.best
    checks.instance(state, State, "state")
    rules = list(checks.sequence(rules, "rules", "functions"))
    for rule in rules:
        checks.function(rule, "each of rules")
    if not rules:
        raise ValueError("run needs at least one stopping rule")
    while True:
        for rule in rules:
            if reason := rule(trace):
                return Trace(trace.best, trace.objectives, reason, state)
        state = step(state)
        if math.isnan(state.objective):
            raise FloatingPointError(f"the objective is NaN after step {len(trace.objectives) + 1}")
        trace.objectives.append(state.objective)
        best = trace.best
        if state.objective <= best.objective:
            # Without its momentum, which would keep one more copy of the factors alive.
            best = State(state.factors, state.objective, state.n_iter, None, state.core)
        trace = Trace(best, trace.objectives, None, state)


_WINDOW = 4  # sweeps over which progress is judged
_NOISE_WINDOW = 10  # longer, so that slow progress can add up to more than the noise
_PATIENCE = 15  # sweeps without a new best after which restarts have shrunk extrapolation away
_WORST_NOISE = 100  # times eps; a fit that moves by more has broken down, not converged


def after_sweeps(max_iter: int) -> Rule:
    """Stop with "max_iter" after a number of sweeps.

    Parameters
    ----------
    max_iter : int

    Returns
    -------
    Rule
    """
    limit = checks.integer(max_iter, "max_iter", 0)
    return lambda trace: "max_iter" if len(trace.objectives) >= limit else None


def _spread(objectives: list[float], sweeps: int) -> float:
    recent = objectives[-sweeps - 1 :]
    return max(recent) - min(recent) if len(recent) > sweeps else math.inf


def _stalled(objectives: list[float]) -> bool:
    """Whether the last sweeps have done no better than as many before them, and a third have not fallen.

    Restarts shrink extrapolation away and a plain sweep can rise only by rounding, so then
    rounding has taken over, even where it is above the problem's estimate.
    """
    recent = objectives[-2 * _PATIENCE :]
    if len(recent) < 2 * _PATIENCE or min(recent[_PATIENCE:]) < min(recent[:_PATIENCE]):
        return False
    return 3 * sum(after >= before for before, after in itertools.pairwise(recent)) >= len(recent)


def converged(problem: Objective, tol: float) -> Rule:
    """Stop with "converged" once the objective moves by less than `tol` of itself per sweep.

    For counts, the share is of half the deviance, or of their sum if that is less. It is judged over four sweeps,
    and a rise counts as movement.

    Parameters
    ----------
    problem : Problem
    tol : float
        It is floored at the noise of the precision, except that 0 never stops.

    Returns
    -------
    Rule
    """
    checks.instance(problem, Objective, "problem")
    tol = checks.nonnegative_number(tol, "tol")
    worst_noise = _WORST_NOISE * np.finfo(problem.tensor.dtype).eps * problem.accuracy.magnitude

    def rule(trace: Trace) -> str | None:
        if not tol or len(trace.objectives) <= _WINDOW:
            return None
        objectives, lowest = trace.objectives, trace.best.objective
        settled = (
            _spread(objectives, _WINDOW) <= _WINDOW * tol * problem.accuracy.tolerance_scale(lowest)
            or _spread(objectives, _NOISE_WINDOW) <= problem.accuracy.noise(lowest)
            or (_stalled(objectives) and _spread(objectives, _NOISE_WINDOW) <= worst_noise)
        )
        return "converged" if settled else None

    return rule
