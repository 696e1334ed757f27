"""`core_consistency`: whether the data call for interactions between a model's components."""

import functools
import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra.products import identity_tensor
from fastcpd.analysis.matching import cp_model, unit_columns
from fastcpd.data.alignment import Alignment, labelled_model
from fastcpd.data.intake import take_in
from fastcpd.data.observations import Observations
from fastcpd.fitting.results import Result, check_shape, fitted_data
from fastcpd.storage.base import Factors
from fastcpd.storage.scans import refuse_infinity

_DEPENDENT = 1e-14  # singular values below this share of the largest are rounding


@np.errstate(invalid="ignore", over="ignore")  # infinite data is refused afterwards
def _core_of(weight: float, part: Any, both: Factors) -> np.ndarray:
    return part.blended_core(*([rows[:, half] for rows in both] for half in (0, 1)), weight)


def _full_weight(data: Observations, factors: Factors) -> float:
    """The weight from which a cell counts in full: the mean, over the cells or over the signal, whichever is less.

    Under weights such as 1/x² the cells that hold the signal are the lightest. Filled from the model, they would
    agree with any model.
    """
    if data.weights is None:
        return 1.0
    tensor = data.storage(checks.FLOAT64)
    with np.errstate(all="ignore"):
        over_signal = tensor.squared_norm / (tensor.known_share * np.prod([f.T @ f for f in factors], 0).sum())
    return min(data.ordinary_weight(), over_signal if over_signal > 0 else math.inf)


def _least_squares_core(data: Observations, factors: Factors) -> np.ndarray:
    """The tensor, filled from the model, times each factor's pseudo-inverse. It is a sum over chunks."""
    both = [np.stack([factor.T, np.linalg.pinv(factor, rtol=_DEPENDENT)]).transpose(2, 0, 1) for factor in factors]
    core = data.sum_parts(functools.partial(_core_of, _full_weight(data, factors)), both)
    if not np.isfinite(core).all():
        refuse_infinity(data.storage(checks.FLOAT64))
    return core


def core_consistency(tensor: Any, model: Any, *, observed: Any = None) -> float:
    """CORCONDIA in percent: 100 (1 - ‖G - I‖² / rank), where G is the least-squares Tucker core for the factors.

    It is near 100 if the components suit the data, and falls, often far below 0, when there are too
    many. The scale is put in mode 0, and missing cells are filled from the model. So is a cell whose
    weight is below that of the signal, in proportion. Offsets are left out of G.

    Parameters
    ----------
    tensor : array_like or sparse tensor
    model : CP model or CPResult
        A fit brings its labels, its weights, and the cells that it was told are missing.
    observed : array_like or "stored", optional
        As in `cp`.

    Returns
    -------
    float
        At most 100.

    Examples
    --------
    >>> x = fc.outer([[1, 2], [1, 2, 3], [1, 1]]) + fc.outer([[1, 0], [3, 0, 1], [0, 1]])
    >>> round(fc.core_consistency(x, fc.cp(x, 2)))
    100
    """
    if isinstance(model, Result):
        weights, given = cp_model(model, "model")
        data, alignment = fitted_data(model, tensor, observed)
    else:
        data = take_in(tensor, observed)
        model, labels = labelled_model(model, "model", data.labels, may_be_complex=True)
        weights, given = cp_model(model, "model")
        alignment = Alignment.of(labels, len(given), data.labels, "tensor", "model")
    units, norms = zip(*map(unit_columns, given), strict=True)
    factors = alignment.factors([units[0] * (weights * math.prod(norms)), *units[1:]])
    check_shape(data, factors, "model")
    rank, order = len(weights), len(factors)
    checks.fits_in_memory(3 * 8 * rank**order, f"the core of a rank-{rank} model with {order} modes")
    if rank > order and all((np.delete(f[:, -order:], n, axis=1) == 1).all() for n, f in enumerate(given)):
        rank -= order  # no core tells the offsets' equal columns apart
    misfit = _least_squares_core(data, factors)[(slice(rank),) * order] - identity_tensor(rank, order)
    return float(100 * (1 - np.vdot(misfit, misfit).real / rank))
