"""What solvers need of a tensor, however it is stored."""

import abc
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from fastcpd.checks import FLOAT64, doubled
from fastcpd.kernels.entries import entries
from fastcpd.storage.plan import FactorGrams, Plan
from fastcpd.tensors.boxes import ranges
from fastcpd.tensors.layouts import Layouts
from fastcpd.tensors.sorting import narrowed

Factors = Sequence[np.ndarray]
Cells = tuple[np.ndarray, ...]  # an array of indices for each mode
Origin = tuple[int, ...]  # where the first cell of a part lies in the whole tensor
Pieces = Iterator[tuple[np.ndarray, Callable[[np.ndarray], Cells]]]
Ranges = Iterator[tuple[slice, np.ndarray]]  # ranges of a factor's rows, each with a row of sums for every row
RowGrams = Callable[[Factors, int], Ranges]

_FIBRES = 64  # read by one MTTKRP, where a storage has no better way to list its values


class Parts:
    """An object for each part of a tensor, kept where that part lies. A tensor at hand is one part."""

    def __init__(self, only: Any) -> None:
        self._only = only

    def each[Found](self, function: Callable[[Any], Found]) -> list[Found]:
        return [function(self._only)]

    def total(self, function: Callable[[Any, Factors], Any], factors: Factors) -> Any:
        """The sum over the parts of `function(object, the part's rows of each factor)`."""
        return function(self._only, factors)

    def by_rows(self, function: Callable[[Any, Factors, int], Ranges], factors: Factors, mode: int) -> Ranges:
        """The same for a function that yields sums for each of the part's slices of `mode`."""
        return function(self._only, factors, mode)


class Storage(abc.ABC):
    """A tensor that can contract itself with factor matrices.

    To define one, subclass this, set `shape`, and write `mttkrp`. `cp` then takes an instance as its
    tensor. Everything else is derived from `mttkrp`, and can be overridden for speed.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
        That of the factors: float64 by default.
    """

    shape: tuple[int, ...]
    dtype = FLOAT64
    scale = 1.0  # it is the user's data times this
    complete = True  # if not, cells have weights, 0 where missing, and products see each value times its weight
    implicit_zeros = False  # whether cells that `pieces` leaves out are zeros of weight 1
    compressible = False  # whether `projected` costs about one pass over the tensor
    fillable = False  # whether it is incomplete, and has `filled`
    convertible = False  # whether it has `converted`
    on_device = False  # whether results are copied to the host, so that a large one costs more than another pass
    # The share of ‖X‖² that `squared_residual` loses to cancellation.
    residual_noise = 8 * float(np.finfo(np.float64).eps)

    @abc.abstractmethod
    def mttkrp(self, factors: Factors, mode: int) -> np.ndarray:
        """The unfolding along `mode` times the Khatri-Rao product of the other factors.

        Parameters
        ----------
        factors : sequence of ndarray
            A matrix of shape (Iₙ, rank) for each mode. `factors[mode]` is only a placeholder.
        mode : int

        Returns
        -------
        ndarray of shape (Iₙ, rank)
        """

    def plan(self, rank: int) -> Plan:
        """A private plan for one fit."""
        return Plan(rank, lambda factors, mode: np.require(self.mttkrp(factors, mode), self.dtype, ["C", "W"]))

    def threading(self, rank: int) -> contextlib.AbstractContextManager[Any]:
        """The context in which to set up kernels that work on this tensor's factors."""
        return contextlib.nullcontext()

    def refuse(self, what: str) -> NoReturn:
        raise TypeError(f"a tensor stored as {type(self).__name__} does not support {what}")

    def converted(self, dtype: np.dtype, scale: float) -> Storage:
        """The same data, in another precision or at another scale."""
        self.refuse("another precision or scale")

    def projected(self, bases: Sequence[Any]) -> np.ndarray:
        """The tensor times the transpose of each mode's basis. None leaves a mode whole."""
        self.refuse("compression")

    def filled(self, factors: Factors) -> Storage:
        """A `compressible` tensor with the known cells of this one, and the model's values in the others."""
        self.refuse("filling its missing cells")

    # Parts and values

    def map_parts[Found](self, function: Callable[[Storage, Origin], Found]) -> list[Found]:
        """What `function` finds in each chunk, where that chunk lies; or in the whole, if it is at hand."""
        return [function(self, (0,) * len(self.shape))]

    def parts(self, build: Callable[[Storage, int], Any], rank: int) -> Parts:
        """`build(part, rank)` for each part."""
        return Parts(build(self, rank))

    def pieces(self) -> Pieces:
        """The stored values times their weights, unscaled, in C order, each piece with a map from its places to cells.

        A missing one is NaN or 0. Only a part that is at hand has them.
        """
        *leading, last = self.shape
        for some in ranges(math.prod(leading), _FIBRES):
            cells = zip(leading, np.unravel_index(np.arange(some.start, some.stop), leading), strict=True)
            units = [np.equal.outer(np.arange(length), rows).astype(self.dtype) for length, rows in cells]
            yield self.mttkrp([*units, units[0]], len(leading)).T.ravel(), self._cells_from(some.start * last)

    def _cells_from(self, start: int) -> Callable[[np.ndarray], Cells]:
        return lambda places: np.unravel_index(start + places, self.shape)

    def values(self) -> Iterator[np.ndarray]:
        """Those of `pieces`, in whichever order is quickest."""
        return (values for values, _ in self.pieces())

    def known_cells(self) -> Iterator[tuple[Cells, np.ndarray, Any]]:
        """The stored cells that are known, in batches in C order, with their scaled values and their weights."""
        for values, cells in self.pieces():
            yield cells(np.arange(len(values))), values * np.float64(self.scale), 1.0

    def cells_where(self, chosen: Callable[[np.ndarray], np.ndarray]) -> tuple[Cells, np.ndarray]:
        """The cells of `pieces` whose values are `chosen`, in C order, and those values."""
        found = []
        for values, cells in self.pieces():
            places = np.flatnonzero(chosen(values))
            found.append((values[places], *narrowed(cells(places), self.shape)))
        values, *columns = map(np.concatenate, zip(*found, strict=True))
        return tuple(columns), values

    def positive_entries(self) -> Layouts:
        """The cells of `pieces` above zero, for the sparse kernels. None may be below zero."""
        cells, values = self.cells_where(lambda values: values > 0)
        return Layouts(cells, values.astype(self.dtype, copy=False), self.shape)

    def hashed_cells(self, keys: Callable[[Cells], list[np.ndarray]], limit: int) -> Iterator[tuple[np.ndarray, ...]]:
        """The value and the indices of each positive cell whose `keys`, one for each mode, sum to `limit` at most."""
        for values, cells in self.pieces():
            places = np.flatnonzero(values > 0)
            places = places[sum(keys(cells(places))) <= limit]
            yield values[places], *cells(places)

    def first_cell(self, chosen: Callable[[np.ndarray], np.ndarray]) -> tuple[Origin, Any] | None:
        """The index and the value of the first cell of `pieces` whose value is `chosen`."""
        for values, cells in self.pieces() if any(chosen(values).any() for values in self.values()) else ():
            if (found := chosen(values)).any():
                place = np.argmax(found, keepdims=True)
                return tuple(index.item() for index in cells(place)), values[place].item()
        return None

    def first_infinite(self) -> tuple[Origin, Any] | None:
        return self.first_cell(np.isinf)

    def largest_magnitude(self) -> float:
        """Of a part's values."""
        extremes = (pick.reduce(values, None, initial=0) for values in self.values() for pick in (np.fmax, np.fmin))
        return max(abs(float(extreme)) for extreme in extremes)

    # Squared error

    @functools.cached_property
    def squared_norm(self) -> float:
        """‖X‖², weighted."""
        return sum(float(np.square(values, dtype=np.float64).sum()) for values in self.values())

    def squared_residual(self, factors: Factors) -> float:
        """‖X - model‖², weighted, for the model with unit weights."""
        conjugates = [factor.conj() for factor in factors]
        inner = float(np.einsum("ir,ir->", self.mttkrp(conjugates, 0), conjugates[0], dtype=doubled(self.dtype)).real)
        model = np.prod([a.T @ conjugate for a, conjugate in zip(factors, conjugates, strict=True)], axis=0).sum()
        return max(0.0, self.squared_norm - 2 * inner + float(model.real))

    def slice_residuals(self, factors: Factors, mode: int) -> np.ndarray:
        """The same for each slice of `mode`."""
        return self.slice_sums(lambda x, model: np.square(x - model), factors, mode)

    def slice_sums(self, function: Callable[..., np.ndarray], factors: Factors, mode: int) -> np.ndarray:
        """For each slice of a part, Σ weight · function(value, model) over `known_cells`."""
        sums = np.zeros(self.shape[mode])
        for cells, values, weights in self.known_cells():
            sums += np.bincount(cells[mode], weights * function(values, model_values(factors, cells)), len(sums))
        return sums

    def unfolding(self, mode: int) -> np.ndarray | None:
        """A copy of X₍ₙ₎ in float64, with its columns in any order, if the tensor is a complete array. Else None."""
        return None

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        """The map from a matrix, or None for the identity, to X₍ₙ₎X₍ₙ₎ᵀ times it."""
        self.refuse('init="svd"')

    # Weights. An incomplete storage overrides the first four.

    @property
    def unweighted(self) -> Storage:
        """The same known cells, each with weight 1."""
        return self

    def exposure(self, factors: Factors, mode: int) -> np.ndarray:
        """The MTTKRP of the weights."""
        return np.broadcast_to(full_exposure(factors, mode), (self.shape[mode], factors[0].shape[1]))

    def row_grams(self, grams: FactorGrams) -> RowGrams | None:
        """For one fit, the weighted Gram matrix of each slice's Khatri-Rao rows, packed. None if they are all one."""
        return None

    @functools.cached_property
    def coverage(self) -> list[np.ndarray]:
        """For each mode, the sum of the weights in each slice."""
        ones = [np.ones((length, 1), np.finfo(self.dtype).dtype) for length in self.shape]
        return [self.exposure(ones, mode)[:, 0] for mode in range(len(ones))]

    @functools.cached_property
    def unseen(self) -> list[np.ndarray]:
        """For each mode, the slices with no known cell."""
        if self.complete:
            return [np.empty(0, np.intp)] * len(self.shape)
        return [np.flatnonzero(weights <= 0) for weights in self.coverage]

    @functools.cached_property
    def mean_weight(self) -> float:
        """Over all cells, missing ones included."""
        return 1.0 if self.complete else float(self.coverage[0].sum(dtype=np.float64)) / math.prod(self.shape) or 1.0

    @functools.cached_property
    def typical_weight(self) -> float:
        """The weight of a known cell, averaged in proportion to the squared values."""
        return self.squared_norm / self.unweighted.squared_norm if self.squared_norm else 1.0

    @property
    def known_share(self) -> float:
        """The share of the cells that are known; with weights, roughly."""
        return min(1.0, self.mean_weight / self.typical_weight)

    @property
    def full_norm(self) -> float:
        """About what the norm would be with no cell missing, and no weights."""
        return math.sqrt(self.squared_norm) / math.sqrt(self.mean_weight)


def full_exposure(factors: Factors, mode: int) -> np.ndarray:
    """Any row of the MTTKRP of a tensor of ones."""
    sums = [np.einsum("ir->r", factor, dtype=np.float64) for other, factor in enumerate(factors) if other != mode]
    return functools.reduce(np.multiply, sums)


def model_values(factors: Factors, cells: Cells) -> np.ndarray:
    """The model with unit weights at those cells, in float64."""
    out, matrices = np.empty(len(cells[0])), [np.ascontiguousarray(factor, np.float64) for factor in factors]
    entries(np.ones(factors[0].shape[1]), matrices, np.stack(cells, axis=1, dtype=np.intp), out)
    return out
