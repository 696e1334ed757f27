"""The sparse MTTKRP for users' compiled code: the same worker, on one thread."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import intp, uintp
from numba.extending import overload

from fastcpd.kernels.public.dense import unpadded
from fastcpd.kernels.sparse.mttkrp import AHEAD, fill_kernel, mttkrp_kernel, other_modes
from fastcpd.runtime.jit import entry_point
from fastcpd.runtime.memory import aligned_empty, as_input
from fastcpd.runtime.target import lanes

_fill_worker, _mttkrp_worker = fill_kernel.worker, mttkrp_kernel.worker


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
    _mttkrp_worker(0, 1, cuts, layout.starts, layout.sources, layout.values, modes, table, edges, out)
    return unpadded(out.reshape(rows + 1, -1)[:rows], rank)
