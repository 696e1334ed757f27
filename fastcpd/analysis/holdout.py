"""Cells that a fit is not shown, and how well a model predicts them."""

import math
from typing import NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.algebra.evaluation import predict
from fastcpd.models import CPModel
from fastcpd.tensors.coo import COO
from fastcpd.tensors.observations import Observations

_MOST_CELLS = 1 << 18  # more would not change a choice
_FLOOR = 0.01  # the share of the mean count below which no model is believed, so that no one cell decides


class HeldOut(NamedTuple):
    """The data without some known cells; and those cells, as rows of indices, with their values and weights."""

    rest: Observations
    coords: np.ndarray
    values: np.ndarray
    weights: np.ndarray | float


def hold_out(data: Observations, share: float, rng: np.random.Generator) -> HeldOut:
    """Hide about that share of the known cells, at random. Of a sparse tensor, only stored ones are hidden."""
    tensor = data.tensor
    values = np.array(tensor.values if isinstance(tensor, COO) else tensor, checks.working_dtype(tensor))
    share = min(share, _MOST_CELLS / max(1, int(np.count_nonzero(values == values))))
    drawn = np.sort(rng.choice(values.size, math.ceil(share * values.size), replace=False, shuffle=False))
    cells = np.unravel_index(drawn[~np.isnan(values.flat[drawn])], values.shape)
    held, values[cells] = values[cells].astype(np.float64), np.nan
    weights = None if data.weights is None else np.where(np.isnan(values), 0, data.weights)
    if weights is not None and weights.strides != values.strides:
        values, weights = np.ascontiguousarray(values), np.ascontiguousarray(weights)
    coords = [column[cells] for column in tensor._indices] if isinstance(tensor, COO) else cells
    rest = COO._of_sorted(tensor._indices, values, tensor.shape) if isinstance(tensor, COO) else values
    held_weights = 1.0 if data.weights is None else data.weights[cells].astype(np.float64)
    return HeldOut(data._replace(tensor=rest, weights=weights), np.transpose(coords), held, held_weights)


def _deviance(counts: np.ndarray, means: np.ndarray | float) -> np.ndarray:
    """Half the Poisson deviance."""
    return means - counts + counts * np.log(np.where(counts > 0, counts / means, 1))


def _mass_at_zeros(tensor: COO, model: CPModel, power: int) -> float:
    """The sum of the model, or of its square, over the cells that are not stored."""
    weights, factors = model
    if power == 1:
        whole = weights @ math.prod(factor.sum(axis=0) for factor in factors)
    else:
        whole = weights @ math.prod(factor.T @ factor for factor in factors) @ weights
    return max(0.0, whole - np.sum(predict(model, np.transpose(tensor._indices)) ** power))


def losses(held: HeldOut, model: CPModel, loss: str) -> np.ndarray:
    """Each held-out cell's loss, as a share of the whole loss of no model: of zero, or for counts of their mean.

    Where a sparse tensor's absent cells are zeros, each held-out cell carries its share of their loss.
    """
    tensor, counts = held.rest.tensor, loss == "poisson"
    unit = np.abs(held.values).max(initial=0) or 1
    model = CPModel(model.weights.astype(np.float64) / unit, [factor.astype(np.float64) for factor in model.factors])
    values, predicted, zeros, at_zeros = held.values / unit, predict(model, held.coords), 0.0, 0.0
    if isinstance(tensor, COO) and not held.rest.stored:  # both for each stored cell
        zeros = math.prod(tensor.shape) / tensor.nnz - 1
        at_zeros = _mass_at_zeros(tensor, model, 1 if counts else 2) / tensor.nnz
    if counts:
        mean = values.mean() / (1 + zeros) or 1
        own = _deviance(values, np.maximum(predicted, _FLOOR * mean))
        null = held.weights * _deviance(values, mean) + zeros * mean
    else:
        own, null = np.square(values - predicted), held.weights * np.square(values)
    return (held.weights * own + at_zeros) / (null.sum() or 1)
