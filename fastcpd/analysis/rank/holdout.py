"""Cells that a fit is not shown, and how well a model predicts them."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcpd.algebra.evaluation import predict
from fastcpd.data.intake import ChunkedObservations
from fastcpd.data.observations import Observations
from fastcpd.data.parts import each_part, sum_of_parts, without_cells
from fastcpd.models import CPModel
from fastcpd.storage.base import Origin
from fastcpd.tensors.coo import COO

_MOST_CELLS = 1 << 18  # more would not change a choice
_FLOOR = 0.01  # the share of the mean count below which no model is believed, so that no one cell decides


class HeldOut(NamedTuple):
    """The data without some known cells; and those cells, as rows of indices, with their values and weights."""

    rest: Observations
    coords: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    stored: int  # all the values that the data stores


def _values(part: Observations) -> np.ndarray:
    return part.tensor.values if isinstance(part.tensor, COO) else part.tensor


def _census(part: Observations, _: Origin) -> tuple[int, int]:
    """Stored values, and known ones."""
    return (values := _values(part)).size, int(np.count_nonzero(values == values))


def _drawn(part: Observations, origin: Origin, share: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    tensor, values = part.tensor, _values(part)
    drawn = np.sort(rng.choice(values.size, math.ceil(share * values.size), replace=False, shuffle=False))
    cells = np.unravel_index(drawn, values.shape) if len(drawn) else (drawn,)
    known = ~np.isnan(values[cells])
    cells = tuple(column[known] for column in cells)
    coords = [column[cells] for column in tensor._indices] if isinstance(tensor, COO) else cells
    weights = np.ones(len(cells[0])) if part.weights is None else part.weights[cells].astype(np.float64)
    return np.transpose(coords) + origin, values[cells].astype(np.float64), weights


def hold_out(data: Observations, share: float, rng: np.random.Generator) -> HeldOut:
    """Hide about that share of the known cells, at random. Of a sparse tensor, only stored ones are hidden."""
    stored, known = map(sum, zip(*each_part(data, _census), strict=True))
    share = min(share, _MOST_CELLS / max(1, known))
    if isinstance(data, ChunkedObservations):  # a stream for each chunk, so that their order does not matter
        seed = int(rng.integers(1 << 62))
        found = each_part(
            data, lambda part, origin: _drawn(part, origin, share, np.random.default_rng([seed, *origin]))
        )
    else:
        found = each_part(data, lambda part, origin: _drawn(part, origin, share, rng))
    coords, values, weights = map(np.concatenate, zip(*found, strict=True))
    if len(values) < 2 or (len(values) == known and (data.stored or not data.is_sparse)):
        raise ValueError(f"tensor has too few known cells to hold out a share of {share}")
    return HeldOut(without_cells(data, coords), coords, values, weights, stored)


def _deviance(counts: np.ndarray, means: np.ndarray | float) -> np.ndarray:
    """Half the Poisson deviance."""
    return means - counts + counts * np.log(np.where(counts > 0, counts / means, 1))


def _mass_at_zeros(data: Observations, model: CPModel, power: int) -> float:
    """The sum of the model, or of its square, over the cells that are not stored."""
    weights, factors = model
    if power == 1:
        whole = weights @ math.prod(factor.sum(axis=0) for factor in factors)
    else:
        whole = weights @ math.prod(factor.T @ factor for factor in factors) @ weights

    def at_entries(part: Any, rows: Any) -> float:
        return np.sum(predict((weights, rows), np.transpose(part.tensor._indices)) ** power)

    return max(0.0, whole - sum_of_parts(data, at_entries, factors))


def losses(held: HeldOut, model: CPModel, loss: str) -> np.ndarray:
    """Each held-out cell's loss, as a share of the whole loss of no model: of zero, or for counts of their mean.

    Where a sparse tensor's absent cells are zeros, each held-out cell carries its share of their loss.
    """
    tensor, counts = held.rest.tensor, loss == "poisson"
    unit = np.abs(held.values).max(initial=0) or 1
    model = CPModel(model.weights.astype(np.float64) / unit, [factor.astype(np.float64) for factor in model.factors])
    values, predicted, zeros, at_zeros = held.values / unit, predict(model, held.coords), 0.0, 0.0
    if held.rest.is_sparse and not held.rest.stored:  # both for each stored cell
        zeros = math.prod(tensor.shape) / held.stored - 1
        at_zeros = _mass_at_zeros(held.rest, model, 1 if counts else 2) / held.stored
    if counts:
        mean = values.mean() / (1 + zeros) or 1
        own = _deviance(values, np.maximum(predicted, _FLOOR * mean))
        null = held.weights * _deviance(values, mean) + zeros * mean
    else:
        own, null = np.square(values - predicted), held.weights * np.square(values)
    return (held.weights * own + at_zeros) / (null.sum() or 1)
