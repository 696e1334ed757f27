"""`match`: how alike the components of two models are."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.data.alignment import Alignment, labelled_model
from fastcpd.kernels.update.complex_factors import split
from fastcpd.models import CPModel, as_model
from fastcpd.solvers.cp.normalize import reciprocal


class Match(NamedTuple):
    """The best pairing of two models' components.

    Attributes
    ----------
    score : float
        The mean over the pairs of the product of |cosines|, from 0 to 1.
    permutation : ndarray
        `factor[:, permutation]` puts the second model's columns in the first's order. Any without a partner come last.
    """

    score: float
    permutation: np.ndarray


def cp_model(model: Any, name: str) -> CPModel:
    """A CP model or a fit's, checked, in double precision."""
    checked = as_model(model, name, may_be_complex=True)
    if not isinstance(checked, CPModel):
        raise TypeError(f"{name} must be a CP model, not a Tucker model")
    if not all(np.isfinite(array).all() for array in (checked.weights, *checked.factors)):
        raise ValueError(f"{name} has values that are not finite")
    dtype = checks.doubled(checked.weights.dtype)
    return CPModel(checked.weights.astype(dtype), [factor.astype(dtype) for factor in checked.factors])


def unit_columns(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns at norm 1, or 0, and their norms. No square overflows."""
    columns = split(factor.T.copy())  # NumPy is slow along short rows
    peaks = np.maximum(columns.max(axis=1), -columns.min(axis=1))
    columns /= np.where(peaks > 0, peaks, 1)[:, None]
    norms = np.sqrt(np.einsum("ri,ri->r", columns, columns))
    columns *= reciprocal(norms)[:, None]
    return columns.view(factor.dtype).T, norms * peaks


def cosine_products(first: list[np.ndarray], second: list[np.ndarray]) -> np.ndarray:
    """For each component of one model and each of another, the product over the modes of their cosines."""
    return np.prod(
        [unit_columns(a)[0].conj().T @ unit_columns(b)[0] for a, b in zip(first, second, strict=True)], axis=0
    )


def match(model_a: Any, model_b: Any) -> Match:
    """Pair the components of two CP models by optimal assignment, whatever their order, signs, phases and scales.

    Parameters
    ----------
    model_a, model_b : CP model or CPResult
        Of one shape. Labelled fits and factors are aligned. If the ranks differ, the lower sets the number of pairs.

    Returns
    -------
    Match

    Examples
    --------
    >>> factors = [np.array([[1.0, 0], [1, 2]])] * 3
    >>> found = fc.match((None, factors), (None, [-3 * factor[:, ::-1] for factor in factors]))
    >>> round(found.score, 6), found.permutation
    (1.0, array([1, 0]))
    """
    from scipy.optimize import linear_sum_assignment  # noqa: PLC0415 - slow to import

    model_b, labels_b = labelled_model(model_b, "model_b", getattr(model_a, "labels", None), may_be_complex=True)
    model_a, labels_a = labelled_model(model_a, "model_a", labels_b, may_be_complex=True)
    a, b = cp_model(model_a, "model_a").factors, cp_model(model_b, "model_b").factors
    a = Alignment.of(labels_a, len(a), labels_b, "model_b").factors(a)
    if (shape_a := tuple(map(len, a))) != (shape_b := tuple(map(len, b))):
        raise ValueError(f"model_a has shape {shape_a}, but model_b has shape {shape_b}")
    ranks = a[0].shape[1], b[0].shape[1]
    checks.fits_in_memory(16 * len(a) * math.prod(ranks), f"matching models of ranks {ranks}")
    likeness = np.minimum(np.abs(cosine_products(a, b)), 1)
    rows, columns = linear_sum_assignment(likeness, maximize=True)
    unpaired = np.setdiff1d(np.arange(likeness.shape[1]), columns)
    return Match(float(likeness[rows, columns].mean()), np.concatenate([columns, unpaired]))
