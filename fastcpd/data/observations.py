"""The data of a fit: the tensor, which of its cells are known, and their weights."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from fastcpd import checks
from fastcpd.storage.base import Origin, Storage, storage
from fastcpd.storage.weighted import WeightedDense, WeightedSparse
from fastcpd.tensors.coo import COO, as_coo, as_tensor, check_indexable
from fastcpd.tensors.labels import Labels, labels_of

_WIDEST_WEIGHTS = 1e4  # the largest over the median, in float32


class Observations(NamedTuple):
    """Checked data.

    Attributes
    ----------
    tensor : ndarray or COO
        With NaN in its missing cells.
    weights : ndarray or None
        For each cell or stored entry, and 0 exactly where that is NaN.
    stored : bool
        Whether the cells that a COO does not store are missing.
    hidden : ndarray or None
        The cells that `observed` or `entry_weights` hid, as the packed bits of a dense mask; or for a COO,
        as rows of indices.
    labels : dict or None
    by_slice : bool
        Whether to give each slice a problem of its own even if no cell is missing.
    """

    tensor: np.ndarray | COO
    weights: np.ndarray | None = None
    stored: bool = False
    hidden: Any = None
    labels: Labels | None = None
    by_slice: bool = False

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.tensor, COO)

    @property
    def dtype(self) -> np.dtype:
        """To fit in. Beside a far heavier cell, float32 would lose the others of its slice."""
        dtype = checks.working_dtype(self.tensor)
        if dtype != checks.FLOAT32 or self.weights is None:
            return dtype
        largest, medians, counts = np.transpose(self._weight_spreads())
        if not counts.any():
            return dtype
        median = np.quantile(medians, 0.5, weights=counts, method="inverted_cdf")
        return checks.FLOAT64 if largest.max() > _WIDEST_WEIGHTS * median else dtype

    def _weight_spreads(self) -> list[tuple[float, float, int]]:
        """For each part of the data, its largest weight, and the median and the number of its positive ones."""
        weights = cast(np.ndarray, self.weights).ravel(order="K")
        if not (count := int(np.count_nonzero(weights))):
            return [(0, 0, 0)]
        sample = weights[:: 1 + count // 10_007]
        sample = sample if sample.any() else weights  # the stride may have met only gaps
        return [(float(weights.max()), float(np.median(sample[sample > 0])), count)]

    def with_unit_mode(self) -> "Observations":
        """The same with a last mode of length 1."""
        tensor, weights = self.tensor, self.weights
        if isinstance(tensor, COO):
            indices = *tensor._indices, np.zeros(tensor.nnz, np.int32)
            return self._replace(tensor=COO._of_sorted(indices, tensor.values, (*tensor.shape, 1)))
        return self._replace(tensor=tensor[..., None], weights=None if weights is None else weights[..., None])

    def storage(self, dtype: np.dtype) -> Storage:
        """The data, to be multiplied in `dtype`."""
        if self.weights is None and not (self.stored or self.by_slice):
            complete = storage(self.tensor, dtype)
            if not math.isnan(complete.squared_norm):
                return complete
        if isinstance(self.tensor, COO):
            return WeightedSparse(self.tensor, dtype, 1.0, self.weights, zeros=not self.stored)
        return WeightedDense(self.tensor, dtype, 1.0, self.weights)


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


def _known(observed: Any, shape: tuple[int, ...], origin: Origin | None) -> np.ndarray:
    mask = per_cell(observed, "observed", shape)
    if mask.dtype != bool:
        rule = "it must be true or 1 where a value is known, else 0"
        _refuse((mask != 0) & (mask != 1), mask, "observed", rule, origin)
    return mask.astype(bool, copy=False)


def _heaviest(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).max) ** 0.7


def refuse_faint_weights(largest: float, dtype: np.dtype) -> None:
    """Refuse weights, not all zero, whose products would underflow."""
    if largest < (least := 1 / _heaviest(dtype)):
        raise ValueError(f"entry_weights are all below {least:.0e}, which is too small for {dtype}")


def _apply_weights(values: np.ndarray, weights: np.ndarray, origin: Origin | None) -> np.ndarray:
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


def _entry_weights(tensor: COO, given: Any, stored: bool) -> np.ndarray | None:
    """A weight for each stored entry, or None if absent cells have weights too."""
    sparse = None if type(given) is np.ndarray else as_coo(given, "entry_weights")
    if sparse is not None:
        if sparse.shape != tensor.shape or not all(map(np.array_equal, sparse._indices, tensor._indices)):
            raise ValueError("sparse entry_weights must have the shape and the coordinates of tensor")
        return sparse.values
    if np.ndim(given) != 1:
        weights = np.broadcast_to(per_cell(given, "entry_weights", tensor.shape), tensor.shape)
        return weights[tensor._indices] if stored else None
    weights = checks.real_array(given, "entry_weights", may_be_empty=True)
    if len(weights) != tensor.nnz:
        raise ValueError(f"entry_weights has {len(weights)} entries, but tensor stores {tensor.nnz}")
    if not tensor._as_given:
        raise ValueError(
            "tensor has sorted its entries, so the order of entry_weights is ambiguous; "
            "pass COO(coords, weights, shape) instead"
        )
    return weights


def _of_dense(
    tensor: np.ndarray | COO, masked: Any, observed: Any, entry_weights: Any, origin: Origin | None
) -> Observations:
    cell = checks.working_dtype(tensor).itemsize * (1 if entry_weights is None else 3) + 1
    checks.fits_in_memory(math.prod(tensor.shape) * cell, f"a masked or weighted dense copy of shape {tensor.shape}")
    known = True if observed is None else _known(observed, tensor.shape, origin)
    weights = None if entry_weights is None else per_cell(entry_weights, "entry_weights", tensor.shape)
    values = tensor.to_dense() if isinstance(tensor, COO) else tensor.astype(checks.working_dtype(tensor))
    hidden = np.broadcast_to(np.logical_not(known) | (weights is not None and weights == 0), values.shape)
    for mask in masked, hidden:
        np.copyto(values, np.nan, where=mask)
    weights = None if weights is None else _apply_weights(values, weights, origin)
    return Observations(values, weights, hidden=np.packbits(hidden) if hidden.any() else None)


def check_stored(observed: str, is_sparse: bool) -> None:
    """Refuse any other word, and a tensor that stores every cell."""
    checks.choice(observed, "observed", ("stored",))
    if not is_sparse:
        raise ValueError('observed="stored" needs a sparse tensor; give a dense one a mask, or NaN in its gaps')


def observe(tensor: Any, observed: Any = None, entry_weights: Any = None, origin: Origin | None = None) -> Observations:
    """Check the arguments of a fit, or the chunk of them at `origin`, and hold them in memory.

    The data is copied only if cells are to be hidden or weighted.
    """
    if isinstance(tensor, Observations):
        return tensor
    labels, masked = labels_of(tensor), np.False_
    if type(tensor) is not np.ndarray and checks.has_masked_entries(tensor):
        tensor = np.ma.asarray(tensor)
        tensor, masked = tensor.data, tensor.mask
    tensor, stored = as_tensor(tensor, 2), isinstance(observed, str)
    if not isinstance(tensor, COO):
        check_indexable(tensor.ndim, "tensor")
    if stored:
        check_stored(observed, isinstance(tensor, COO))
    if entry_weights is None and not masked.any() and (observed is None or stored):
        return Observations(tensor, stored=stored, labels=labels)
    if isinstance(tensor, COO) and (observed is None or stored):
        given = _entry_weights(tensor, entry_weights, stored)
        if given is not None:
            values = tensor.values.copy()
            weights = _apply_weights(values, given, origin)
            hidden = np.transpose([column[given == 0] for column in tensor._indices]) if not given.all() else None
            return Observations(COO._of_sorted(tensor._indices, values, tensor.shape), weights, stored, hidden, labels)
    return _of_dense(tensor, masked, observed, entry_weights, origin)._replace(labels=labels)
