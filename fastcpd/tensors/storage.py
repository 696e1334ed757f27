"""What solvers need of a tensor, however it is stored."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from fastcpd.tensors.coo import COO
from fastcpd.tensors.dense import Dense
from fastcpd.tensors.plan import Plan
from fastcpd.tensors.sorting import narrowed
from fastcpd.tensors.sparse import Sparse

Cells = tuple[np.ndarray, ...]  # an array of indices for each mode
# Takes factors and a mode to ranges of its rows, each with a packed matrix for every row.
RowGrams = Callable[[Sequence[np.ndarray], int], Iterator[tuple[slice, np.ndarray]]]


class Storage(Protocol):
    """The tensor `scale` times the user's data.

    Unless it is `complete`, cells have weights, 0 where they are missing. Products then see each
    value times its weight, and squares are weighted.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    scale: float
    complete: bool
    residual_noise: float  # the share of ‖X‖² that `squared_residual` loses to cancellation

    def converted(self, dtype: np.dtype, scale: float) -> "Storage":
        """The same data, in another precision or at another scale."""

    def plan(self, rank: int) -> Plan:
        """A private plan for one fit."""

    def pieces(self) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], Cells]]]:
        """The stored values, unscaled, in C order, each piece with a map from its positions to cells.

        A missing one is NaN or 0.
        """

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """One MTTKRP, with junk columns that pad its rows."""

    @property
    def squared_norm(self) -> float:
        """‖X‖²."""

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        """The squared distance to the model with unit weights."""

    def slice_residuals(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The same for each slice, where all weights are 0 or 1."""

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        """The map from a matrix, or None for the identity, to X₍ₙ₎X₍ₙ₎ᵀ times it."""


class Incomplete(Storage, Protocol):
    """What a storage adds if its cells have weights."""

    def unweighted(self) -> "Incomplete":
        """The same known cells, each with weight 1."""

    def exposure(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The MTTKRP of the weights, with no padding."""

    def row_grams(self, plan: Plan) -> RowGrams:
        """For one fit, the Gram matrix of each slice's known Khatri-Rao rows, weighted."""

    @property
    def coverage(self) -> list[np.ndarray]:
        """For each mode, the sum of the weights in each slice."""


def storage(tensor: np.ndarray | COO, dtype: np.dtype) -> Storage:
    """A checked tensor, to be multiplied in `dtype`."""
    return Sparse(tensor, dtype) if isinstance(tensor, COO) else Dense(tensor, dtype)


def refuse_cells(tensor: Storage, bad: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    """Raise for the first value that is `bad`."""
    for values, cells in tensor.pieces():
        if (found := bad(values)).any():
            place = np.argmax(found, keepdims=True)
            where = tuple(index.item() for index in cells(place))
            raise ValueError(f"tensor has {values[place].item()} at index {where}; {rule}")


def cells_where(tensor: Storage, chosen: Callable[[np.ndarray], np.ndarray]) -> tuple[Cells, np.ndarray]:
    """The cells whose values are `chosen`, in C order, and those values."""
    found = []
    for values, cells in tensor.pieces():
        places = np.flatnonzero(chosen(values))
        found.append((values[places], *narrowed(cells(places), tensor.shape)))
    values, *columns = map(np.concatenate, zip(*found, strict=True))
    return tuple(columns), values


def _largest_magnitude(tensor: Storage) -> float:
    refuse_cells(tensor, np.isinf, "every value must be finite, or NaN if it is missing")
    extremes = (pick.reduce(values, initial=0) for values, _ in tensor.pieces() for pick in (np.fmax, np.fmin))
    return max(abs(float(extreme)) for extreme in extremes)


def in_safe_units(tensor: Storage, may_scale: bool) -> Storage:
    """The tensor, known to be finite, and scaled by a power of two if its squares need that."""
    most = float(np.finfo(tensor.dtype).max)
    reach = most ** (0.3 if may_scale or tensor.dtype == np.float64 else 0.75)
    if 1 / reach < tensor.squared_norm < reach or not (largest := _largest_magnitude(tensor)):
        return tensor
    if not may_scale:
        raise ValueError(
            f"tensor's values, up to {largest:.3g}, are too {'large' if largest > 1 else 'small'} for {tensor.dtype} "
            "under this loss and these constraints, which depend on its units; rescale it"
        )
    tensor = tensor.converted(tensor.dtype, math.ldexp(1, min(math.frexp(most)[1] - 1, -math.frexp(largest)[1])))
    if math.sqrt(tensor.squared_norm) / tensor.scale > most:
        raise ValueError(f"tensor's norm is too large for {tensor.dtype}, so no weights could hold it; scale it down")
    return tensor


def positive_cells(tensor: Storage, count: int) -> tuple[Cells, np.ndarray]:
    """Up to `count` cells above zero, evenly spread among them, and their scaled values in float64."""
    step = max(1, -(-sum(np.count_nonzero(values > 0) for values, _ in tensor.pieces()) // count))
    seen = 0

    def chosen(values: np.ndarray) -> np.ndarray:
        nonlocal seen
        places, picked = np.flatnonzero(values > 0), np.zeros(len(values), bool)
        picked[places[-seen % step :: step]], seen = True, seen + len(places)
        return picked

    cells, values = cells_where(tensor, chosen)
    return cells, values.astype(np.float64) * tensor.scale
