"""Combinators that turn a block update into a sweep."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from fastcpd import checks
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import BlockStep, Factors, State, Step

# The rule for β, the length of the extrapolation. Its numbers were tuned on planted and real fits.
FIRST_BETA = 0.5, 1.0  # β and its cap
_LEAST_BETA = 0.05
_GROWTH, _CAP_GROWTH = 1.15, 1.01  # while progress is slow
_EASING = 1.35  # while progress is fast
_SHRINKAGE = 1.5  # after a rise
_ILL_CONDITIONED = 0.9  # a fit that has earned a β above this needs it, however its gains swing
# Near a β of 1 the iterates can circle a minimum and never rise, so they are restarted now and then.
_UNDAMPED, _LONGEST_RUN = 0.95, 40


class Momentum(NamedTuple):
    """What `extrapolate` carries from one sweep to the next."""

    beta: float
    cap: float
    gain: float  # how far the last sweep lowered the objective
    scored: Factors  # the point that `ahead` belongs to
    ahead: Factors  # where the next sweep starts

    def start_from(self, factors: Factors) -> Factors:
        """`ahead`, unless another step has moved the point since."""
        return self.ahead if all(map(operator.is_, self.scored, factors, strict=True)) else factors


def _sweep(problem: Objective, update: BlockStep, modes: list[int], state: State) -> State:
    for mode in modes:
        state = update(state, mode)
    return State(state.factors, problem.score(state), state.n_iter + 1, None, state.core)


def sweep(problem: Objective, update: BlockStep, modes: Sequence[int] | None = None) -> Step:
    """The step that updates each mode in turn, and scores the result.

    Parameters
    ----------
    problem : Problem
    update : BlockStep
    modes : sequence of int, optional
        The order of the updates. By default, all modes that are not fixed.

    Returns
    -------
    Step
    """
    checks.instance(problem, Objective, "problem")
    checks.function(update, "update")
    chosen = problem.modes(modes)
    return lambda state: _sweep(problem, update, chosen, state)


def extrapolate(problem: Objective, update: BlockStep, modes: Sequence[int] | None = None) -> Step:
    """A sweep that replaces each updated factor A by A + β (A - A_old), and restarts if the objective rises.

    This is HER (Ang, Cohen, Gillis and Hien, arXiv:2001.04321), with a β that follows
    the rate of progress. It costs no extra pass over the tensor. The state is the point that was
    scored, and may be worse than the one before.

    Parameters
    ----------
    problem : Problem
    update : BlockStep
    modes : sequence of int, optional
        The order of the updates. By default, all modes that are not fixed.

    Returns
    -------
    Step
    """
    checks.instance(problem, Objective, "problem")
    checks.function(update, "update")
    chosen = problem.modes(modes)
    last, workspace = chosen[-1], problem.workspace

    def step(state: State) -> State:
        if type(state.momentum) is not Momentum:  # the first step leaves an arbitrary start, and shows no direction
            first = _sweep(problem, update, chosen, state)
            momentum = Momentum(*FIRST_BETA, 0.0, first.factors, first.factors)
            return State(first.factors, first.objective, first.n_iter, momentum)

        beta, cap = state.momentum.beta, state.momentum.cap
        old = workspace.factors(State(state.momentum.start_from(state.factors)))
        start, solved = State(old, math.inf, state.n_iter), list(old)

        def extrapolated(new: State, mode: int) -> State:
            return workspace.with_factor(
                new, mode, workspace.extrapolated(mode, workspace.factors(new)[mode], old[mode], beta)
            )

        def update_and_extrapolate(current: State, mode: int) -> State:
            new = update(current, mode)
            solved[mode] = new.factors[mode]
            return new if mode == last else extrapolated(new, mode)  # the last is scored first

        scored = _sweep(problem, update_and_extrapolate, chosen, start)
        gain = state.objective - scored.objective
        if gain < 0 or (beta > _UNDAMPED and scored.n_iter % _LONGEST_RUN == 0):
            momentum = Momentum(max(beta / _SHRINKAGE, _LEAST_BETA), beta, 0.0, scored.factors, tuple(solved))
        else:
            cap = min(1.0, _CAP_GROWTH * cap)
            # Extrapolation keeps gains from shrinking faster than beta². If they are clearly slower, more will help;
            # if they are faster, the iterates are about to overshoot.
            if gain > beta**1.5 * state.momentum.gain:
                beta = min(cap, _GROWTH * beta)
            elif gain < beta**2 * state.momentum.gain < math.inf and beta < _ILL_CONDITIONED:
                beta = max(beta / _EASING, _LEAST_BETA)
            momentum = Momentum(beta, cap, gain, scored.factors, extrapolated(scored, last).factors)
        return State(scored.factors, scored.objective, scored.n_iter, momentum)

    return step
