"""Unfoldings and mode products of sparse tensors, which stay sparse."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.coo import COO, from_sorted
from fastcpd.tensors.sorting import index_dtype, stable_order

_SORTING_BYTES = 16  # for each index, value and sort key of an entry: 8 bytes, before and after sorting


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("out cannot be used with a sparse tensor, whose result is a COO")


def _of_distinct(indices: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...]) -> COO:
    """A COO from unsorted entries that are known to be distinct and in range."""
    order = stable_order(indices, shape)
    return from_sorted([column.take(order) for column in indices], values.take(order), shape)


def unfold(tensor: COO, mode: int, others: Sequence[int], out: Any) -> COO:
    """X₍ₙ₎, whose column index combines the modes `others`, with the last varying fastest."""
    _refuse_out(out)
    width = math.prod(tensor.shape[other] for other in others)
    if width > checks.LONGEST_MODE:
        raise ValueError(f"the unfolding would have {width:,} columns, which is more than an index can count")
    rows = tensor.indices[mode]
    columns: np.ndarray = np.zeros(tensor.nnz, index_dtype(width + 1))
    for other in others:
        columns *= tensor.shape[other]
        columns += tensor.indices[other]
    if [mode, *others] == list(range(tensor.ndim)):  # the entries keep their order
        return from_sorted([rows, columns], tensor.values, (tensor.shape[mode], width))
    return _of_distinct([rows, columns], tensor.values, (tensor.shape[mode], width))


def fold(matrix: COO, mode: int, others: Sequence[int], shape: tuple[int, ...], out: Any) -> COO:
    """The inverse of `unfold`."""
    _refuse_out(out)
    coords = np.empty((len(shape), matrix.nnz), np.int64)
    coords[mode], columns = matrix.indices[0], matrix.indices[1].astype(np.int64)
    for other in reversed(others):
        columns, coords[other] = np.divmod(columns, shape[other])
    return _of_distinct(list(coords), matrix.values, shape)


def mode_dot(tensor: COO, mode: int, operand: np.ndarray, dtype: np.dtype, out: Any) -> COO | np.ndarray:
    """The n-mode product. Each nonempty fibre becomes dense. With no mode left, the result is a 0-d array."""
    _refuse_out(out)
    matrix, shape = np.atleast_2d(operand), (*tensor.shape[:mode], *operand.shape[:-1], *tensor.shape[mode + 1 :])
    fibres, places = Sparse(tensor, dtype).fibre_matrix(mode)
    count = fibres.shape[0] if fibres.nnz else 0
    checks.fits_in_memory(count * len(matrix) * _SORTING_BYTES * (len(shape) + 2), "the result")
    rows = Sparse(fibres, dtype).mttkrp([matrix.T] * 2, 0)[:count, : len(matrix)]
    if not shape:
        return np.asarray(rows.sum())
    indices = [np.repeat(column, len(matrix)) for column in places]
    if operand.ndim == 2:
        indices.insert(mode, np.tile(np.arange(len(matrix), dtype=np.int32), count))
    return _of_distinct(indices, rows.ravel(), shape)
