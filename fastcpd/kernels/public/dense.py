"""The dense MTTKRP and the Khatri-Rao product for users' compiled code: the same workers, on one thread."""

from typing import Any

import numpy as np
from numba import intp, uintp

from fastcpd.kernels.dense.costs import is_narrow
from fastcpd.kernels.dense.mttkrp import fused_kernel
from fastcpd.kernels.dense.narrow import narrow_kernel
from fastcpd.kernels.dense.panel import pack_kernel
from fastcpd.kernels.dense.runs import cheapest_to_fuse, run_costs
from fastcpd.kernels.dense.schedule import panel_size, whole_task
from fastcpd.kernels.factors import khatri_rao_rows, mode_table, rows_scratch
from fastcpd.runtime.jit import entry_point, helper, jitable
from fastcpd.runtime.memory import aligned_empty, as_input, workspace
from fastcpd.runtime.target import lanes, padded

_mttkrp_worker, _pack_worker, _narrow_worker = fused_kernel.worker, pack_kernel.worker, narrow_kernel.worker


@helper
def _copy_rows(matrix: np.ndarray, columns: int, out: np.ndarray, at: int) -> None:
    for i in range(len(matrix)):
        for r in range(columns):
            out[uintp(at + i * columns + r)] = matrix[uintp(i), uintp(r)]


@jitable
def unpadded(rows: np.ndarray, rank: int) -> np.ndarray:
    """The first `rank` columns of a matrix, moved together within its own memory."""
    flat = rows.reshape(rows.size)
    if rank < rows.shape[1]:
        _copy_rows(rows, rank, flat, 0)
    return flat[: len(rows) * rank].reshape(len(rows), rank)


@jitable
def _stack(factors: Any, modes: np.ndarray, rank: int, dtype: np.dtype, backwards: bool) -> np.ndarray:
    """The factors, where the table `modes` says they are."""
    size = 0
    for length, start in modes:
        size += length * rank if start >= 0 else 0
    stacked = np.empty(size, dtype)
    for axis in range(len(modes)):
        if modes[axis, 1] >= 0:
            _copy_rows(factors[len(modes) - 1 - axis if backwards else axis], rank, stacked, modes[axis, 1])
    return as_input(stacked)


@jitable
def _khatri_rao(stacked: np.ndarray, modes: np.ndarray, rank: int) -> np.ndarray:
    rows = 1
    for length, _ in modes:
        rows *= length
    out = np.empty(rows_scratch(rows, rank, stacked.dtype), stacked.dtype)
    khatri_rao_rows(stacked, modes, rank, 0, rows, out, 0)
    return out[: rows * rank]


@entry_point
def _flat_mttkrp(
    values: np.ndarray, lengths: np.ndarray, stacked: np.ndarray, modes: np.ndarray, rank: int, axis: int
) -> np.ndarray:
    """Apart from its caller, so that it compiles once for every order and layout."""
    columns = padded(rank, values.dtype)
    start, stop = cheapest_to_fuse(lengths, rank, values.dtype, axis)
    job = run_costs(lengths, start, stop, rank, values.dtype)[0]
    tasks, lines, scratch = whole_task(job, job.outer * job.inner, columns, values.itemsize)
    matrix = as_input(_khatri_rao(stacked, modes[start:stop], rank))
    narrow, panel, one = is_narrow(job), matrix, intp(1)
    if not tasks[0].packs:
        packed = aligned_empty(panel_size(job.depth, rank, narrow, lanes(values.dtype)), values.dtype)
        if narrow:
            _narrow_worker(0, 1, matrix, rank, one, job.depth, rank, packed)
        else:
            _pack_worker(0, 1, matrix, rank, one, job.depth, rank, packed)
        panel = as_input(packed)

    kept = np.empty((len(modes) - stop + start, 2), np.intp)
    for i in range(len(kept)):
        kept[i, 0], kept[i, 1] = modes[i if i < start else i + stop - start]
    out, space = np.zeros(lengths[axis] * columns, values.dtype), workspace(1, scratch, values.dtype)
    before = intp(0), one, tasks, kept, rank, columns, len(out), lines
    after = values, None, 1.0, panel, rank, one, stacked, out, space
    if narrow:
        _mttkrp_worker(*before, narrow, *after)
    else:
        _mttkrp_worker(*before, None, *after)
    return unpadded(out.reshape(-1, columns), rank)


@entry_point
def dense_mttkrp(tensor: np.ndarray, factors: Any, mode: int) -> np.ndarray:
    """X₍ₙ₎Bₙ of a dense tensor. Nothing is checked.

    Parameters
    ----------
    tensor : ndarray
        float32 or float64, with two or more modes, none empty. It is copied unless C- or F-contiguous.
    factors : tuple or list of ndarray
        A matrix of shape (Iₙ, rank) for every mode, all of one float dtype and layout.
    mode : int
        From 0 to N - 1.

    Returns
    -------
    ndarray of shape (Iₙ, rank)
        In the dtype of `tensor`.
    """
    backwards = tensor.flags.f_contiguous
    values, lengths = (tensor.T.ravel() if backwards else tensor.ravel()), np.empty(tensor.ndim, np.intp)
    for other, length in enumerate(tensor.shape):
        lengths[tensor.ndim - 1 - other if backwards else other] = length
    rank, axis = factors[0].shape[1], tensor.ndim - 1 - intp(mode) if backwards else intp(mode)
    modes = mode_table(lengths, rank, axis)
    return _flat_mttkrp(
        as_input(values), lengths, _stack(factors, modes, rank, tensor.dtype, backwards), modes, rank, axis
    )


@entry_point
def khatri_rao(matrices: Any) -> np.ndarray:
    """The column-wise Kronecker product matrices[0] ⊙ matrices[1] ⊙ … Nothing is checked.

    Parameters
    ----------
    matrices : tuple or list of ndarray
        One or more of shapes (Iₙ, rank), none empty, all of one float dtype and layout.

    Returns
    -------
    ndarray of shape (∏ Iₙ, rank)
        The last matrix's row runs fastest.
    """
    rank, lengths = matrices[0].shape[1], np.empty(len(matrices), np.intp)
    for mode, matrix in enumerate(matrices):
        lengths[mode] = len(matrix)
    modes = mode_table(lengths, rank, -1)
    return _khatri_rao(_stack(matrices, modes, rank, matrices[0].dtype, False), modes, rank).reshape(-1, rank)
