"""`project`: the scores of new samples under a fitted model."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from fastcpd import solvers
from fastcpd.constraints import Assignment, Constraint
from fastcpd.constraints.assignment import is_row_simplex
from fastcpd.constraints.stacking import ENTRYWISE
from fastcpd.data.intake import take_in
from fastcpd.data.observations import Observations
from fastcpd.fitting.alignment import Alignment
from fastcpd.fitting.cp import PROBLEMS
from fastcpd.fitting.results import CPResult, cp_fit
from fastcpd.fitting.warnings import ConvergenceWarning, warn_if_unobserved
from fastcpd.solvers.cp.feasible import within
from fastcpd.solvers.cp.normalize import scaled
from fastcpd.tensors.coo import COO
from fastcpd.tensors.labels import absent

_MOST_UPDATES = 500


class Projection(NamedTuple):
    """New samples, in terms of a fit.

    Attributes
    ----------
    scores : ndarray of shape (samples, rank)
        New rows for the factor of that mode.
    rel_error : ndarray of shape (samples,)
        ‖sample - model‖ / ‖sample‖ over each sample's known cells, or 0 for a zero sample.
    """

    scores: np.ndarray
    rel_error: np.ndarray

    def __repr__(self) -> str:
        (samples, rank), errors = self.scores.shape, self.rel_error
        return f"Projection(samples={samples}, rank={rank}, rel_error from {errors.min():.3g} to {errors.max():.3g})"


def _row_constraints(stack: tuple[Constraint, ...]) -> list[Constraint]:
    return [constraint for constraint in stack if isinstance(constraint, ENTRYWISE) or is_row_simplex(constraint)]


def _with_all_labels(data: Observations, fit: CPResult, mode: int) -> Observations:
    """A table has no row for a label with no entries, so its tensor gets empty slices for the fit's other labels."""
    tensor, labels = data.tensor, dict(data.labels or {})
    if not (isinstance(tensor, COO) and labels):
        return data
    shape = dict(zip(labels, tensor.shape, strict=True))
    for other, (name, known) in enumerate((fit.labels or {}).items()):
        own = labels.get(name)
        if other != mode and known is not None and own is not None and not len(absent(own, known)):
            labels[name] = whole = np.concatenate([own.astype(known.dtype), absent(known, own)])
            shape[name] = len(whole)
    return data._replace(tensor=COO._of_sorted(tensor._indices, tensor.values, tuple(shape.values())), labels=labels)


def _samples(fit: CPResult, data: Observations, mode: int) -> Observations:
    shape, found = fit.shape, data.tensor.shape
    if len(found) != len(shape) or found[:mode] + found[mode + 1 :] != shape[:mode] + shape[mode + 1 :]:
        wanted = ", ".join("n" if other == mode else str(length) for other, length in enumerate(shape))
        raise ValueError(f"new has shape {found}, but the fit needs ({wanted}) for n samples in mode {mode}")
    return data._replace(stored=True) if fit.setting.stored and data.is_sparse else data


def _start(problem: solvers.Problem, fit: CPResult, mode: int) -> solvers.State:
    """Each sample starts as the mean of the fitted ones, which is feasible, or as zero if nothing of it is known."""
    factors = [factor.astype(problem.dtype) for factor in fit.model.factors]
    scores = np.repeat(factors[mode].mean(axis=0, keepdims=True), problem.shape[mode], axis=0)
    scores[problem.unseen[mode]] = 0
    factors[mode] = within(problem, mode, scores)
    # Spread over the held modes, so that none of them overflows when it is squared.
    with np.errstate(over="ignore"):
        weights = fit.model.weights.astype(np.float64) * problem.scale
    largest, reach = float(np.abs(weights).max()), float(np.finfo(problem.dtype).max) ** 0.45
    if largest and not 1 / reach < largest / (problem.full_norm or 1) < reach:
        raise ValueError(f"new and the fit's weights differ in size by more than {reach:.0e}; rescale new")
    share = np.abs(weights) ** (1 / (len(factors) - 1))
    for count, other in enumerate(other for other in problem.all_modes if other != mode):
        factors[other] = scaled(factors[other], share if count else share * np.sign(weights), problem.dtype)
    return solvers.State(factors)


def _settled(problem: solvers.Problem, state: solvers.State, mode: int) -> solvers.State:
    """Repeat the block update until every row stands still. The objective could tell only half the digits."""
    update, last = solvers.block_update(problem), np.inf
    for _ in range(_MOST_UPDATES):
        old, state = state.factors[mode], update(state, mode)
        sizes = np.maximum(np.abs(old), np.abs(state.factors[mode])).max(axis=1)
        change = float((np.abs(state.factors[mode] - old).max(axis=1) / np.where(sizes > 0, sizes, 1)).max())
        if change < 100 * problem.eps or last <= change < 10 * problem.eps**0.5:
            return state
        last = change
    warnings.warn("the scores did not converge; the components may be collinear", ConvergenceWarning, stacklevel=3)
    return state


def project(fit: CPResult, new: Any, mode: Any = 0, *, observed: Any = None, entry_weights: Any = None) -> Projection:
    """Fit new rows of one factor, with the weights and the other factors held.

    The fit's loss is used, and those of the mode's constraints that act on each row alone:
    bounds, `L1`, `Ridge` and `Simplex(axis=1)`.

    Parameters
    ----------
    fit : CPResult
    new : array_like or sparse tensor
        Shaped as the fitted tensor, but for `mode`. A sparse one is read as the fitted one was.
        Labelled data is aligned with the fit, and the scores are in the order of its samples.
    mode : int or name
        The mode of the samples.
    observed, entry_weights
        For `new`, as in `cp`.

    Returns
    -------
    Projection

    Examples
    --------
    >>> fit = fc.cp(fc.outer([[3, 4], [1, 2, 3], [1, 1]]), 1)
    >>> fc.project(fit, [[[6, 6], [12, np.nan], [18, 18]]]).scores.round(6)
    array([[1.2]])
    """
    mode = cp_fit(fit).mode(mode)
    data = _with_all_labels(take_in(new, observed, entry_weights), fit, mode)
    alignment = Alignment.of(fit, data.labels, "new", free=mode)
    fit, mode = alignment.fit(fit), alignment.modes.index(mode)
    data = _samples(fit, data, mode)
    constraints = _row_constraints(fit.setting.constraints[mode])
    # With a factorisation of its own, a row finds which of its bounds hold in a few updates.
    data = data._replace(by_slice=bool(constraints))
    problem = PROBLEMS[fit.setting.loss](data, len(fit.model.weights), {mode: constraints})
    if problem.constraints.deferred:  # the weights are held, so they cannot make up for scores outside a box
        problem.constrain(Assignment(problem.stacks, problem.shape, problem.rank, problem.dtype, may_defer=False))
    problem.inertia = 0  # with the other factors held, nothing can run away
    factors = problem.checked(_settled(problem, _start(problem, fit, mode), mode))
    warn_if_unobserved(problem, [mode])
    residuals = problem.unweighted.slice_residuals(factors, mode)
    squares = problem.unweighted.slice_residuals([np.zeros_like(factor[:, :1]) for factor in factors], mode)
    return Projection(factors[mode].copy(), np.sqrt(residuals / np.where(squares > 0, squares, np.inf)))
