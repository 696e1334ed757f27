"""Data that is at hand: a dense array, a sparse tensor, or a storage of the user's own."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from fastcpd import checks
from fastcpd.data.device import DeviceData
from fastcpd.data.observations import Observations, applied_weights, checked_mask, per_cell
from fastcpd.devices.arrays import DeviceArray
from fastcpd.models import Model, model_at, summands
from fastcpd.output import write_result
from fastcpd.storage.base import Cells, Factors, Origin, Storage, model_values
from fastcpd.storage.dense import Dense, nan_filled
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import projected
from fastcpd.storage.weighted import WeightedDense, WeightedSparse
from fastcpd.tensors.boxes import model_tiles
from fastcpd.tensors.coo import (
    COO,
    as_coo,
    check_indexable,
    from_sorted,
    has_sparse_chunks,
    unlabelled,
    with_labels,
)
from fastcpd.tensors.sorting import first_of_each, stable_order


class DenseData(Observations):
    """An array."""

    @property
    def values(self) -> np.ndarray:
        return self.tensor

    def cells(self, places: Cells) -> Cells:
        """The cells of `values[places]`."""
        return places

    def complete(self, dtype: np.dtype) -> Storage:
        """The storage, if no cell is missing or weighted."""
        return Dense(self.tensor, dtype)

    def storage(self, dtype: np.dtype) -> Storage:
        if self.weights is None and not self.by_slice:
            complete = self.complete(dtype)
            if not math.isnan(complete.squared_norm):
                return complete
        return WeightedDense(self.tensor, dtype, 1.0, self.weights)

    def _copy(self, weighted: bool) -> np.ndarray:
        dtype = checks.working_dtype(self.tensor)
        size = math.prod(self.shape) * (dtype.itemsize * (3 if weighted else 1) + 1)
        checks.fits_in_memory(size, f"a masked or weighted dense copy of shape {self.shape}")
        return self.tensor.to_dense() if isinstance(self.tensor, COO) else self.tensor.astype(dtype)

    def masked(self, observed: Any, weights: Any, origin: Origin | None = None) -> Observations:
        if observed is None and weights is None:
            return self
        values = self._copy(weights is not None)
        if observed is not None:
            np.copyto(values, np.nan, where=~checked_mask(observed, self.shape, origin))
        if weights is not None:
            weights = per_cell(weights, "entry_weights", self.shape)
        if self.weights is not None:
            weights = self.weights if weights is None else self.weights * weights
        return self.replace(
            tensor=values, weights=None if weights is None else applied_weights(values, weights, origin)
        )

    def reweighted(self, cells: COO) -> Observations:
        values = self._copy(self.weights is not None)
        if self.weights is None and not cells.values.any():
            values[cells.indices] = np.nan
            return self.replace(tensor=values)
        weights = np.ones_like(values) if self.weights is None else self.weights.copy()
        weights[cells.indices] *= cells.values
        return self.replace(tensor=values, weights=applied_weights(values, weights, (0,) * values.ndim))

    def with_unit_mode(self) -> Observations:
        return self.replace(
            tensor=self.tensor[..., None], weights=None if self.weights is None else self.weights[..., None]
        )

    def filled(self, model: Model, mean: Callable[[np.ndarray], np.ndarray], out: Any) -> Any:
        """A copy with `mean` of the model in the missing cells."""

        def fill(result: np.ndarray) -> np.ndarray:
            for tile, values in model_tiles(summands(model)):
                nan_filled(self.tensor[tile], mean(values), result[tile])
            return result

        return write_result(out, self.shape, checks.working_dtype(self.tensor), [self.tensor], fill)

    def blended_core(self, factors: Factors, bases: Factors, weight: float) -> np.ndarray:
        """The product with every transposed basis, where cells lighter than `weight` are topped up from the model."""
        if self.weights is None and not np.isnan(core := Dense(self.tensor, checks.FLOAT64).projected(bases)).any():
            return core
        core = np.zeros([basis.shape[1] for basis in bases])
        for tile, model in model_tiles(factors):
            values = nan_filled(self.tensor[tile], model)
            if self.weights is not None:
                values = model + np.minimum(self.weights[tile] / weight, 1) * (values - model)
            rows = [basis[some] for basis, some in zip(bases, tile, strict=True)]
            core += Dense(values, checks.FLOAT64).projected(rows)
        return core


class SparseData(Observations):
    """A COO."""

    is_sparse = True

    @property
    def values(self) -> np.ndarray:
        return self.tensor.values

    def cells(self, places: Cells) -> Cells:
        """The cells of `values[places]`."""
        return tuple(column[places] for column in self.tensor.indices)

    def complete(self, dtype: np.dtype) -> Storage:
        """The storage, if no cell is missing or weighted."""
        return Sparse(self.tensor, dtype)

    def storage(self, dtype: np.dtype) -> Storage:
        if self.weights is None and not (self.stored or self.by_slice):
            complete = self.complete(dtype)
            if not math.isnan(complete.squared_norm):
                return complete
        return WeightedSparse(self.tensor, dtype, 1.0, self.weights, zeros=not self.stored)

    def _entry_weights(self, given: Any) -> np.ndarray:
        """A weight for each stored entry, from a sparse tensor, a vector, or an array with one for each cell."""
        if (sparse := as_coo(given, "entry_weights", any_fill=True)) is not None:
            if sparse.shape != self.shape or not all(
                map(np.array_equal, sparse.indices, self.tensor.indices, strict=True)
            ):
                raise ValueError("sparse entry_weights must have the shape and the coordinates of tensor")
            return sparse.values
        if not is_vector(given):
            return np.broadcast_to(per_cell(given, "entry_weights", self.shape), self.shape)[self.tensor.indices]
        weights = checks.real_array(given, "entry_weights", may_be_empty=True)
        if len(weights) != self.tensor.nnz:
            raise ValueError(f"entry_weights has {len(weights)} entries, but tensor stores {self.tensor.nnz}")
        return weights

    def masked(self, observed: Any, weights: Any, origin: Origin | None = None) -> Observations:
        if observed is None and weights is None:
            return self
        if not (self.stored or (observed is None and is_listed(weights))):  # they speak of absent cells too
            dense = DenseData(self.tensor, labels=self.labels, mask=self.mask).masked(observed, weights, origin)
            own = None if self.weights is None else from_sorted(self.tensor.indices, self.weights, self.shape)
            return dense if own is None else dense.reweighted(own)
        values = self.values.copy()
        if observed is not None:
            values[~np.broadcast_to(checked_mask(observed, self.shape, origin), self.shape)[self.tensor.indices]] = (
                np.nan
            )
        if weights is not None:
            weights = self._entry_weights(weights)
        if self.weights is not None:
            weights = self.weights if weights is None else self.weights * weights
        weights = None if weights is None else applied_weights(values, weights, origin)
        return self.replace(tensor=from_sorted(self.tensor.indices, values, self.shape), weights=weights)

    def reweighted(self, cells: COO) -> Observations:
        both = [np.concatenate(pair) for pair in zip(self.tensor.indices, cells.indices, strict=True)]
        order = stable_order(both, self.shape)
        new = first_of_each([column[order] for column in both])
        slots = np.empty(len(order), np.intp)
        slots[order] = np.cumsum(new) - 1
        own, listed = np.split(slots, [self.tensor.nnz])
        values = np.full(np.count_nonzero(new), np.nan if self.stored else 0, self.tensor.dtype)
        weights = np.ones_like(values)
        values[own], weights[own] = self.values, 1 if self.weights is None else self.weights
        weights[listed] *= cells.values
        weights = applied_weights(values, weights, (0,) * len(self.shape))
        tensor = from_sorted([column[order[new]] for column in both], values, self.shape)
        return self.replace(tensor=tensor, weights=None if self.weights is None and not cells.values.any() else weights)

    def with_unit_mode(self) -> Observations:
        indices = *self.tensor.indices, np.zeros(self.tensor.nnz, np.int32)
        return self.replace(tensor=from_sorted(indices, self.values, (*self.shape, 1)))

    def filled(self, model: Model, mean: Callable[[np.ndarray], np.ndarray], out: Any) -> Any:
        if self.stored:
            return DenseData(self.tensor.to_dense(np.nan)).filled(model, mean, out)
        if out is not None:
            raise TypeError("out cannot be used with a sparse tensor, whose result is a COO")
        values, missing = self.values.copy(), np.isnan(self.values)
        coords = np.stack(self.cells((missing,)), axis=1, dtype=np.intp)
        values[missing] = mean(model_at(model, coords, np.empty(len(coords), model[0].dtype)))
        return with_labels(from_sorted(self.tensor.indices, values, self.shape), self.labels)

    def blended_core(self, factors: Factors, bases: Factors, weight: float) -> np.ndarray:
        """If absent cells are missing, the blend is the model plus a sparse residual."""
        tensor = self.tensor
        if self.stored or self.weights is not None or np.isnan(self.values).any():
            model = model_values(factors, tensor.indices)
            shares = 1 if self.weights is None else np.minimum(self.weights / weight, 1)
            values = shares * (nan_filled(self.values, model) - model) + (0 if self.stored else model)
            tensor = from_sorted(tensor.indices, values, self.shape)
        core = projected(Sparse(tensor, checks.FLOAT64), bases)
        if self.stored:
            for tile, model in model_tiles([basis.T @ factor for basis, factor in zip(bases, factors, strict=True)]):
                core[tile] += model
        return core


class OwnStorage(Observations):
    """A `Storage` that the user gave as the tensor. It is complete, and only contracts itself."""

    tensor: Storage

    def storage(self, dtype: np.dtype) -> Storage:
        return self.tensor if dtype == self.tensor.dtype else self.tensor.converted(dtype, 1.0)

    def masked(self, observed: Any, weights: Any, origin: Origin | None = None) -> Observations:
        return self if observed is None and weights is None else self.tensor.refuse("masks or weights")

    def reweighted(self, cells: COO) -> NoReturn:
        self.tensor.refuse("masks or weights")

    def with_unit_mode(self) -> NoReturn:
        self.tensor.refuse("constraints that set the scale of every mode")

    @property
    def values(self) -> NoReturn:
        self.tensor.refuse("holding out cells")

    def filled(self, *_: Any) -> NoReturn:
        self.tensor.refuse("impute")

    def blended_core(self, factors: Factors, bases: Factors, weight: float) -> np.ndarray:
        return projected(self.storage(checks.FLOAT64), bases)


def _is_sparse(value: Any) -> bool:
    return hasattr(unlabelled(value), "nnz") or has_sparse_chunks(unlabelled(value))


def is_vector(weights: Any) -> bool:
    """Whether weights are a plain vector, with one for each entry of a sparse tensor."""
    return not _is_sparse(weights) and np.ndim(weights) == 1


def is_listed(weights: Any) -> bool:
    """Whether weights are for the entries that a sparse tensor stores: a sparse tensor too, or a vector."""
    return _is_sparse(weights) or is_vector(weights)


def observe(tensor: Any, stored: bool = False) -> Observations:
    """A checked tensor or chunk, in memory. It is copied only to put NaN in its masked cells."""
    if isinstance(tensor, Storage):
        checks.dimensions(checks.shape(tensor.shape, least=1), "tensor", min_ndim=2)
        return OwnStorage(tensor)
    if type(tensor) is not np.ndarray and (sparse := as_coo(tensor, any_fill=stored)) is not None:
        checks.dimensions(sparse.shape, "tensor", min_ndim=2)
        return SparseData(sparse, stored=stored)
    array: Any = tensor if type(tensor) is np.ndarray else checks.where_it_lies(unlabelled(tensor), "tensor")
    array = array if type(array) is DeviceArray else checks.loaded(array, "tensor")
    masked = isinstance(array, np.ma.MaskedArray)
    values = checks.number_array(np.asarray(array) if masked else array if array.ndim else tensor, "tensor", min_ndim=2)
    check_indexable(values.ndim, "tensor")
    if type(values) is DeviceArray and values.is_sparse:
        raise TypeError(f"a sparse tensor on {values.device} cannot be fitted; move it to the host")
    data = DeviceData(values) if type(values) is DeviceArray else DenseData(values)
    return data.masked(~np.ma.getmaskarray(array), None) if masked else data
