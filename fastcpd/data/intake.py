"""Take in a tensor: into memory, or as blocks if it is a Dask array or a mapped file."""

from typing import Any, NamedTuple, cast

import numpy as np

from fastcpd import checks
from fastcpd.data.chunked import grid as blocks
from fastcpd.data.chunked.chunk import Chunk, Reading
from fastcpd.data.chunked.grid import Blocks, MappedBlocks
from fastcpd.data.chunked.storage import Chunked
from fastcpd.data.observations import (
    Observations,
    check_broadcasts,
    check_stored,
    observe,
    per_cell,
    refuse_faint_weights,
)
from fastcpd.storage.base import Storage, storage
from fastcpd.tensors.coo import COO, has_sparse_chunks, unlabelled
from fastcpd.tensors.labels import labels_of, laid_out


class Masks(NamedTuple):
    """The arrays that hid cells of a chunked tensor. They may be too large to copy, so a fit refers to them."""

    observed: Any
    entry_weights: Any


def _survey(chunk: Chunk) -> tuple[bool, float, float]:
    weights = chunk.data.weights
    return chunk.storage.complete, chunk.storage.squared_norm, 0.0 if weights is None else weights.max(initial=0)


class ChunkedObservations(Observations):
    """Data whose `tensor` is `Blocks`, with `weights` as given and `Masks` as `hidden`. Each chunk checks its own."""

    @property
    def blocks(self) -> Blocks:
        return cast(Blocks, self.tensor)

    @property
    def is_sparse(self) -> bool:
        return self.blocks.are_sparse(self.stored)

    def _weight_spreads(self) -> list[tuple[float, float, int]]:
        return self.in_small_chunks().each(lambda chunk: chunk.data._weight_spreads()[0])

    def with_unit_mode(self) -> Observations:
        return self._replace(tensor=cast(Any, self.blocks.with_unit_mode()))

    def reading(self, dtype: np.dtype) -> Reading:
        """One that leaves each chunk to find whether it is complete."""
        return Reading(dtype, stored=self.stored, weighted=self.weights is not None)

    def in_small_chunks(self) -> Chunked:
        """For jobs that read a chunk's data, and may copy it."""
        return Chunked(self.blocks, self.reading(checks.working_dtype(self.tensor))).in_small_chunks()

    def storage(self, dtype: np.dtype) -> Storage:
        complete, norms, weights = zip(*Chunked(self.blocks, self.reading(dtype)).each(_survey), strict=True)
        if max(weights):
            refuse_faint_weights(max(weights), checks.working_dtype(self.tensor))
        reading = self.reading(dtype)._replace(complete=all(complete) and not self.by_slice)
        tensor = Chunked(self.blocks if reading.complete else self.blocks.to_be_copied(), reading)
        tensor.squared_norm = sum(norms)
        return tensor


def is_dask(value: Any) -> bool:
    """Whether it is a Dask array, or a `DataArray` that holds one."""
    return hasattr(unlabelled(value), "numblocks")


def _check_chunks(array: Any, name: str) -> None:
    if np.isnan(array.shape).any():
        raise ValueError(
            f"{name} has unknown chunk sizes, and so the shape {array.shape}; call its compute_chunk_sizes() first"
        )


def _mask(value: Any, name: str, tensor: Any) -> Any:
    """Checked as far as it can be without reading it."""
    if value is None:
        return None
    value = unlabelled(value)
    if not (is_dask(value) or isinstance(value, np.ndarray)):
        if name == "entry_weights" and hasattr(value, "nnz") and has_sparse_chunks(tensor):
            raise TypeError("sparse entry_weights must be a Dask array, as tensor is")
        return per_cell(value, name, tensor.shape)
    _check_chunks(value, name)
    checks.readable_dtype(value, name)
    check_broadcasts(value.shape, name, tensor.shape)
    return value


def as_blocks(tensor: Any, observed: Any = None, entry_weights: Any = None) -> Blocks | None:
    """A Dask array or a mapped file, unread, with its masks. None for any other tensor."""
    if type(tensor) is np.ndarray and tensor.base is None:
        return None
    array = unlabelled(tensor)
    mapped = isinstance(array, np.ndarray) and array.size > blocks.SMALLEST_BLOCK and checks.is_mapped(array)
    if not (mapped or is_dask(array)):
        return None
    _check_chunks(array, "tensor")
    masks = _mask(observed, "observed", array), _mask(entry_weights, "entry_weights", array), None
    if mapped:
        return MappedBlocks(array, masks)
    from fastcpd.data.chunked.dask import DaskBlocks  # noqa: PLC0415

    return DaskBlocks(array, masks)


def take_in(tensor: Any, observed: Any = None, entry_weights: Any = None) -> Observations:
    """Check the arguments of a fit, as `observe` does, but leave a Dask array or a mapped file where it is."""
    labels, stored = labels_of(tensor), isinstance(observed, str)
    observed, entry_weights = laid_out(observed, labels, "observed"), laid_out(entry_weights, labels, "entry_weights")
    grid = as_blocks(tensor, None if stored else observed, entry_weights)
    if grid is None:
        return observe(tensor, observed, entry_weights)
    if stored:
        check_stored(observed, grid.are_sparse(True))
    hidden = Masks(*grid.masks[:2]) if any(mask is not None for mask in grid.masks) else None
    return ChunkedObservations(cast(Any, grid), grid.masks[1], stored, hidden, labels)


def complete_storage(tensor: np.ndarray | COO | Blocks, dtype: np.dtype) -> Storage:
    """A checked tensor, in which NaN is a number like any other."""
    return Chunked(tensor, Reading(dtype, complete=True)) if isinstance(tensor, Blocks) else storage(tensor, dtype)
