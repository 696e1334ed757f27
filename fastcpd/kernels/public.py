"""The kernels that users can call from their own compiled code: the same workers as a fit's, on one thread."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import intp, uintp
from numba.extending import overload

from fastcpd.kernels.dense.costs import cheapest_to_fuse, is_narrow, run_costs
from fastcpd.kernels.dense.mttkrp import fused_kernel
from fastcpd.kernels.dense.panel import pack
from fastcpd.kernels.dense.permute import Strided
from fastcpd.kernels.dense.schedule import panel_size, whole_task
from fastcpd.kernels.factors import khatri_rao_rows, mode_table, rows_scratch
from fastcpd.kernels.sparse.mttkrp import AHEAD, fill_kernel, mttkrp_kernel, other_modes
from fastcpd.kernels.update.gram import gram_kernel
from fastcpd.kernels.update.least_squares import SECTIONS, hals_cycle, read_problem
from fastcpd.kernels.update.row_blocks import BLOCK_ROWS, block_starts, write_block
from fastcpd.kernels.update.terms import TERM, unconstrained
from fastcpd.runtime.jit import entry_point, helper, jitable
from fastcpd.runtime.memory import aligned_empty, as_input, workspace
from fastcpd.runtime.target import lanes, padded

_dense_worker, _sparse_worker = fused_kernel.worker, mttkrp_kernel.worker
_fill_worker, _gram_worker = fill_kernel.worker, gram_kernel.worker
jitable(unconstrained)


@helper
def _copy_rows(matrix: np.ndarray, columns: int, out: np.ndarray, at: int) -> None:
    for i in range(len(matrix)):
        for r in range(columns):
            out[uintp(at + i * columns + r)] = matrix[uintp(i), uintp(r)]


@jitable
def _unpadded(rows: np.ndarray, rank: int) -> np.ndarray:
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
    """`dense_mttkrp` of flat `values` in C order. It stands apart so as to compile once for all orders and layouts."""
    columns = padded(rank, values.dtype)
    start, stop = cheapest_to_fuse(lengths, rank, values.dtype, axis)
    job = run_costs(lengths, start, stop, rank, values.dtype)[0]
    tasks, lines, scratch = whole_task(job, job.outer * job.inner, columns, values.itemsize)
    matrix = as_input(_khatri_rao(stacked, modes[start:stop], rank))
    narrow, panel, one = is_narrow(job), matrix, intp(1)
    if not tasks[0].packs:
        packed = aligned_empty(panel_size(job.depth, rank, narrow, lanes(values.dtype)), values.dtype)
        pack(Strided(matrix, 0, rank, 1), narrow, (job.depth, rank), 0, 1, packed, 0)
        panel = as_input(packed)

    kept = np.empty((len(modes) - stop + start, 2), np.intp)
    for i in range(len(kept)):
        kept[i, 0], kept[i, 1] = modes[i if i < start else i + stop - start]
    out, space = np.zeros(lengths[axis] * columns, values.dtype), workspace(1, scratch, values.dtype)
    before = intp(0), one, tasks, kept, rank, columns, len(out), lines
    after = values, None, 1.0, panel, rank, one, stacked, out, space
    if narrow:
        _dense_worker(*before, narrow, *after)
    else:
        _dense_worker(*before, None, *after)
    return _unpadded(out.reshape(-1, columns), rank)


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


class Layout(NamedTuple):
    """The nonzeros, sorted for one mode. It holds no record, since Numba's cache would confuse those of two orders."""

    starts: np.ndarray  # these three are as in `sparse.mttkrp.Layout`
    sources: np.ndarray
    values: np.ndarray
    lengths: np.ndarray  # of the other modes, the longest first
    shape: tuple[int, ...]


@overload(other_modes, strict=False)
def _blank_other_modes(table_rows: Any) -> Callable[..., np.ndarray]:
    """Compiled code has only a tuple's length at hand to make the record's type from."""
    dtype = other_modes([0] * len(table_rows)).dtype
    return lambda table_rows: np.empty(1, dtype)


@entry_point
def coo_layout(coords: np.ndarray, values: np.ndarray, shape: tuple[int, ...], mode: int) -> Layout:
    """A sparse tensor's entries, sorted for `coo_mttkrp` in one mode. Nothing is checked.

    Parameters
    ----------
    coords : ndarray of shape (nnz, N)
        Integers from 0 and within `shape`, in any order. Repeated entries add up.
    values : ndarray of shape (nnz,)
        float32 or float64.
    shape : tuple of int
        Two or more lengths, whose sum is below 2³².
    mode : int
        From 0 to N - 1.

    Returns
    -------
    Layout
        Make it once and keep it.
    """
    count, others = len(values), len(shape) - 1
    lengths, first_rows = np.empty(len(shape), np.intp), np.zeros(len(shape) + 1, np.intp)
    for other, length in enumerate(shape):
        lengths[other], first_rows[other + 1] = -1 if other == mode else length, first_rows[other] + length
    longest_first, sorted_lengths = np.empty(others, np.intp), np.empty(others, np.intp)
    for place in range(others):
        longest_first[place] = other = intp(lengths.argmax())
        sorted_lengths[place], lengths[other] = lengths[other], -1

    # A counting sort. While it runs, starts[row + 1] is where the row's next entry goes.
    starts = np.zeros(shape[mode] + 2, np.intp)
    for n in range(count):
        starts[intp(coords[n, mode]) + 2] += 1
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    sources, ordered = np.zeros((count + AHEAD) * others, np.uint32), np.empty(count, values.dtype)
    for n in range(count):
        row = intp(coords[n, mode])
        at = starts[row + 1]
        starts[row + 1], ordered[uintp(at)] = at + 1, values[n]
        for place in range(others):
            other = longest_first[place]
            sources[uintp(at * others + place)] = first_rows[other] + intp(coords[n, other])
    return Layout(as_input(starts[:-1]), as_input(sources), as_input(ordered), sorted_lengths, shape)


@entry_point
def coo_mttkrp(layout: Layout, factors: Any) -> np.ndarray:
    """X₍ₙ₎Bₙ of a sparse tensor, for the mode that `coo_layout` sorted. Nothing is checked.

    Parameters
    ----------
    layout : Layout
        From `coo_layout`.
    factors : tuple or list of ndarray
        A matrix of shape (Iₙ, rank) for every mode, that one included, all of one float dtype and layout.

    Returns
    -------
    ndarray of shape (Iₙ, rank)
        In the dtype of the factors.
    """
    rank, dtype, height, rows = factors[0].shape[1], factors[0].dtype, 0, len(layout.starts) - 1
    for factor in factors:
        height += len(factor)
    vectors, first_row = -(-rank // lanes(dtype)), 0
    vectors += vectors % 4 == 3  # the worker takes strips of 4, 2 or 1
    edges = np.minimum(np.arange(0, vectors + 4, 4), vectors) * lanes(dtype)
    table = aligned_empty(height * edges[-1], dtype)
    for factor in factors:
        _fill_worker(0, 1, as_input(factor.ravel()), rank, np.arange(len(factor)), edges, first_row, table)
        first_row += len(factor)
    cuts, out = np.zeros((2, 2), np.intp), np.empty((rows + 1) * edges[-1], dtype)
    cuts[1, 0], cuts[1, 1] = rows, len(layout.values)
    modes = other_modes(layout.shape[1:])
    for place, length in enumerate(layout.lengths):
        modes[0].rows[place] = length
    _sparse_worker(0, 1, cuts, layout.starts, layout.sources, layout.values, modes, table, edges, out)
    return _unpadded(out.reshape(rows + 1, -1)[:rows], rank)


@entry_point
def gram_matrix(factor: np.ndarray) -> np.ndarray:
    """AᵀA. Unlike BLAS, it starts no threads.

    Parameters
    ----------
    factor : ndarray of shape (Iₙ, rank)
        float32 or float64.

    Returns
    -------
    ndarray of shape (rank, rank)
        Of float64.
    """
    rank, rows = factor.shape[1], as_input(factor.ravel().reshape(factor.shape))
    grams, space = np.zeros((1, rank, rank)), workspace(1, rank * BLOCK_ROWS, np.float64)
    _gram_worker(
        0, 1, space, as_input(np.empty(0, TERM)), 0.0, rows, rows, 0.0, np.empty((0, rank), factor.dtype), grams
    )
    return grams[0]


@entry_point
def hals_update(factor: np.ndarray, gram: np.ndarray, mttkrp: np.ndarray, lower: float = 0.0) -> None:
    """One cycle of HALS, in place: minimise over each column of `factor` in turn. Nothing is checked.

    Parameters
    ----------
    factor : ndarray of shape (Iₙ, rank)
        It is overwritten.
    gram : ndarray of shape (rank, rank)
        The elementwise product of the other factors' Gram matrices, in float64. A column whose
        diagonal entry is zero is left as it is.
    mttkrp : ndarray of shape (Iₙ, rank)
    lower : float
        The least value of an entry, or `-np.inf` for no bound.
    """
    rank = factor.shape[1]
    block, terms = aligned_empty(SECTIONS * rank * BLOCK_ROWS, np.float64), unconstrained(rank)
    for term in terms:
        term.lower = lower
    for row in block_starts(len(factor), 0, 1):
        read_problem(terms, factor, mttkrp, row, block)
        hals_cycle((gram, np.intp(0)), terms, block)
        write_block(block, row, factor)
