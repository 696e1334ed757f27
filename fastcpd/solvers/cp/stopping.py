"""Stopping rules that look at the factors, and not only at the objective."""

import math

import numpy as np

from fastcpd import checks
from fastcpd.kernels.update.terms import FREE
from fastcpd.solvers.cp.degeneracy import HOPELESS, cancelling_group
from fastcpd.solvers.cp.leaps import is_settled
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.driver import Rule, Trace, converged
from fastcpd.solvers.state import Factors

_SLACK = 10  # times `tol`: a column may have that much to gain, since sweeps solve bounded blocks only roughly
_GROWTH = 2  # of the cancellation, over which the gain of a diverging fit is judged
_BLURRED = 1e-12  # of ‖X‖² times the cancellation: rounding, which that magnifies, soon hides a smaller gain


def _next_look(sweeps: int) -> int:
    """Looks grow rarer, so that they cost a long fit next to nothing."""
    return sweeps + max(4, sweeps // 8)


def column_gain(problem: Problem, factors: Factors) -> float:
    """The most that a Newton step on one column would gain: Σ gradient² / (2 curvature), within bounds and under L1.

    It is 0 exactly at a stationary point, and no rescaling of the data or the factors changes its share of the
    objective. Columns under other constraints are left out. Their updates are exact, so the objective shows their gain.
    """
    largest = 0.0
    for mode in problem.constraints.moving_modes:
        terms, own = problem.constraints.compiled_terms(mode), factors[mode]
        if not (judged := (terms["form"] == FREE) & (terms["in_ball"] == 0)).any():
            continue
        gains = np.zeros(problem.rank)
        for rows, gradient, curvature in problem.workspace.data_fit.slopes(factors, mode):
            entries = own[rows].astype(checks.doubled(own.dtype))
            gradient, curvature = gradient + 2 * terms["ridge"] * entries, curvature + 2 * terms["ridge"]
            if own.dtype.kind == "c":  # there are no bounds, so phases do not matter
                entries, gradient = np.abs(entries), np.abs(gradient)
            with np.errstate(all="ignore"):  # without curvature, an entry goes to its bound
                reach = 1 / np.maximum(curvature, 1e-200)
                moved = entries - gradient * reach
                moved = np.sign(moved) * np.maximum(np.abs(moved) - terms["l1"] * reach, 0)
                step = np.clip(moved, terms["lower"], terms["upper"]) - entries
                cost = step * (gradient + curvature * step / 2)
                cost += terms["l1"] * (np.abs(entries + step) - np.abs(entries))
            gains -= cost.sum(axis=0, where=np.isfinite(cost) & ((curvature > 0) | (np.abs(step) <= np.abs(entries))))
        largest = max(largest, float(gains[judged].max()))
    return largest


def stationary(problem: Problem, tol: float) -> Rule:
    """`converged`, where the gradient must agree: no column's Newton step may gain much more than `tol` allows.

    It need not wait four sweeps if `leap` has found that Gauss-Newton steps gain nothing.
    If the gradient is not small, and yet sweeps no longer lower the objective, the reason is "stalled".
    The rule remembers what it has seen, so each run needs its own.

    Parameters
    ----------
    problem : Problem
    tol : float

    Returns
    -------
    Rule
    """
    checks.instance(problem, Problem, "problem")
    settled, due, refused = converged(problem, tol), 0, math.inf

    def rule(trace: Trace) -> str | None:
        nonlocal due, refused
        if not tol or len(trace.objectives) < due or not (is_settled(trace.last) or settled(trace)):
            return None
        lowest = trace.best.objective
        allowed = _SLACK * tol * problem.accuracy.tolerance_scale(lowest) + problem.rounding(lowest)
        if column_gain(problem, problem.workspace.factors(trace.best)) <= allowed:
            return "converged"
        if lowest >= refused:
            return "stalled"
        due, refused = _next_look(len(trace.objectives)), lowest
        return None

    return rule


def diverged(problem: Problem, tol: float) -> Rule:
    """Stop with "diverged" when components that cancel each other keep growing, for next to no gain.

    That is when their cancellation, Σ ‖Tᵣ‖² / ‖Σ Tᵣ‖², has doubled while the objective fell by less than √`tol` of
    itself, or stays over a million. The rule remembers what it has seen, so each run needs its own.

    Parameters
    ----------
    problem : Problem
    tol : float
        With 0 it never stops.

    Returns
    -------
    Rule
    """
    checks.instance(problem, Problem, "problem")
    tol, due, accuracy = checks.nonnegative_number(tol, "tol"), _next_look(0), problem.accuracy
    # A penalty on every component gives the objective a minimum.
    possible = tol and problem.can_degenerate and not problem.constraints.penalised.any(axis=0).all()
    seen: list[tuple[float, float]] = []  # the cancellation and the objective at each look

    def rule(trace: Trace) -> str | None:
        nonlocal due
        if not possible or len(trace.objectives) < due:
            return None
        due, lowest = _next_look(len(trace.objectives)), trace.best.objective
        cancellation, members = cancelling_group(problem.workspace.grams.product(problem.workspace.factors(trace.best)))
        if not members:
            seen.clear()
            return None
        earlier = [objective for then, objective in seen if _GROWTH * then <= cancellation]
        hopeless = bool(seen) and HOPELESS < seen[-1][0] < _GROWTH * cancellation
        seen.append((cancellation, lowest))
        small = math.sqrt(tol) * accuracy.tolerance_scale(lowest) + _BLURRED * cancellation * accuracy.magnitude
        return "diverged" if hopeless or (earlier and earlier[-1] - lowest <= small) else None

    return rule
