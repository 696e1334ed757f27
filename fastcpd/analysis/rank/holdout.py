"""Cells that a fit is not shown, and how well a model predicts them."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcpd.algebra.evaluation import predict
from fastcpd.checks import doubled
from fastcpd.data.observations import Observations
from fastcpd.losses import Loss, as_loss
from fastcpd.models import CPModel
from fastcpd.storage.base import Origin
from fastcpd.tensors.coo import COO

_MOST_CELLS = 1 << 18  # more would not change a choice
_FLOOR = 0.01  # the share of the mean below which no model is believed, so that no one cell decides


class HeldOut(NamedTuple):
    """The data without some known cells; and those cells, as rows of indices, with their values and weights."""

    rest: Observations
    coords: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    stored: int  # all the values that the data stores


def _drawn(part: Any, origin: Origin, share: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    stored = part.stored_count
    drawn = np.sort(rng.choice(stored, math.ceil(share * stored), replace=False, shuffle=False))
    cells, values, weights = part.entries_at(drawn)
    known = ~np.isnan(values)
    return np.transpose(cells)[known] + origin, values[known], weights[known]


def hold_out(data: Observations, share: float, rng: np.random.Generator) -> HeldOut:
    """Hide about that share of the known cells, at random. Of a sparse tensor, only stored ones are hidden."""
    counts = data.map_parts(lambda part, _: (part.stored_count, part.known_count()))
    stored, known = map(sum, zip(*counts, strict=True))
    share = min(share, _MOST_CELLS / max(1, known))
    # A stream for each chunk, so that their order does not matter. A single part draws from `rng` itself.
    seed = int(rng.integers(1 << 62)) if len(counts) > 1 else None
    found = data.map_parts(
        lambda part, origin: _drawn(
            part, origin, share, rng if seed is None else np.random.default_rng([seed, *origin])
        )
    )
    coords, values, weights = map(np.concatenate, zip(*found, strict=True))
    if len(values) < 2 or (len(values) == known and (data.stored or not data.is_sparse)):
        raise ValueError(f"tensor has too few known cells to hold out a share of {share}")
    return HeldOut(data.reweighted(COO(coords, np.zeros(len(coords)), data.shape)), coords, values, weights, stored)


def _deviance_at_zeros(data: Observations, model: CPModel, loss: Loss) -> float:
    """Its sum over the cells that a sparse tensor does not store."""

    def at_entries(part: Any, rows: Any) -> float:
        predicted = predict((model.weights, rows), np.transpose(part.tensor.indices))
        return float(
            loss.deviance(np.zeros(len(predicted)), np.where(predicted, predicted, np.finfo(float).tiny)).sum()
        )

    return max(0.0, loss.total_at_zeros(model) - data.sum_parts(at_entries, model.factors))


def losses(held: HeldOut, model: CPModel, loss: Any) -> np.ndarray:
    """Each held-out cell's deviance, as a share of the whole deviance of the loss's null model.

    Where a sparse tensor's absent cells are zeros, each held-out cell carries its share of theirs.
    """
    loss = as_loss(loss)
    unit = (np.abs(held.values).max(initial=0) if loss.least_squares else 0) or 1  # so that no square overflows
    dtype = doubled(model.weights.dtype)
    model = CPModel(model.weights.astype(dtype) / unit, [factor.astype(dtype) for factor in model.factors])
    values, predicted, zeros, at_zeros = held.values / unit, predict(model, held.coords), 0.0, 0.0
    if held.rest.is_sparse and not held.rest.stored:  # both for each stored cell
        zeros = math.prod(held.rest.shape) / held.stored - 1
        at_zeros = _deviance_at_zeros(held.rest, model, loss) / held.stored
    null = np.full(len(values), loss.null_model(values.mean() / (1 + zeros) or 1))
    own = loss.deviance(values, np.maximum(predicted, _FLOOR * null) if loss.nonnegative else predicted)
    whole = held.weights @ loss.deviance(values, null) + (zeros and zeros * loss.deviance(0 * values, null).sum())
    return (held.weights * own + at_zeros) / (whole or 1)
