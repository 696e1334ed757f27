"""Combinators that turn a block update into a sweep."""

import math
from collections.abc import Sequence

from fastcpd import checks
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import FIRST_PACE, BlockStep, Momentum, State, Step

_LEAST_BETA = 0.05
_GROWTH, _CAP_GROWTH, _EASING, _SHRINKAGE = 1.15, 1.01, 1.35, 1.5
_HARD_WON = 0.9  # ill-conditioned fits need a beta above this, however their gains swing
# Near a beta of 1 the iterates can circle a minimum and never rise, so they are restarted now and then.
_UNDAMPED, _LONGEST_RUN = 0.95, 40


def _sweep(problem: Objective, update: BlockStep, modes: list[int], state: State) -> State:
    for mode in modes:
        state = update(state, mode)
    return State(state.factors, problem.score(state), state.n_iter + 1)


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


def extrapolate(problem: Problem, update: BlockStep, modes: Sequence[int] | None = None) -> Step:
    """A sweep that pushes each factor further along its step, and restarts if the objective rises.

    This is HER (Ang, Cohen, Gillis and Hien, arXiv:2001.04321), with a push that follows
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
    checks.instance(problem, Problem, "problem")
    checks.function(update, "update")
    chosen = problem.modes(modes)
    last = chosen[-1]

    def step(state: State) -> State:
        if state.momentum is None:  # the first step leaves an arbitrary start, and shows no direction
            first = _sweep(problem, update, chosen, state)
            momentum = Momentum(*FIRST_PACE, 0.0, first.factors, first.factors)
            return State(first.factors, first.objective, first.n_iter, momentum)

        beta, cap = state.momentum.beta, state.momentum.cap
        old = problem.checked(State(state.momentum.start_from(state.factors)))
        start, solved = State(old, math.inf, state.n_iter), list(old)

        def pushed(new: State, mode: int) -> State:
            return problem.with_own_factor(
                new, mode, problem.overshoot(mode, problem.checked(new)[mode], old[mode], beta)
            )

        def update_and_push(current: State, mode: int) -> State:
            new = update(current, mode)
            solved[mode] = new.factors[mode]
            return new if mode == last else pushed(new, mode)  # the last is scored before its push

        scored = _sweep(problem, update_and_push, chosen, start)
        gain = state.objective - scored.objective
        if gain < 0 or (beta > _UNDAMPED and scored.n_iter % _LONGEST_RUN == 0):
            momentum = Momentum(max(beta / _SHRINKAGE, _LEAST_BETA), beta, 0.0, scored.factors, tuple(solved))
        else:
            cap = min(1.0, _CAP_GROWTH * cap)
            # Pushing keeps gains from shrinking faster than beta². If they are clearly slower, more will help;
            # if they are faster, the iterates are about to overshoot.
            if gain > beta**1.5 * state.momentum.gain:
                beta = min(cap, _GROWTH * beta)
            elif gain < beta**2 * state.momentum.gain < math.inf and beta < _HARD_WON:
                beta = max(beta / _EASING, _LEAST_BETA)
            momentum = Momentum(beta, cap, gain, scored.factors, pushed(scored, last).factors)
        return State(scored.factors, scored.objective, scored.n_iter, momentum)

    return step
