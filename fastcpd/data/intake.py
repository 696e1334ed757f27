"""Take in a user's tensor, mask and weights: into memory, or as chunks for a Dask array or a mapped file."""

import functools
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.data.chunked import grid
from fastcpd.data.chunked.chunk import Reading
from fastcpd.data.chunked.grid import Blocks, MappedBlocks
from fastcpd.data.chunked.observations import ChunkedData, check_chunks, is_dask, lazily_checked
from fastcpd.data.chunked.storage import Chunked
from fastcpd.data.in_memory import is_listed, is_vector, observe
from fastcpd.data.mask import Mask
from fastcpd.data.observations import Observations
from fastcpd.devices.arrays import fetched
from fastcpd.storage.base import Storage
from fastcpd.storage.dense import Dense
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.coo import COO, absent_value, as_coo, from_sorted, keeps_order, unlabelled
from fastcpd.tensors.labels import Labels, labels_of, laid_out


def as_blocks(tensor: Any) -> Blocks | None:
    """A Dask array or a mapped file, unread. None for any other tensor."""
    if type(tensor) is np.ndarray and tensor.base is None:
        return None
    array, masks = unlabelled(tensor), (None, None, None)
    if isinstance(array, np.ndarray) and array.size > grid.SMALLEST_BLOCK and checks.is_mapped(array):
        return None if array.dtype.kind == "c" else MappedBlocks(array, masks)
    if not is_dask(array):
        return None
    check_chunks(array, "tensor")
    from fastcpd.data.chunked.dask import DaskBlocks  # noqa: PLC0415 - Dask is optional

    return DaskBlocks(array, masks)


def complete_storage(tensor: np.ndarray | COO | Blocks, dtype: np.dtype) -> Storage:
    """A checked tensor, in which NaN is a number like any other."""
    if isinstance(tensor, np.ndarray):
        return Dense(tensor, dtype)
    return Sparse(tensor, dtype) if isinstance(tensor, COO) else Chunked(tensor, Reading(dtype, complete=True))


def _remembered(plain: Observations, data: Observations, observed: Any, weights: Any, chunked: bool) -> Mask:
    """The mask of `data`, which is `plain` with `observed` and `weights` applied."""
    cells, array = None, plain.tensor.array if chunked else plain.tensor
    if data.is_sparse and is_listed(weights):
        if chunked:
            cells = as_coo(weights, any_fill=True)
        else:
            cells = from_sorted(array.indices, np.where(np.isnan(array.values), 1, data.weights), data.shape)
        weights = None
    observed, weights = (
        lazily_checked(fetched(observed), "observed", array),
        lazily_checked(weights, "entry_weights", array),
    )
    return Mask.of(data.stored, observed, weights, cells, to_disk=chunked)


def take_in(
    tensor: Any, observed: Any = None, entry_weights: Any = None, *, like: Labels | None = None, stored: bool = False,
    whole: bool = False,
) -> Observations:  # fmt: skip
    """Check the data of a fit. An array in memory is copied only if cells are to be hidden or weighted.

    `like` and `stored` are an earlier fit's labels, and whether it took absent cells as missing. With `whole`, even
    a mapped file is taken as one array.
    """
    if isinstance(tensor, Observations):
        return tensor
    labels, by_word = labels_of(tensor, like), isinstance(observed, str)
    if by_word:
        checks.choice(observed, "observed", ("stored",))
        observed = None
    stored = stored or by_word or (type(tensor) is not np.ndarray and bool(np.isnan(absent_value(tensor))))
    blocks = None if whole else as_blocks(tensor)
    plain = ChunkedData(blocks, stored=stored and blocks.are_sparse(True)) if blocks else observe(tensor, stored)
    if by_word and not plain.stored:
        raise ValueError('observed="stored" needs a sparse tensor; give a dense one a mask, or NaN in its gaps')
    if observed is None and entry_weights is None:
        return plain.replace(labels=labels, mask=functools.partial(Mask, plain.stored)) if labels or stored else plain

    observed, weights = laid_out(observed, labels, "observed"), laid_out(entry_weights, labels, "entry_weights")
    data = plain.masked(observed, weights)
    if data.is_sparse and not blocks and is_vector(weights) and not keeps_order(tensor, plain.tensor):
        raise ValueError(
            "tensor has sorted its entries, so the order of entry_weights is ambiguous; "
            "pass COO(coords, weights, shape) instead"
        )
    mask = functools.cache(functools.partial(_remembered, plain, data, observed, weights, bool(blocks)))
    return data.replace(labels=labels, mask=mask)
