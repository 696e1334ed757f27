"""What solvers need of a tensor, however it is stored."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from fastcpd.tensors.coo import COO
from fastcpd.tensors.dense import Dense
from fastcpd.tensors.plan import Plan
from fastcpd.tensors.sparse import Sparse

Cells = tuple[np.ndarray, ...]  # an array of indices for each mode


class Storage(Protocol):
    """The tensor `scale` times the user's data."""

    shape: tuple[int, ...]
    dtype: np.dtype
    scale: float
    residual_noise: float  # the share of ‖X‖² that `squared_residual` loses to cancellation

    def converted(self, dtype: np.dtype, scale: float) -> "Storage":
        """The same data, in another precision or at another scale."""

    def plan(self, lower: np.ndarray) -> Plan:
        """A private plan for one fit, with these lower bounds on the columns of its factors."""

    def pieces(self) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], Cells]]]:
        """The stored values, unscaled, in C order, each piece with a map from its positions to cells."""

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """One MTTKRP, with junk columns that pad its rows."""

    def squared_norm(self) -> float:
        """‖X‖²."""

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        """The squared distance to the model with unit weights."""

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        """The map from a matrix, or None for the identity, to X₍ₙ₎X₍ₙ₎ᵀ times it."""


def storage(tensor: np.ndarray | COO, dtype: np.dtype) -> Storage:
    """A checked tensor, to be multiplied in `dtype`."""
    return Sparse(tensor, dtype) if isinstance(tensor, COO) else Dense(tensor, dtype)


def _largest_magnitude(tensor: Storage) -> float:
    largest = 0.0
    for values, cells in tensor.pieces():
        finite = np.isfinite(values)
        if not finite.all():
            place = np.argmin(finite, keepdims=True)
            value, where = values[place].item(), tuple(index.item() for index in cells(place))
            if math.isnan(value):
                raise ValueError(f"tensor has NaN at index {where}; missing values are not supported yet")
            raise ValueError(f"tensor has {value} at index {where}; every value must be finite")
        largest = max(largest, float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest


def in_safe_units(tensor: Storage) -> tuple[Storage, float]:
    """The tensor, finite and scaled by a power of two if its squares need that, and its squared norm."""
    squared_norm, most = tensor.squared_norm(), float(np.finfo(tensor.dtype).max)
    if most**-0.3 < squared_norm < most**0.3 or not (largest := _largest_magnitude(tensor)):
        return tensor, squared_norm
    tensor = tensor.converted(tensor.dtype, math.ldexp(1, min(math.frexp(most)[1] - 1, -math.frexp(largest)[1])))
    squared_norm = tensor.squared_norm()
    if math.sqrt(squared_norm) / tensor.scale > most:
        raise ValueError(f"tensor's norm is too large for {tensor.dtype}, so no weights could hold it; scale it down")
    return tensor, squared_norm


def positive_cells(tensor: Storage, count: int) -> tuple[Cells, np.ndarray]:
    """Up to `count` cells above zero, evenly spread among them, and their scaled values in float64."""
    step = max(1, -(-sum(np.count_nonzero(values > 0) for values, _ in tensor.pieces()) // count))
    seen, found = 0, []
    for values, cells in tensor.pieces():
        places = np.flatnonzero(values > 0)
        chosen, seen = places[-seen % step :: step], seen + len(places)
        found.append((values[chosen].astype(np.float64) * tensor.scale, *cells(chosen)))
    values, *indices = map(np.concatenate, zip(*found, strict=True))
    return tuple(indices), values
