"""The start of a model with offsets."""

from collections.abc import Callable

import numpy as np

from fastcpd.constraints.assignment import assign
from fastcpd.solvers.cp.degeneracy import cancelling_group
from fastcpd.solvers.cp.init import initial_state, nearest_state
from fastcpd.solvers.cp.leaps import leap
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.reseed import revive
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import after_sweeps, converged, run
from fastcpd.solvers.state import State, seal
from fastcpd.solvers.sweeps import extrapolate

_OFFSET_SWEEPS = 3  # one is exact for complete data
_FREE_SWEEPS, _FREE_TOL = 20, 1e-4  # enough to settle the components' signs
_MOST_CANDIDATES = 6  # about one in three drifts, for positive components


def _offsets_alone(problem: Problem, rng: np.random.Generator) -> State:
    """The other components are zero, where `revive` can bring them back."""
    state, constraints = initial_state(problem, "auto", rng), problem.constraints
    waiting = constraints.scale_free & ~constraints.penalised.any(axis=0)
    waiting[:, -len(problem.stacks) :] = False
    state = State([seal(factor * ~marked) for factor, marked in zip(state.factors, waiting, strict=True)])
    return State(run(extrapolate(problem, block_update(problem)), state, [after_sweeps(_OFFSET_SWEEPS)]).best.factors)


def _cancels(problem: Problem, state: State) -> bool:
    return bool(cancelling_group(problem.workspace.grams.product(problem.workspace.factors(state)))[1])


def offsets_first(problem: Problem, rng: np.random.Generator, expired: Callable[[], bool]) -> State:
    """Fit the offsets first, since components that took the levels would need hundreds of sweeps to hand them over.

    A component can still drift towards large constants that the offsets cancel, and never turn back. So several
    free fits are raced, until two agree.
    """
    if not problem.loss.least_squares:
        return initial_state(problem, "auto", rng)
    stacks, order = tuple(stack[-1:] for stack in problem.stacks), len(problem.stacks)
    if len(set(problem.constraints.kinds[:-order])) > 1 or problem.constraints.has_weights:  # their order would matter
        return _offsets_alone(problem, rng)
    free = problem.replace(constraints=assign(stacks, problem.shape, problem.rank, problem.dtype))
    start, found = _offsets_alone(free, rng), list[State]()
    for seed in rng.integers(1 << 62, size=_MOST_CANDIDATES).tolist():
        step = leap(free, revive(free, block_update(free), seed=seed), _FREE_TOL)
        rules = [converged(free, _FREE_TOL), after_sweeps(_FREE_SWEEPS), lambda _: "max_time" if expired() else None]
        found = sorted([*found, run(step, start, rules).best], key=lambda state: state.objective)[:2]
        best, second = found[0].objective, found[-1].objective
        if len(found) > 1 and second <= (1 + _FREE_TOL) * best + free.rounding(best) and not _cancels(free, found[0]):
            break
    return nearest_state(problem, [factor.copy() for factor in found[0].factors])
