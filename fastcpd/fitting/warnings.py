"""Warnings about a fit that should not be taken at face value."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

import numpy as np

from fastcpd.fitting.results import CPResult, Result
from fastcpd.runtime.memory import read_only
from fastcpd.solvers import Problem
from fastcpd.solvers.cp.normalize import reciprocal
from fastcpd.solvers.objective import Objective
from fastcpd.tensors.labels import listed

CANCELLING = -0.85  # the product of cosines below which two components mostly undo each other
_NAMED = 8  # slices or pairs in a warning
_silenced: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())


class ConvergenceWarning(UserWarning):
    """A fit ran out of sweeps."""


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
    """Warn that the sweeps ran out, unless the caller asked for a fixed number."""
    if fit.stop_reason == "max_iter" and tol and fit.n_iter:
        message = f"the fit did not converge in {fit.n_iter} sweeps; raise max_iter or tol"
        _warn(message, ConvergenceWarning)


def warn_if_degenerate(fit: CPResult, problem: Problem) -> None:
    """Name the pairs of components that cancel. A matrix's components are arbitrary anyway."""
    weights, factors = fit.model
    if len(factors) < 3 or not fit.n_iter:
        return
    products = problem.workspace.grams.product([read_only(factor).reshape(factor.shape) for factor in factors])
    norms = np.sqrt(products.diagonal())
    scales = np.sign(weights) * reciprocal(norms)
    cosines = products * scales * scales[:, None]
    if cosines.min() >= CANCELLING:
        return
    sizes = np.abs(weights) * norms
    matters = sizes > np.sqrt(problem.eps) * sizes.max()
    pairs = [(r, s) for r, s in np.argwhere(cosines < CANCELLING) if r < s and matters[r] and matters[s]]
    if pairs:
        named = listed(pairs, _NAMED, lambda pair: f"{pair[0]} and {pair[1]} (cosine product {cosines[pair]:.2f})")
        message = (
            f"the fit is degenerate: components {named} cancel each other and should not be interpreted; "
            "try a lower rank or NonNegative()"
        )
        _warn(message, DegeneracyWarning)
