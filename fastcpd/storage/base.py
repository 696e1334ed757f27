"""What solvers need of a tensor, however it is stored."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar, cast

import numpy as np

from fastcpd.storage.dense import Dense
from fastcpd.storage.plan import Plan
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.coo import COO

Found = TypeVar("Found")
Cells = tuple[np.ndarray, ...]  # an array of indices for each mode
Origin = tuple[int, ...]  # where the first cell of a part lies in the whole tensor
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


class Local(Storage, Protocol):
    """What a storage adds if all of it is at hand. One that is not has `in_parts` instead."""

    def pieces(self) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], Cells]]]:
        """The stored values, unscaled, in C order, each piece with a map from its positions to cells.

        A missing one is NaN or 0.
        """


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


def storage(tensor: np.ndarray | COO, dtype: np.dtype) -> Local:
    """A checked tensor, to be multiplied in `dtype`."""
    return Sparse(tensor, dtype) if isinstance(tensor, COO) else Dense(tensor, dtype)


def in_parts(tensor: Storage, function: Callable[[Local, Origin], Found]) -> list[Found]:
    """What `function` finds in each chunk, where that chunk lies; or in the whole, if it is at hand."""
    if hasattr(tensor, "in_parts"):
        return tensor.in_parts(function)
    return [function(cast(Local, tensor), (0,) * len(tensor.shape))]
