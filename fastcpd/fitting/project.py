"""`project`: the scores of new samples under a fitted model."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from fastcpd import solvers
from fastcpd.constraints import Assignment, Ridge
from fastcpd.constraints.assignment import assign
from fastcpd.constraints.base import column_squares
from fastcpd.data.alignment import Alignment
from fastcpd.data.intake import take_in
from fastcpd.data.mask import Mask
from fastcpd.data.observations import Observations
from fastcpd.fitting.results import CPResult, check_complex, cp_fit
from fastcpd.fitting.warnings import ConvergenceWarning, warn_if_unobserved
from fastcpd.models import CPModel
from fastcpd.solvers.cp.feasible import within
from fastcpd.solvers.cp.normalize import scaled
from fastcpd.solvers.cp.problem import with_loss
from fastcpd.solvers.prior.update import Prior, held_update, scales_between
from fastcpd.tensors.coo import from_sorted
from fastcpd.tensors.labels import absent

_MOST_UPDATES = 500  # rows that are not collinear need under twenty
_STILL = 100  # a change of this many eps is rounding; so is one of ten √eps that has stopped shrinking
_REACH_POWER = 0.45  # of the largest float, so that a square cannot overflow
# Of a column's largest entry. Where the model must be positive, held factors are raised to it, so every event counts.
_LEAST_RATE = 1e-12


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


def _with_all_labels(data: Observations, fit: CPResult, mode: int) -> Observations:
    """A table has no row for a label with no entries, so its tensor gets empty slices for the fit's other labels."""
    tensor, labels = data.tensor, dict(data.labels or {})
    if not (data.is_sparse and labels and hasattr(tensor, "labels")):
        return data
    shape = dict(zip(labels, tensor.shape, strict=True))
    for other, (name, known) in enumerate((fit.labels or {}).items()):
        own = labels.get(name)
        if other != mode and known is not None and own is not None and not len(absent(own, known)):
            labels[name] = whole = np.concatenate([own.astype(known.dtype), absent(known, own)])
            shape[name] = len(whole)
    return data.replace(tensor=from_sorted(tensor.indices, tensor.values, tuple(shape.values())), labels=labels)


def _shared_mask(mask: Mask, data: Observations, mode: int, weighted: bool, penalised: bool) -> Mask:
    """What a mask says of every sample, for new ones. Its weights count only if `weighted`.

    Scaling all the weights of one sample leaves its scores alone, unless they are `penalised`.
    """
    shared = mask.shared_gaps(mode, data.shape)
    listed = mask.only_weights().cells
    if not weighted or (mask.weights is None and listed is None):
        return shared
    if listed is None and (weights := mask.shared_weights(mode, up_to_scale=not penalised)) is not None:
        return shared.replace(weights=weights)
    raise ValueError(
        "the fit's entry_weights differ from sample to sample, so those of new samples are not known; "
        "pass entry_weights for new, which may be ones"
    )


def _shrinkage(fit: CPResult, mode: int) -> list[Ridge]:
    """A `Ridge` for each column that the fit shrank through its norm, which says nothing of a single row.

    That is a column held to norm 1 beside a penalty, or one with `GroupLasso` or a `Custom` penalty. The ridge has
    the same gradient along the column.
    """
    multipliers, factor = fit.setting.multipliers, fit.model.factors[mode]
    if multipliers is None:
        return []
    rank, stack = len(multipliers), fit.setting.constraints[mode]
    assignment = assign(with_loss(fit.setting.constraints, fit.loss), fit.shape, rank, factor.dtype)
    shrunk, left = assignment.terms["in_ball"][mode] > 0, multipliers.copy()
    for constraint in stack:
        members = constraint.members(rank)
        shrunk[members] |= constraint.bounds_norm
        if constraint.row_wise and constraint.degree:
            left[members] -= constraint.degree * constraint.penalty(factor[:, members])
    shrunk &= assignment.penalised.any(axis=0) & (left > 0) & factor.any(axis=0)
    return [Ridge(left[r] / (2 * square), r) for r, square in enumerate(column_squares(factor)) if shrunk[r]]


def _start(problem: solvers.Problem, model: CPModel, mode: int) -> solvers.State:
    """Each sample starts as the mean of the fitted ones, which is feasible, or as zero if nothing of it is known."""
    factors = [factor.astype(problem.dtype) for factor in model.factors]
    if problem.loss.nonnegative:
        factors = [np.maximum(factor, _LEAST_RATE * factor.max(axis=0)) for factor in factors]
    scores = np.repeat(factors[mode].mean(axis=0, keepdims=True), problem.shape[mode], axis=0)
    scores[problem.tensor.unseen[mode]] = 0
    factors[mode] = within(problem, mode, scores)
    # Spread over the held modes, so that none of them overflows when it is squared.
    with np.errstate(over="ignore"):
        weights = model.weights.real.astype(np.float64) * problem.scale
    largest, reach = float(np.abs(weights).max()), float(np.finfo(problem.dtype).max) ** _REACH_POWER
    if largest and not 1 / reach < largest / (problem.tensor.full_norm or 1) < reach:
        raise ValueError(f"new and the fit's weights differ in size by more than {reach:.0e}; rescale new")
    share = np.abs(weights) ** (1 / (len(factors) - 1))
    for count, other in enumerate(other for other in range(len(problem.shape)) if other != mode):
        factors[other] = scaled(factors[other], share if count else share * np.sign(weights), problem.dtype)
    return solvers.State(factors)


def _update(
    problem: solvers.Problem, start: solvers.State, fit: CPResult, alignment: Alignment, mode: int
) -> solvers.BlockStep:
    """The block update, under the fit's prior if it has one."""
    if (prior := fit.setting.prior) is None:
        return solvers.block_update(problem)
    old, new = alignment.factors(fit.model.factors), list(start.factors)
    old[mode] = new[mode] = np.ones((1, problem.rank))  # scores keep the fit's scale
    scales, variances, modes = scales_between(old, new), alignment.factors(prior.variances), list(alignment.modes)
    variances[mode] = np.zeros((problem.shape[mode], problem.rank))
    return held_update(problem, Prior(prior.means[modes], prior.ridges[modes], variances).rescaled(scales))


def _settled(problem: solvers.Problem, update: solvers.BlockStep, state: solvers.State, mode: int) -> solvers.State:
    """Repeat the block update until every row stands still. The objective could tell only half the digits."""
    last = np.inf
    for _ in range(_MOST_UPDATES):
        old, state = state.factors[mode], update(state, mode)
        sizes = np.maximum(np.abs(old), np.abs(state.factors[mode])).max(axis=1)
        change = float((np.abs(state.factors[mode] - old).max(axis=1) / np.where(sizes > 0, sizes, 1)).max())
        if change < _STILL * problem.eps or last <= change < math.sqrt(_STILL * problem.eps):
            return state
        last = change
    warnings.warn("the scores did not converge; the components may be collinear", ConvergenceWarning, stacklevel=3)
    return state


def project(fit: CPResult, new: Any, mode: Any = 0, *, observed: Any = None, entry_weights: Any = None) -> Projection:
    """Fit new rows of one factor, with the weights and the other factors held.

    The fit's loss is used, and those of the mode's constraints that act on each row alone:
    bounds, `L1`, `Ridge` and `Simplex(axis=1)`. Under penalties or a prior, scores are shrunk as the fit's own were.
    Cells that the fit was told to ignore in every sample are ignored, and weights that all samples share are used.

    Parameters
    ----------
    fit : CPResult
    new : array_like or sparse tensor
        Shaped as the fitted tensor, but for `mode`. A sparse one is read as the fitted one was.
        Labelled data is aligned with the fit, and the scores are in the order of its samples.
    mode : int or name
        The mode of the samples.
    observed, entry_weights
        For `new`, as in `cp`. `observed` hides more cells, and `entry_weights` replaces the fit's weights.

    Returns
    -------
    Projection

    Examples
    --------
    >>> fit = fc.cp(fc.outer([[3, 4], [1, 2, 3], [1, 1]]), 1)
    >>> fc.project(fit, [[[6, 6], [12, np.nan], [18, 18]]]).scores.round(6)
    array([[1.2]])
    """
    own_mode = cp_fit(fit).mode(mode)
    data = take_in(new, observed, entry_weights, like=fit.labels, stored=fit.setting.mask.stored)
    data = _with_all_labels(data, fit, own_mode)
    alignment = Alignment.of(fit.labels, len(fit.shape), data.labels, "new", free=own_mode)
    model, mode = alignment.model(fit.model), alignment.modes.index(own_mode)
    shape = tuple(map(len, model.factors))
    if len(data.shape) != len(shape) or np.delete(np.not_equal(data.shape, shape), mode).any():
        wanted = ", ".join("n" if other == mode else str(length) for other, length in enumerate(shape))
        raise ValueError(f"new has shape {data.shape}, but the fit needs ({wanted}) for n samples in mode {mode}")
    check_complex(data, model.factors, "new", "the fit")
    mask, penalised = alignment.mask(fit.setting.mask), fit.setting.multipliers is not None or bool(fit.setting.prior)
    data = data.under(_shared_mask(mask, data, mode, entry_weights is None, penalised))

    stack, shrinkage = [each for each in fit.setting.constraints[own_mode] if each.row_wise], _shrinkage(fit, own_mode)
    # With a factorisation of its own, a row finds which of its bounds hold in a few updates.
    data = data.replace(by_slice=True) if stack else data
    problem = solvers.Problem(data, len(model.weights), {mode: stack}, loss=fit.loss, damped=False)
    if shrinkage or problem.constraints.deferred:  # held weights cannot make up for scores outside a box
        ridges = [Ridge(each.strength * problem.scale**2, each.columns) for each in shrinkage]
        stacks = tuple(
            (*own, *ridges) if other == mode else own for other, own in enumerate(problem.constraints.stacks)
        )
        problem = problem.replace(
            constraints=Assignment(stacks, data.shape, problem.rank, problem.dtype, may_defer=False)
        )
    start = _start(problem, model, mode)
    factors = problem.workspace.factors(_settled(problem, _update(problem, start, fit, alignment, mode), start, mode))
    warn_if_unobserved(problem, [mode])
    residuals = problem.tensor.unweighted.slice_residuals(factors, mode)
    squares = problem.tensor.unweighted.slice_residuals([np.zeros_like(factor[:, :1]) for factor in factors], mode)
    return Projection(factors[mode].copy(), np.sqrt(residuals / np.where(squares > 0, squares, np.inf)))
