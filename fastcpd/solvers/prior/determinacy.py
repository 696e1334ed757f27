"""Whether the known cells determine a model, or leave it free to be absurd on the missing ones."""

import math
from collections.abc import Sequence

import numpy as np

from fastcpd.solvers.cp.normalize import reciprocal
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.driver import Rule, Trace
from fastcpd.solvers.state import Factors, State
from fastcpd.storage.base import full_exposure

_PLENTY = 10  # known cells for each parameter, with which least squares adds a tenth to the noise's variance
_THIN_ROW = 2  # known cells for each component, below which a row fits mostly noise
_HIDING = 4  # a component's mean square on the missing cells over that on the known ones, from which it hides
_DRIFT = 1.3  # or this multiple of what it had while it was held back; chance alone moves it less
_SPARSE = 0.25  # the share of known cells below which the variances of thin rows drift by more than that
_FIRST_LOOK = 20  # sweeps, before which a component may only be passing through the missing cells
_VANISHED, _ROUNDING = 1e-9, 1000  # a squared relative error that is as good as exact, and the same in units of eps


def known_share(problem: Problem) -> float:
    """Of the cells, whatever their weights."""
    return 1.0 if problem.tensor.complete else problem.tensor.unweighted.mean_weight


def known_cells(problem: Problem) -> float:
    """How many there are."""
    return known_share(problem) * math.prod(problem.shape)


def is_thin(problem: Problem) -> bool:
    """Whether the whole model, or some row, has few known cells, and has lost over half of its cells."""
    cells, coverage = math.prod(problem.shape), problem.tensor.unweighted.coverage
    counts = [(coverage[n][coverage[n] > 0], cells / problem.shape[n]) for n in problem.constraints.moving_modes]
    parameters = sum(len(each) for each, _ in counts) * problem.rank
    if known_cells(problem) < min(_PLENTY * parameters, cells / 2):
        return True
    return any(each.min() < min(_THIN_ROW * problem.rank, whole / 2) for each, whole in counts)


def _energies(squares: Factors, mode: int, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = np.einsum("ir,ir->r", squares[mode], known, dtype=np.float64)
    return seen, np.maximum(squares[mode].sum(axis=0, dtype=np.float64) * full_exposure(squares, mode) - seen, 0)


def hiding(problem: Problem, squares: Factors, mode: int, known: np.ndarray) -> np.ndarray:
    """Each component's mean square on the missing cells, over that on the known ones.

    `squares` holds those of the factors' entries, and `known` is their unweighted exposure in `mode`.
    """
    share, (seen, unseen) = known_share(problem), _energies(squares, mode, known)
    return share * unseen * reciprocal((1 - share) * np.maximum(seen, problem.eps * unseen))


def hiding_limits(problem: Problem, factors: Factors) -> np.ndarray:
    """For each component of a sound start, the `hiding` from which it is held back."""
    if not _SPARSE <= known_share(problem) < 1:
        return np.full(problem.rank, float(_HIDING))
    squares = [np.square(np.abs(factor)) for factor in factors]
    return np.minimum(_DRIFT * hiding(problem, squares, 0, problem.tensor.unweighted.exposure(squares, 0)), _HIDING)


def _hides(problem: Problem, state: State) -> bool:
    """Whether some component lies mostly in the missing cells, and is larger there than a fit of the noise would be."""
    squares = [np.square(np.abs(factor)) for factor in state.factors]
    known = problem.tensor.unweighted.exposure(squares, 0)
    noise = state.objective / problem.tensor.typical_weight / known_cells(problem)
    seen, unseen = _energies(squares, 0, known)
    large = unseen > np.maximum(seen, sum(problem.shape) * noise)
    return bool((large & (hiding(problem, squares, 0, known) > _HIDING)).any())


def is_exact(problem: Problem, loss: float) -> bool:
    """Whether a loss is so small that a prior would have vanished, or rounding would hide it."""
    return loss <= max(_VANISHED, _ROUNDING * problem.eps) * problem.squared_norm


def undetermined(problem: Problem, rules: Sequence[Rule]) -> Rule:
    """Those rules, but with the reason "undetermined" if a component hides when they end the run, or late in it."""

    def rule(trace: Trace) -> str | None:
        reason, sweeps = next(filter(None, (each(trace) for each in rules)), None), len(trace.objectives)
        due = reason or (sweeps >= _FIRST_LOOK and sweeps % _FIRST_LOOK == 0)
        hides = due and not is_exact(problem, trace.best.objective) and _hides(problem, trace.best)
        return "undetermined" if hides else reason

    return rule


def gap_weight(problem: Problem, loss: float) -> float:
    """The weight of a 0 in each missing cell, for a component that hides. It vanishes on exact data.

    It is the squared relative error, or less, so that the missing cells never weigh more than that share of the others.
    """
    share = known_share(problem)
    return problem.tensor.typical_weight * loss / problem.squared_norm * share / max(share, 1 - share)
