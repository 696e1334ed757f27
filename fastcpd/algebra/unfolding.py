"""Unfolding (matricisation) and its inverse."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra import device, sparse
from fastcpd.devices.arrays import DeviceArray
from fastcpd.kernels.dense.permute import copy_into
from fastcpd.kernels.dense.source import merged_axes
from fastcpd.output import inverse, write_result
from fastcpd.tensors.coo import COO, as_coo, unlabelled

_SHORTEST_COLUMN = 8  # entries, or a cache line of float64; shorter runs are not worth copying column by column


def _any_tensor(value: Any, name: str) -> Any:
    if type(value) is np.ndarray:
        return value
    value = as_coo(value, name) or checks.where_it_lies(unlabelled(value), name)
    return value if isinstance(value, COO | DeviceArray) else checks.any_array(value, name)


def _other_modes(ndim: int, mode: int, order: str) -> list[int]:
    """The modes that form the column index, with the last varying fastest."""
    checks.choice(order, "order", ("F", "C"))
    others = [other for other in range(ndim) if other != mode]
    return others[::-1] if order == "F" else others


@device.answers_in_kind
def unfold(tensor: Any, mode: int, order: str = "F", *, out: np.ndarray | None = None) -> Any:
    """The unfolding X₍ₙ₎, whose columns are the fibres along `mode`.

    Parameters
    ----------
    tensor : array_like or sparse tensor
        Of any dtype, which is kept.
    mode : int
    order : {"F", "C"}
        In order "F" (Kolda and Bader, pyttb) the first remaining mode varies fastest along a
        row; in order "C" (TensorLy) the last does.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray or COO
        A view if possible. A sparse tensor gives a `COO`.

    Examples
    --------
    >>> x = np.arange(8).reshape(2, 2, 2)
    >>> fc.unfold(x, 0)
    array([[0, 2, 1, 3],
           [4, 6, 5, 7]])
    >>> fc.unfold(x, 0, order="C")
    array([[0, 1, 2, 3],
           [4, 5, 6, 7]])
    """
    array = _any_tensor(tensor, "tensor")
    mode = checks.index(mode, array.ndim)
    others = _other_modes(array.ndim, mode, order)
    if isinstance(array, COO):
        return sparse.unfold(array, mode, others, out)
    if type(array) is DeviceArray:
        return device.unfold(array, (mode, *others), out)
    by_rows = array.transpose(mode, *others)
    shape = len(by_rows), math.prod(by_rows.shape[1:])
    if out is None and (array.size < 2 or len(merged_axes(by_rows[:1])) == 1):
        return by_rows.reshape(shape)
    if out is None:  # choose the layout that reads and writes memory in the same order
        by_columns = abs(array.strides[mode]) == array.itemsize and shape[0] >= _SHORTEST_COLUMN
    else:
        by_columns = isinstance(out, np.ndarray) and out.flags.fnc
    source, axes = (array.transpose(*others, mode), (1, 0)) if by_columns else (by_rows, None)
    return write_result(out, shape, array.dtype, [array], lambda result: copy_into(result, source), axes)


@device.answers_in_kind
def fold(matrix: Any, mode: int, shape: Sequence[int], order: str = "F", *, out: np.ndarray | None = None) -> Any:
    """The tensor that `unfold` turns into `matrix`.

    Parameters
    ----------
    matrix : array_like or sparse matrix
        Of any dtype, which is kept.
    mode : int
        The mode that was unfolded.
    shape : sequence of int
        The tensor's shape.
    order : {"F", "C"}
        As for `unfold`.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray or COO
        A view of `matrix`, unless `out` is given. A sparse matrix gives a `COO`.

    Examples
    --------
    >>> x = np.arange(24).reshape(2, 3, 4)
    >>> np.array_equal(fc.fold(fc.unfold(x, 1), 1, x.shape), x)
    True
    """
    array = _any_tensor(matrix, "matrix")
    lengths = checks.shape(shape, least=0)
    mode = checks.index(mode, len(lengths))
    modes = mode, *_other_modes(len(lengths), mode, order)
    expected = lengths[mode], math.prod(lengths[:mode] + lengths[mode + 1 :])
    if array.shape != expected:
        raise ValueError(f"matrix has shape {array.shape}, but mode {mode} of shape {lengths} unfolds to {expected}")
    if isinstance(array, COO):
        return sparse.fold(array, mode, list(modes[1:]), lengths, out)
    if type(array) is DeviceArray:
        return device.fold(array, modes, lengths, out)
    checks.dense_order(len(lengths), "the result")
    view = array.reshape([lengths[other] for other in modes]).transpose(inverse(modes))
    if out is None:
        return view
    return write_result(out, lengths, array.dtype, [array], lambda result: copy_into(result, view))
