"""Damped Gauss-Newton (Levenberg-Marquardt) steps on all factors at once: on the tensor, or on a compressed copy.

Sweeps crawl where components are nearly collinear, since each factor can then move only if the others do. A step on
all of them does not.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import column_squares
from fastcpd.kernels.newton.complex_iteration import iteration_for
from fastcpd.kernels.newton.iteration import Bounds, Status, Stop, workspace_bytes
from fastcpd.kernels.update.terms import FREE, HELD
from fastcpd.solvers.cp.compression import LEAST_ROOM, free_modes, has_room, joint_basis, quiet_blas, spare_bytes
from fastcpd.solvers.cp.degeneracy import restraining_ridge
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import Factors, State, Step, seal
from fastcpd.storage.compressed import Compressed

# These were tuned on amino, Kinetic, Indian Pines and collinear data.
_FIRST_DAMPING, _MOST_DAMPING = 1e-3, 1e-2  # for the first run of steps, and for one that inherits the last one's
_SLOWDOWN = 0.01  # a run ends when a step gains this share of the mean
_MOST_TRIALS = 40  # in one run
_RESTRAINT, _MOST_RESTRAINT = 3, 0.03  # the ridge costs this multiple of the last gain, up to this share of the loss
_PROJECTION, _EVALUATION = 3, 2  # sweeps that a compressed copy costs, and a trial on the tensor itself
_EXACT = 4  # the relative error of an exact fit, in units of eps


def _unsupported(problem: Problem) -> str | None:
    """What keeps the objective from being a smooth sum of squares within bounds."""
    constraints, terms = problem.constraints, problem.constraints.terms
    if not problem.loss.least_squares:
        return f"the loss {problem.loss.name}"
    moving_groups = any(each.moves for groups in constraints.groups for each, _ in groups)
    if moving_groups or (terms["form"] > HELD).any() or terms["l1"].any():
        return "constraints other than bounds, Fixed and Ridge"
    return "a Ridge that leaves out a mode" if terms["in_ball"].any() else None


class Newton:
    """Runs of steps for one problem. They share no state."""

    def __init__(self, problem: Problem) -> None:
        constraints, terms, tensor = problem.constraints, problem.constraints.terms, problem.tensor
        self._problem, self._free, self._ridge = problem, free_modes(problem), terms["ridge"]
        self.exact, self.bounds = (_EXACT * problem.eps) ** 2 * problem.squared_norm, None
        if not all(self._free):
            movable = [constraints.compiled_terms(mode)["form"] == FREE for mode in range(len(terms))]
            self.bounds = Bounds(terms["lower"], terms["upper"], np.array(movable))
        # JᵀWJ is taken for a multiple of JᵀJ, between the mean weight and a known cell's. The gradient is exact.
        self._weight = math.sqrt(tensor.mean_weight * tensor.typical_weight)
        core = math.prod(min(length, 2 * problem.rank) for length in problem.shape)
        # A leap makes the partial products of the sweeps stale, so it may take their place.
        self._releases = not has_room(problem, 2 * core)  # making the copy takes as much again
        self.compresses = tensor.compressible and has_room(problem, core, spare_bytes(problem))

    @classmethod
    def if_useful(cls, problem: Problem) -> Newton | None:
        """None where steps cannot be taken, would not help, or would take too much memory."""
        if not (problem.can_degenerate and problem.is_mostly_known) or _unsupported(problem):
            return None
        room = max(LEAST_ROOM, problem.tensor.compressible * spare_bytes(problem))
        return cls(problem) if workspace_bytes(problem.shape, problem.rank, problem.dtype) <= room else None

    def sweeps_for(self, status: Status) -> float:
        """The passes over the tensor that a run has made, in sweeps."""
        return _PROJECTION if self.compresses else _EVALUATION * status.trials

    def _penalty(self, state: State, gain: float) -> np.ndarray:
        """The user's ridge, or else the one that keeps components from diverging for less than `gain`."""
        if self._ridge.any():
            return self._ridge
        squares = np.array(list(map(column_squares, state.factors)))
        cost = min(_RESTRAINT * gain, _MOST_RESTRAINT * state.objective)
        ridge = restraining_ridge(squares, self._problem.tensor.full_norm**2, cost)
        return self._ridge if ridge is None else ridge

    def trials(self, factors: Factors, damping: float | None, stop: Stop, ridge: np.ndarray) -> Iterator[State]:
        """The best state after each trial on the tensor itself, of which the first is `factors`, until it settles.

        Its momentum is the iteration's `Status`.
        """
        problem, weight, data_fit = self._problem, self._weight, self._problem.workspace.data_fit
        iteration = iteration_for(problem.dtype)(
            problem.shape, problem.rank, self.bounds, squared_norm=problem.squared_norm
        )
        iteration.start(factors, damping, stop._replace(floor=stop.floor / weight), ridge / weight)
        best = State(factors)
        while not iteration.status.settled:
            trial, value = tuple(map(seal, iteration.trial(problem.dtype))), iteration.status.value
            loss = data_fit.value(trial)
            iteration.judge(loss / weight, [data_fit.gradient(trial, n) / (-2 * weight) for n in range(len(trial))])
            if iteration.status.value < value:
                best = State(trial, loss + problem.workspace.penalty(trial))
            yield best._replace(momentum=iteration.status)

    def _on_copy(
        self, factors: Factors, previous: Factors, damping: float, stop: Stop, ridge: np.ndarray
    ) -> tuple[Factors, Status]:
        """Each basis spans a factor and its gradient. For a free factor, its last change spans the same, at no cost."""
        problem = self._problem
        bases = [
            joint_basis(factor, previous[mode] if free else problem.workspace.plan.mttkrp(factors, mode))
            if len(factor) > 2 * problem.rank
            else None
            for mode, (factor, free) in enumerate(zip(factors, self._free, strict=True))
        ]
        if self._releases:
            problem.workspace.release()
        copy = Compressed(problem.tensor, bases, self._free)
        core = np.ascontiguousarray(copy.array, checks.doubled(problem.dtype))
        iteration = iteration_for(problem.dtype)(copy.shape, problem.rank, self.bounds, core, copy.bases)
        iteration.start(copy.coordinates(factors), damping, stop, ridge)
        iteration.run(_MOST_TRIALS)
        return tuple(map(seal, copy.expanded(iteration.point(problem.dtype)))), iteration.status

    def descend(
        self, state: State, previous: Factors, gain: float, small: float, last: Status | None
    ) -> tuple[Factors, Status]:
        """A run of steps from `state`, which a sweep reached from `previous`, until they slow or gain under `small`.

        `gain` is that of the fit's last step, and `last` the status that the last run ended with.
        """
        damping = min(last.damping, _MOST_DAMPING) if last else _FIRST_DAMPING
        stop, ridge = Stop(0.0, small, _SLOWDOWN, self.exact), self._penalty(state, gain)
        if self.compresses:
            with quiet_blas(self._problem):
                return self._on_copy(state.factors, previous, damping, stop, ridge)
        for best in self.trials(state.factors, damping, stop, ridge):
            if best.momentum.trials >= _MOST_TRIALS:
                break
        return best.factors, best.momentum


class _Damping(NamedTuple):
    """What `gauss_newton` carries from one step to the next."""

    damping: float


def gauss_newton(problem: Problem) -> Step:
    """The step that moves all factors at once, by damped Gauss-Newton (Levenberg-Marquardt).

    It solves (JᵀJ + μI) p = Jᵀ(X - model) by conjugate gradients, from the Gram matrices of the factors, and raises
    the damping μ until the objective falls. If it cannot, the factors stay as they are. An iteration of conjugate
    gradients costs about 4 R² Σ Iₙ multiplications, and the Jacobian J is never formed. With missing cells or
    weights, the gradient is exact and JᵀJ is that of complete data, scaled.

    Parameters
    ----------
    problem : Problem
        Least squares, with no constraints but bounds, `Fixed`, and a `Ridge` on every mode.

    Returns
    -------
    Step
    """
    checks.instance(problem, Problem, "problem")
    if reason := _unsupported(problem):
        raise ValueError(f"gauss_newton cannot fit {reason}")
    checks.fits_in_memory(workspace_bytes(problem.shape, problem.rank, problem.dtype), "a Gauss-Newton step")
    newton, ridge = Newton(problem), problem.constraints.terms["ridge"]
    stop = Stop(exact=newton.exact)

    def step(state: State) -> State:
        damping = min(state.momentum.damping, 1.0) if type(state.momentum) is _Damping else None
        for best in newton.trials(problem.workspace.factors(state), damping, stop, ridge):
            if best.momentum.value < best.momentum.first:
                break
        return State(best.factors, best.objective, state.n_iter + 1, _Damping(best.momentum.damping))

    return step
