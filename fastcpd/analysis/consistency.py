"""`core_consistency`: whether the data call for interactions between a model's components."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra.evaluation import predict, to_tensor
from fastcpd.algebra.products import identity_tensor
from fastcpd.analysis.matching import cp_model, unit_columns
from fastcpd.data.intake import take_in
from fastcpd.data.observations import Observations
from fastcpd.data.parts import sum_of_parts
from fastcpd.fitting.alignment import check_shape, fitted_data
from fastcpd.fitting.results import Result
from fastcpd.storage.dense import Dense, gaps_filled
from fastcpd.storage.scans import refuse_infinity
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import sparse_columns
from fastcpd.tensors.boxes import model_tiles
from fastcpd.tensors.coo import COO

Matrices = list[np.ndarray]
_DEPENDENT = 1e-14  # singular values below this share of the largest are rounding


def _dense_core(tensor: np.ndarray, factors: Matrices, duals: Matrices) -> np.ndarray:
    """Only where a gap makes the plain product NaN is it taken a box at a time, each with its gaps filled."""
    core = Dense(tensor, checks.FLOAT64).projected(duals)
    if np.isnan(core).any():
        core = np.zeros(core.shape)
        for tile, model in model_tiles(factors):
            rows = [dual[some] for dual, some in zip(duals, tile, strict=True)]
            core += Dense(gaps_filled(tensor[tile], model), checks.FLOAT64).projected(rows)
    return core


def _sparse_product(tensor: COO, duals: Matrices) -> np.ndarray:
    """The tensor times every transposed dual."""
    pieces = sparse_columns(Sparse(tensor, checks.FLOAT64), duals, 0)
    return np.hstack([duals[0].T @ columns for _, columns in pieces]).reshape([duals[0].shape[1]] * len(duals))


def _sparse_core(tensor: COO, stored: bool, factors: Matrices, duals: Matrices) -> np.ndarray:
    """If absent cells are missing, the filled tensor is the model plus a sparse residual."""
    gaps = np.isnan(tensor.values)
    if not (stored or gaps.any()):
        return _sparse_product(tensor, duals)
    model = predict((None, factors), np.transpose(tensor._indices))
    values = np.where(gaps, model, tensor.values) - (model if stored else 0)
    core = _sparse_product(COO._of_sorted(tensor._indices, values, tensor.shape), duals)
    if stored:
        core += to_tensor((None, [dual.T @ factor for dual, factor in zip(duals, factors, strict=True)]))
    return core


@np.errstate(invalid="ignore", over="ignore")  # infinite data is refused afterwards
def _core_of(data: Observations, both: Matrices) -> np.ndarray:
    factors, duals = ([rows[:, half] for rows in both] for half in (0, 1))
    if isinstance(data.tensor, COO):
        return _sparse_core(data.tensor, data.stored, factors, duals)
    return _dense_core(data.tensor, factors, duals)


def _least_squares_core(data: Observations, factors: Matrices) -> np.ndarray:
    """The filled tensor times each factor's pseudo-inverse, the transpose of its dual. It is a sum over chunks."""
    both = [np.stack([factor.T, np.linalg.pinv(factor, rtol=_DEPENDENT)]).transpose(2, 0, 1) for factor in factors]
    core = sum_of_parts(data, _core_of, both)
    if not np.isfinite(core).all():
        refuse_infinity(data.storage(checks.FLOAT64))
    return core


def core_consistency(tensor: Any, model: Any, *, observed: Any = None) -> float:
    """CORCONDIA in percent: 100 (1 - ‖G - I‖² / rank), where G is the least-squares Tucker core for the factors.

    It is near 100 if the components suit the data, and falls, often far below 0, when there are too
    many. The scale is put in mode 0, and missing cells are filled from the model.

    Parameters
    ----------
    tensor : array_like or sparse tensor
    model : CP model or CPResult
        A fit brings its labels, and the cells that it was told are missing.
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
    weights, given = cp_model(model, "model")
    units, norms = zip(*map(unit_columns, given), strict=True)
    factors = [units[0] * (weights * math.prod(norms)), *units[1:]]
    if isinstance(model, Result):
        data, alignment = fitted_data(model, tensor, observed)
        factors = alignment.factors(factors)
    else:
        check_shape(data := take_in(tensor, observed), factors, "model")
    rank, order = len(weights), len(factors)
    checks.fits_in_memory(3 * 8 * rank**order, f"the core of a rank-{rank} model with {order} modes")
    misfit = _least_squares_core(data, factors) - identity_tensor(rank, order)
    return float(100 * (1 - np.vdot(misfit, misfit) / rank))
