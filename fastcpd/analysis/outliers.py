"""`outliers`: the slices that pull a fit, and those that it does not describe."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.analysis.matching import unit_columns
from fastcpd.fitting.results import Result, any_fit, fitted_data
from fastcpd.models import CPModel, is_identity, summands
from fastcpd.storage.scans import in_safe_units


@dataclass(frozen=True, eq=False, repr=False)
class Outliers:
    """Measures of each slice of one mode, in the fit's order.

    Attributes
    ----------
    leverage : ndarray
        From 0 to 1: how far the slice's row of the factor lies from the others. It sums to the factor's rank.
    residual : ndarray
        The slice's deviance, under the fit's loss and weights: by default, the sum of squares of data - model.
    name : hashable
        The mode's.
    labels : ndarray
        Each slice's label, or its index.
    excess : ndarray
        `residual` for each known cell, or for counts each event, over that of the median slice.
    """

    leverage: np.ndarray
    residual: np.ndarray
    name: Hashable
    labels: np.ndarray
    excess: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __repr__(self) -> str:
        highest = (
            f"highest {measure} {values.max():.3g} at {self.labels[values.argmax()]}"
            for measure, values in (("leverage", self.leverage), ("residual", self.residual))
        )
        return f"Outliers({len(self.labels)} slices of {self.name}, {', '.join(highest)})"


def _leverage(factor: np.ndarray) -> np.ndarray:
    """The diagonal of the projection onto the columns, which may be dependent."""
    if is_identity(factor):
        return np.ones(len(factor))
    basis, values, _ = np.linalg.svd(unit_columns(factor.astype(checks.doubled(factor.dtype)))[0], full_matrices=False)
    return np.square(np.abs(basis[:, values > values.max() * len(values) * np.finfo(factor.dtype).eps])).sum(axis=1)


def _excess(deviances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A slice with no known cell has none. If most slices are fitted exactly, the others' is infinite."""
    rates = deviances / np.where(sizes > 0, sizes, np.inf)
    median = np.median(rates[sizes > 0]) if sizes.any() else 0
    return rates / median if median else np.where(rates > 0, np.inf, 0)


def outliers(fit: Result, tensor: Any, mode: Any = 0, *, observed: Any = None) -> Outliers:
    """The leverage, the residual and the excess residual of each slice of one mode.

    Parameters
    ----------
    fit : CPResult or TuckerResult
    tensor : array_like or sparse tensor
        The data of the fit. The fit's weights are used, and cells that it was told are missing do not count.
    mode : int or name
        The mode of the slices.
    observed : array_like or "stored", optional
        As in `cp`, in place of the fit's.

    Returns
    -------
    Outliers

    Examples
    --------
    >>> x = fc.outer([[1, 2, 1, 2], [1, 2, 3], [1, 1]])
    >>> x[2, 0, 0] += 1
    >>> int(fc.outliers(fc.cp(x, 1), x).residual.argmax())
    2
    """
    mode = any_fit(fit).mode(mode)
    data, alignment = fitted_data(fit, tensor, observed)
    stored, place = data.storage(checks.FLOAT64), alignment.modes.index(mode)
    safe = in_safe_units(stored, True)
    # Never scaled up: squares that underflow would do so on the way back too, and a larger model could overflow.
    stored = safe if safe.scale < 1 and fit.loss.least_squares else stored
    first, *others = (factor.astype(checks.doubled(factor.dtype)) for factor in summands(alignment.model(fit.model)))
    data_fit, (residual, sizes) = fit.loss.bind(stored, first.shape[1]), np.empty((2, fit.shape[mode]))
    residual[alignment.rows[place]] = data_fit.slice_deviances([first * stored.scale, *others], place)
    sizes[alignment.rows[place]] = data_fit.slice_sizes(place)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        excess, residual = _excess(residual, sizes), residual / stored.scale / stored.scale
    factor = fit.model.factors[mode]
    leverage = _leverage(factor * (fit.model.weights != 0) if isinstance(fit.model, CPModel) else factor)
    name, labels = list(fit.dimensions.items())[mode]
    return Outliers(leverage, residual, name, np.arange(len(factor)) if labels is None else labels.copy(), excess)
