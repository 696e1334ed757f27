"""Warnings about a fit that should not be taken at face value."""

import warnings

import numpy as np

from fastcpd.fitting.results import CPResult
from fastcpd.solvers import LeastSquares, State

_CANCELLING = -0.85  # the product of cosines below which two components mostly undo each other


class ConvergenceWarning(UserWarning):
    """A fit ran out of sweeps."""


class DegeneracyWarning(UserWarning):
    """Components of a fit cancel each other."""


def warn_if_unfinished(fit: CPResult, tol: float) -> None:
    """Warn that the sweeps ran out, unless the caller asked for a fixed number."""
    if fit.stop_reason == "max_iter" and tol and fit.n_iter:
        message = f"the fit did not converge in {fit.n_iter} sweeps; raise max_iter or tol"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def warn_if_degenerate(fit: CPResult, problem: LeastSquares) -> None:
    """Name the pairs of components that cancel. A matrix's components are arbitrary anyway."""
    weights, factors = fit.model
    if len(factors) < 3 or not fit.n_iter:
        return
    cosines = problem.plan.gram(problem.checked(State(factors)))
    matters = weights > np.sqrt(problem.eps) * weights.max()
    pairs = [(r, s) for r, s in np.argwhere(cosines < _CANCELLING) if r < s and matters[r] and matters[s]]
    if pairs:
        named = ", ".join(f"{r} and {s} (cosine product {cosines[r, s]:.2f})" for r, s in pairs)
        message = (
            f"the fit is degenerate: components {named} cancel each other and should not be interpreted; "
            "try a lower rank or NonNegative()"
        )
        warnings.warn(message, DegeneracyWarning, stacklevel=3)
