"""The data of a fit: the tensor, which of its cells are known, and their weights."""

import abc
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastcpd import checks
from fastcpd.data.mask import Mask
from fastcpd.storage.base import Cells, Factors, Origin, Storage
from fastcpd.tensors.coo import COO, as_coo
from fastcpd.tensors.labels import Labels

_WIDEST_WEIGHTS = 1e4  # the largest over the median, beyond which float32 would lose the lighter cells of a slice
_SAMPLE = 10_007  # weights whose quantiles stand for all; a prime, so that the stride misses regular patterns
_HEAVIEST_POWER = 0.7  # of the largest float, which leaves room for a weight times a squared value
_CLIPPED = 0.99  # the quantile at which weights are cut off, so that a few heavy cells do not set their mean


@dataclass(frozen=True, eq=False)
class Observations(abc.ABC):
    """Checked data. Each subclass is one way to hold it, and nothing outside them asks which.

    Data is made of *parts*, each of them dense or sparse and in memory: the whole, or else its chunks.

    Attributes
    ----------
    tensor
        In a part, it has NaN in its missing cells.
    weights : ndarray or None
        In a part, one for each of `values`, and 0 exactly where that is NaN.
    stored : bool
        Whether the cells that a sparse tensor does not store are missing.
    labels : dict or None
    by_slice : bool
        Whether to give each slice a Gram matrix of its own even if no cell is missing.
    mask : callable
        Returns a copy of the mask and the weights that the user gave, for a fit to keep.
    """

    tensor: Any
    weights: Any = None
    stored: bool = False
    labels: Labels | None = None
    by_slice: bool = False
    mask: Callable[[], Mask] = Mask

    is_sparse = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @abc.abstractmethod
    def storage(self, dtype: np.dtype) -> Storage:
        """The data, to be multiplied in `dtype`."""

    @abc.abstractmethod
    def masked(self, observed: Any, weights: Any, origin: Origin | None = None) -> Observations:
        """With cells missing where `observed` is false, and with `weights`, which are checked. Either may be None.

        `origin` is where a chunk lies in the whole, for error messages.
        """

    @abc.abstractmethod
    def reweighted(self, cells: COO) -> Observations:
        """With the weight of each listed cell multiplied by its value there. 0 makes it missing."""

    @abc.abstractmethod
    def with_unit_mode(self) -> Observations:
        """The same with a last mode of length 1."""

    def under(self, mask: Mask) -> Observations:
        """With all of a fit's mask applied."""
        data = self.replace(stored=True) if mask.stored and self.is_sparse else self
        data = data.masked(mask.known, mask.weights)
        return data if mask.cells is None else data.reweighted(mask.cells)

    def map_parts[Found](self, function: Callable[[Any, Origin], Found]) -> list[Found]:
        """What `function(part, its origin)` finds in each part, where that part lies."""
        return [function(self, (0,) * len(self.shape))]

    def sum_parts(self, function: Callable[[Any, Factors], Any], factors: Factors) -> Any:
        """The sum of `function(part, its rows of each factor)`."""
        return function(self, factors)

    def join_parts(self, function: Callable[..., Any], factors: Factors, out: Any) -> Any:
        """The tensor that has `function(part, its rows of each factor)` in the place of each part. It may be lazy."""
        return function(self, factors, out)

    @property
    def stored_count(self: Any) -> int:
        """How many values a part stores."""
        return self.values.size

    def known_count(self: Any) -> int:
        """How many of those are known."""
        return int(np.count_nonzero(self.values == self.values))

    def entries_at(self: Any, places: np.ndarray) -> tuple[Cells, np.ndarray, np.ndarray]:
        """The cells, the values and the weights at those places among a part's stored values, in double precision."""
        where = np.unravel_index(places, self.values.shape) if len(places) else (places,)
        weights = np.ones(len(places)) if self.weights is None else self.weights[where].astype(np.float64)
        return self.cells(where), self.values[where].astype(np.float64), weights

    @property
    def dtype(self) -> np.dtype:
        """The precision to fit in."""
        dtype = checks.working_dtype(self.tensor)
        if dtype != checks.FLOAT32 or self.weights is None:
            return dtype
        largest, medians, _, counts = np.transpose(self.map_parts(_weight_summary))
        if not counts.any():
            return dtype
        median = np.quantile(medians, 0.5, weights=counts, method="inverted_cdf")
        return checks.FLOAT64 if largest.max() > _WIDEST_WEIGHTS * median else dtype

    def ordinary_weight(self) -> float:
        """The mean weight of the known cells, with the heaviest hundredth cut down to the rest."""
        if self.weights is None:
            return 1.0
        _, _, means, counts = np.transpose(self.map_parts(_weight_summary))
        return float(np.average(means, weights=counts)) if counts.any() else 1.0


def _weight_summary(part: Observations, _: Origin) -> tuple[float, float, float, int]:
    """The largest weight, and the median, the clipped mean and the number of the positive ones."""
    if part.weights is None:
        return 1, 1, 1, math.prod(part.shape)
    weights = part.weights.ravel(order="K")
    if not (count := int(np.count_nonzero(weights))):
        return 0, 0, 0, 0
    sample = weights[:: 1 + count // _SAMPLE]
    sample = (sample[sample > 0] if sample.any() else weights[weights > 0]).astype(np.float64)
    median, top = np.quantile(sample, [0.5, _CLIPPED], method="lower")
    return float(weights.max()), median, np.minimum(sample, top).mean(), count


def check_broadcasts(lengths: tuple[int, ...], name: str, shape: tuple[int, ...]) -> None:
    """Refuse all but the tensor's shape. A mode of length 1 stands for the whole mode."""
    if len(lengths) != len(shape) or any(given not in (1, whole) for given, whole in zip(lengths, shape, strict=True)):
        raise ValueError(f"{name} has shape {lengths}, but tensor has shape {shape}")


def per_cell(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A dense array with a value for each cell of the tensor."""
    sparse = None if type(value) is np.ndarray else as_coo(value, name)
    array = checks.real_array(value if sparse is None else sparse.to_dense(), name)
    check_broadcasts(array.shape, name, shape)
    return array


def _refuse(bad: np.ndarray, array: np.ndarray, name: str, rule: str, origin: Origin | None) -> None:
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        where = tuple(np.add(place, origin or 0).tolist())
        raise ValueError(f"{name} has {np.broadcast_to(array, bad.shape)[place]} at index {where}; {rule}")


def checked_mask(observed: Any, shape: tuple[int, ...], origin: Origin | None) -> np.ndarray:
    """`observed` as booleans that broadcast to `shape`."""
    mask = per_cell(observed, "observed", shape)
    if mask.dtype != bool:
        rule = "it must be true or 1 where a value is known, else 0"
        _refuse((mask != 0) & (mask != 1), mask, "observed", rule, origin)
    return mask.astype(bool, copy=False)


def _heaviest(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).max) ** _HEAVIEST_POWER


def refuse_faint_weights(largest: float, dtype: np.dtype) -> None:
    """Refuse weights, not all zero, whose products would underflow."""
    if largest < (least := 1 / _heaviest(dtype)):
        raise ValueError(f"entry_weights are all below {least:.0e}, which is too small for {dtype}")


def applied_weights(values: np.ndarray, weights: np.ndarray, origin: Origin | None) -> np.ndarray:
    """The weights, with 0 where `values` is NaN. `values` gets NaN where they are 0."""
    known, most = ~np.isnan(values), _heaviest(values.dtype)
    bad = known & ~((weights >= 0) & (weights < np.float64(most)))
    _refuse(bad, weights, "entry_weights", f"each must be from 0 to {most:.0e}", origin if bad.ndim > 1 else None)
    result = np.zeros_like(values)
    np.copyto(result, weights, where=known, casting="unsafe")
    if origin is None and (known & (weights > 0)).any():
        refuse_faint_weights(result.max(), values.dtype)
    values[result == 0] = np.nan
    return result
