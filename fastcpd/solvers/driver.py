"""The one loop that repeats a step."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastcpd import checks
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
    """

    best: State
    objectives: list[float]
    stop_reason: str | None = None


Rule = Callable[[Trace], str | None]
"""A stopping rule: it returns the reason to stop, or None."""


def run(step: Step, state: State, rules: Sequence[Rule]) -> Trace:
    """Repeat `step` from `state` until a rule gives a reason to stop.

    Parameters
    ----------
    step : Step
    state : State
        Where to start.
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
    checks.instance(state, State, "state")
    rules = list(checks.sequence(rules, "rules", "functions"))
    for rule in rules:
        checks.function(rule, "each of rules")
    if not rules:
        raise ValueError("run needs at least one stopping rule")
    trace = Trace(state, [])
    while True:
        for rule in rules:
            if reason := rule(trace):
                return trace._replace(stop_reason=reason)
        state = step(state)
        if math.isnan(state.objective):
            raise FloatingPointError(f"the objective is NaN after step {len(trace.objectives) + 1}")
        trace.objectives.append(state.objective)
        if state.objective <= trace.best.objective:
            # Without its momentum, which would keep one more copy of the factors alive.
            trace = Trace(State(state.factors, state.objective, state.n_iter), trace.objectives)
