"""Move a component's scale to the modes where it costs least."""

import numpy as np

from fastcpd import checks
from fastcpd.kernels.update.terms import HELD
from fastcpd.solvers.cp.normalize import column_norms, scaled
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import Factors, State, Step, seal

_EVERY = 4  # sweeps; convergence is judged over as many, so it cannot be declared out of balance
_NEWTON_STEPS, _BALANCED = 8, 1e-6  # the equation is nearly linear in logarithms, and what is left is shared out after


def _shrinkable(problem: Problem) -> np.ndarray:
    """The columns with built-in penalties that stay feasible as they shrink."""
    terms = problem.constraints.terms
    return problem.constraints.penalised & (terms["form"] != HELD) & (terms["lower"] <= 0) & (terms["upper"] >= 0)


def _within_boxes(problem: Problem, factors: Factors, scales: np.ndarray) -> np.ndarray:
    """Scales on the way to these, as far as each component's boxes allow. In logarithms the penalty is convex."""
    if problem.constraints.conic.all():
        return scales
    terms = problem.constraints.terms
    lows, highs = np.array([(f.min(axis=0, initial=0), f.max(axis=0, initial=0)) for f in factors]).transpose(1, 0, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        used = np.fmax(lows / terms["lower"], highs / terms["upper"]) * (1 + 4 * problem.eps)
        shares = np.where((scales > 1) & (used > 0), -np.log(used) / np.log(scales), 1)
    return scales ** np.clip(shares.min(axis=0), 0, 1)


def _best_scales(problem: Problem, factors: Factors) -> tuple[np.ndarray, float]:
    """A scale for each column, with a product of 1 in each component, and what they save.

    Columns in a ball grow to its edge. The others share the cost, at equal marginal penalties.
    """
    constraints, norms = problem.constraints, column_norms(factors)
    linear, square = (
        np.array([constraints.penalties(*each, degree) for each in enumerate(factors)]) for degree in (1, 2)
    )
    paying = _shrinkable(problem) & (linear + square > 0) & norms.all(axis=0)
    growing = constraints.terms["in_ball"].astype(bool) & paying.any(axis=0)
    linear, square, scales = np.where(paying, linear, 1), np.where(paying, square, 0), np.ones(norms.shape)
    np.divide(1, norms, out=scales, where=growing)
    margin, count = (linear + 2 * square).max(axis=0, where=paying, initial=1e-300), np.maximum(paying.sum(axis=0), 1)
    for _ in range(_NEWTON_STEPS):  # in logarithms
        root = np.hypot(linear, np.sqrt(8 * square) * np.sqrt(margin))
        np.divide(2 * margin, linear + root, out=scales, where=paying)
        excess = np.log(scales).sum(axis=0)
        if np.abs(excess).max() < _BALANCED:
            break
        margin = margin * np.exp(-excess / np.maximum(((1 + linear / root) / 2).sum(axis=0, where=paying), 0.5))
    scales = _within_boxes(problem, factors, scales * np.where(paying, np.exp(-excess / count), 1))
    return scales, float((linear * (1 - scales) + square * (1 - scales**2)).sum(where=paying))


def rebalance(problem: Problem, step: Step) -> Step:
    """`step`, followed now and then by the rescaling of each component that makes its penalties least.

    Block updates alone get there very slowly when penalties are small. The model does not change.

    Parameters
    ----------
    problem : Problem
    step : Step

    Returns
    -------
    Step
        `step` itself, if no penalty can gain.
    """
    checks.instance(problem, Problem, "problem")
    checks.function(step, "step")
    if not (problem.constraints.penalised_modes and _shrinkable(problem).any()):
        return step

    def balanced(state: State) -> State:
        new = step(state)
        if new.n_iter % _EVERY:
            return new
        factors = problem.workspace.factors(new)
        scales, saving = _best_scales(problem, factors)
        if not saving > max(
            state.objective - new.objective, problem.accuracy.noise(new.objective)
        ):  # it costs the momentum
            return new
        moved = (seal(scaled(factor, each, problem.dtype)) for factor, each in zip(factors, scales, strict=True))
        return State(tuple(moved), new.objective - saving, new.n_iter, new.momentum)

    return balanced
