"""Stopping rules: functions from a trace to a reason, or to None."""

import itertools

from fastcpd import checks
from fastcpd.solvers.driver import Rule, Trace
from fastcpd.solvers.problem import LeastSquares

_WINDOW = 4  # sweeps over which progress is judged
_PATIENCE, _RISES = 30, 10


def after_sweeps(max_iter: int) -> Rule:
    """Stop with "max_iter" after that many sweeps."""
    limit = checks.integer(max_iter, "max_iter", 0)
    return lambda trace: "max_iter" if len(trace.objectives) >= limit else None


def _at_rounding_floor(trace: Trace) -> bool:
    """Restarts shrink extrapolation away, and a plain sweep can rise only by rounding.

    So many rises without a new best mean that rounding has taken over, even where poor
    conditioning has lifted it above the problem's estimate.
    """
    recent = trace.objectives[-_PATIENCE:]
    if len(recent) < _PATIENCE or min(recent) <= trace.best.objective:
        return False
    return sum(after > before for before, after in itertools.pairwise(recent)) >= _RISES


def converged(problem: LeastSquares, tol: float) -> Rule:
    """Stop with "converged" once the objective moves by less than `tol` of itself per sweep.

    It is judged over four sweeps, and a rise counts as movement. `tol` is floored at the
    noise of the precision, except that 0 never stops.
    """
    tol = checks.nonnegative_number(tol, "tol")

    def rule(trace: Trace) -> str | None:
        if not tol or len(trace.objectives) <= _WINDOW:
            return None
        recent = trace.objectives[-_WINDOW - 1 :]
        lowest = min(recent)
        settled = max(recent) - lowest <= max(_WINDOW * tol * lowest, problem.noise(lowest))
        return "converged" if settled or _at_rounding_floor(trace) else None

    return rule
