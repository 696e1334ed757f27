"""Data whose parts are the chunks of a Dask array, or the blocks of a mapped file."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.data.chunked.chunk import Chunk, ListedWeights, Reading
from fastcpd.data.chunked.storage import Chunked
from fastcpd.data.observations import Observations, check_broadcasts, per_cell, refuse_faint_weights
from fastcpd.storage.base import Factors, Origin, Storage
from fastcpd.tensors.coo import COO, has_sparse_chunks, unlabelled

_DATA = operator.attrgetter("data")


def is_dask(value: Any) -> bool:
    """Whether it is a Dask array, or a `DataArray` that holds one."""
    return hasattr(unlabelled(value), "numblocks")


def check_chunks(array: Any, name: str) -> None:
    """Refuse a Dask array whose shape is not known."""
    if np.isnan(array.shape).any():
        raise ValueError(
            f"{name} has unknown chunk sizes, and so the shape {array.shape}; call its compute_chunk_sizes() first"
        )


def lazily_checked(value: Any, name: str, tensor: Any) -> Any:
    """A mask or weights, checked as far as they can be without reading them."""
    if value is None:
        return None
    value = unlabelled(value)
    if not (is_dask(value) or isinstance(value, np.ndarray)):
        if name == "entry_weights" and hasattr(value, "nnz") and has_sparse_chunks(tensor):
            raise TypeError("sparse entry_weights must be a Dask array, as tensor is")
        return per_cell(value, name, tensor.shape)
    check_chunks(value, name)
    checks.readable_dtype(value, name)
    check_broadcasts(value.shape, name, tensor.shape)
    return value


def _survey(chunk: Chunk) -> tuple[bool, float, float]:
    weights = chunk.data.weights
    return chunk.storage.complete, chunk.storage.squared_norm, 0.0 if weights is None else weights.max(initial=0)


class ChunkedData(Observations):
    """Its `tensor` is `Blocks`, which holds the masks. Each chunk checks and applies its own share of them.

    `weights` is only a mark that there are some.
    """

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self.tensor.are_sparse(self.stored)

    def masked(self, observed: Any, weights: Any, origin: Origin | None = None) -> Observations:
        if observed is None and weights is None:
            return self
        *old, cells = self.tensor.masks
        array = self.tensor.array
        new = lazily_checked(observed, "observed", array), lazily_checked(weights, "entry_weights", array)
        both = [b if a is None else a if b is None else a * b for a, b in zip(old, new, strict=True)]
        weighted = self.weights or both[1] is not None
        return self.replace(tensor=self.tensor.with_masks([*both, cells]), weights=weighted or None)

    def reweighted(self, cells: COO) -> Observations:
        masks = [*self.tensor.masks[:2], ListedWeights(cells)]
        return self.replace(tensor=self.tensor.with_masks(masks), weights=self.weights or cells.values.any() or None)

    def with_unit_mode(self) -> Observations:
        return self.replace(tensor=self.tensor.with_unit_mode())

    def _reading(self, dtype: np.dtype) -> Reading:
        """One that leaves each chunk to find whether it is complete."""
        return Reading(dtype, stored=self.stored, weighted=self.weights is not None)

    def storage(self, dtype: np.dtype) -> Storage:
        complete, norms, weights = zip(*Chunked(self.tensor, self._reading(dtype)).each(_survey), strict=True)
        if max(weights):
            refuse_faint_weights(max(weights), checks.working_dtype(self.tensor))
        reading = self._reading(dtype)._replace(complete=all(complete) and not self.by_slice)
        tensor = Chunked(self.tensor if reading.complete else self.tensor.to_be_copied(), reading)
        tensor.squared_norm = sum(norms)
        return tensor

    def _chunks(self) -> Chunked:
        return Chunked(self.tensor, self._reading(checks.working_dtype(self.tensor))).in_small_chunks()

    def map_parts[Found](self, function: Callable[[Any, Origin], Found]) -> list[Found]:
        return self._chunks().each(lambda chunk: function(chunk.data, chunk.origin))

    def sum_parts(self, function: Callable[[Any, Factors], Any], factors: Factors) -> Any:
        return self._chunks().total(function, factors, _DATA)

    def join_parts(self, function: Callable[..., Any], factors: Factors, out: Any) -> Any:
        chunks = self._chunks()
        return chunks.blocks.assembled(chunks.reading, chunks.jobs(function, factors, part=_DATA), out)
