"""How a scan spends its sweeps. Most starts of too high a rank crawl until the sweeps run out, and teach nothing."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from fastcpd.fitting.results import CPResult, Start

Fitter = Callable[..., CPResult]  # `cp`, with its data, rank and the user's options given

_HEAT = 50  # sweeps
_BLIND_SWEEPS, _BLIND_TOL = 100, 1e-5  # predictions settle long before factors do


def _standing(start: Start) -> tuple[float, float]:
    """In extreme units every objective overflows, and the error decides."""
    return start.objective, start.rel_error


def ranked(fit: CPResult) -> list[Start]:
    """The starts, from the winner down."""
    return sorted(fit.starts, key=lambda start: (start.model is not fit.model, _standing(start)))


def raced(fitter: Fitter, n_starts: int, max_iter: int) -> CPResult:
    """Run every start for a heat, and the leader to its end. If that converges, the runner-up goes on to check it."""
    fit = fitter(n_starts=n_starts, max_iter=min(max_iter, _HEAT))
    starts = list(fit.starts)
    for start in ranked(fit)[:2]:
        if start.stop_reason == "max_iter" and start.n_iter < max_iter:
            rest = fitter(init=start.model, max_iter=max_iter - start.n_iter).starts[0]
            history = np.concatenate([np.maximum(start.history, rest.history[0]), rest.history])
            history.setflags(write=False)
            starts[starts.index(start)] = dataclasses.replace(rest, n_iter=len(history), history=history)
            if not rest.converged:
                break
    return dataclasses.replace(fit, **vars(min(starts, key=_standing)), starts=tuple(starts))


def blind(fitter: Fitter, fit: CPResult, tol: float, max_iter: int, rng: np.random.Generator) -> CPResult:
    """The counterpart of `fit` that has never seen the held-out cells, not even through its start.

    One that does worse on the other cells than `fit` is in a local minimum, and is tried again.
    """
    sweeps = min(max_iter, _BLIND_SWEEPS + 2 * fit.n_iter * fit.converged)
    attempt = functools.partial(fitter, tol=tol and max(tol, _BLIND_TOL), max_iter=sweeps, rng=rng)
    bar, best = attempt(init=fit.model, max_iter=0), attempt()
    for _ in fit.starts[1:] if fit.converged else ():
        if _standing(best) <= _standing(bar):
            break
        best = min(best, attempt(init="random"), key=_standing)
    return best
