"""Warnings about a fit that should not be taken at face value."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

import numpy as np

from fastcpd.fitting.results import CPResult, Result
from fastcpd.runtime.memory import read_only
from fastcpd.solvers import Problem
from fastcpd.solvers.cp.degeneracy import cancelling_group
from fastcpd.solvers.objective import Objective
from fastcpd.tensors.labels import listed

_NAMED = 8  # slices or components in a warning
_silenced: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())


class ConvergenceWarning(UserWarning):
    """A fit ran out of sweeps, or stalled."""


class DegeneracyWarning(UserWarning):
    """Components of a fit cancel each other."""


class UnobservedWarning(UserWarning):
    """A slice has no known cell, so the data say nothing of its row of the factor."""


@contextlib.contextmanager
def silenced(*categories: type[Warning]) -> Iterator[None]:
    """Hold back these warnings, in this thread alone. `warnings.catch_warnings` is not safe among threads."""
    token = _silenced.set(categories)
    try:
        yield
    finally:
        _silenced.reset(token)


def _warn(message: str, category: type[Warning]) -> None:
    if category not in _silenced.get():
        warnings.warn(message, category, stacklevel=4)


def refuse_unobserved(problem: Objective) -> None:
    """Refuse data of which nothing is known."""
    if len(problem.tensor.unseen[0]) == problem.tensor.shape[0]:
        raise ValueError("tensor has no known cell: every one is missing")


def warn_if_unobserved(problem: Objective, modes: Iterable[int]) -> None:
    """Name the first few such slices of each of those modes."""
    named = [
        f"mode {mode}, slice{'s' * (len(rows) > 1)} {listed(rows, _NAMED)}"
        for mode in modes
        if len(rows := problem.tensor.unseen[mode])
    ]
    if named:
        message = f"nothing is observed in {'; '.join(named)}, so those rows of the factors are not fitted to data"
        _warn(message, UnobservedWarning)


def warn_if_unfinished(fit: Result, tol: float) -> None:
    """Warn that the fit stalled, or that the sweeps ran out, unless the caller asked for a fixed number."""
    if fit.stop_reason == "max_iter" and tol and fit.n_iter:
        message = f"the fit did not converge in {fit.n_iter} sweeps; raise max_iter or tol"
        _warn(message, ConvergenceWarning)
    elif fit.stop_reason == "stalled":
        message = (
            f"the fit stalled after {fit.n_iter} sweeps, short of a stationary point; try another start or a lower rank"
        )
        _warn(message, ConvergenceWarning)


def warn_if_degenerate(fit: CPResult, problem: Problem) -> bool:
    """Name the components that cancel, and return whether any do. A matrix's components are arbitrary anyway."""
    weights, factors = fit.model
    if not (problem.can_degenerate and fit.n_iter and weights.any()):
        return False
    products = problem.workspace.grams.product([read_only(factor).reshape(factor.shape) for factor in factors])
    relative = weights.real / np.float64(np.abs(weights).max())
    products = products.real * relative * relative[:, None]
    matters = products.diagonal() > problem.eps * products.diagonal().max()
    cancellation, members = cancelling_group(products * matters * matters[:, None])
    if not members and fit.stop_reason != "diverged":
        return False
    named = f"{listed(members[:-1], _NAMED)} and {members[-1]} " if members else ""
    ratio = f" (their squared norms add up to {cancellation:.3g} times that of their sum)" if members else ""
    ending = {"diverged": ", and kept growing, so the fit was stopped", "max_iter": ", and the sweeps ran out"}
    message = (
        f"the fit is degenerate: components {named}cancel each other{ratio}{ending.get(fit.stop_reason, '')}; "
        f"they should not be interpreted; try a lower rank{', NonNegative()' * (weights.dtype.kind != 'c')} or Ridge()"
    )
    _warn(message, DegeneracyWarning)
    return True
