"""Rows of a Khatri-Rao product, computed from the factors as they are needed.

A tuple of factors would compile once per order, so kernels get them end to end in one array,
with a table of (length, start) for each mode. A start of -1 marks a mode that is left out.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numba import intp, uintp

from fastcpd.runtime.jit import Kernel, compact, helper, jitable, share
from fastcpd.runtime.memory import read_only, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, load, load_row, splat, store
from fastcpd.runtime.target import lanes
from fastcpd.runtime.threads import parts_for

_SHORT_FIBRE, _MANY = 512, 512  # elements, and fibres; starting one costs as much as a hundred elements
_REUSES = 8  # of the product of the last two factors, which repay forming it


def stack(factors: Sequence[np.ndarray]) -> np.ndarray:
    """Factors of one dtype and rank, end to end. A single one is not copied."""
    return read_only(factors[0] if len(factors) == 1 else np.concatenate(factors))


@jitable
@functools.lru_cache(maxsize=256)
def mode_table(lengths: tuple[int, ...], rank: int, left_out: int = -1) -> np.ndarray:
    """Where `stack` puts each factor, when it is given all but `left_out`."""
    table, start = np.empty((len(lengths), 2), np.intp), 0
    for mode, length in enumerate(lengths):
        table[mode, 0], table[mode, 1] = length, -1 if mode == left_out else start
        start += 0 if mode == left_out else length * rank
    return table


@helper
def fibre_weights(stacked: np.ndarray, modes: np.ndarray, rank: int, fibre: int, out: np.ndarray, at: int) -> int:
    """Multiply the factor rows that a fibre along the last mode shares, into `out[at:]`.

    It writes whole vectors, so lanes past `rank` hold junk. Returns the fibre's index in the
    mode that is left out.
    """
    step, left_out = lanes_of(out), 0
    for c in range(0, rank, step):
        store(out, at + c, splat(out, 1))
    for mode in range(len(modes) - 2, -1, -1):
        length, start = modes[mode, 0], modes[mode, 1]
        rest = intp(uintp(fibre) // uintp(length)) if mode else 0
        index, fibre = fibre - rest * length, rest
        if start < 0:
            left_out = index
        else:
            for c in range(0, rank, step):
                store(out, at + c, load(out, at + c) * load_row(stacked, start + index * rank + c))
    return left_out


@compact
def khatri_rao_rows(
    stacked: np.ndarray, modes: np.ndarray, rank: int, row: int, stop: int, out: np.ndarray, at: int
) -> None:
    """Write the rows from `row` to `stop` into `out[at:]`. It needs `rows_scratch` elements there."""
    step, length, start = lanes_of(out), modes[-1, 0], modes[-1, 1]
    weights_at = at + (stop - row) * rank + step
    span = rank * max(1, step // rank)  # short rows share a vector
    while row < stop:
        fibre_weights(stacked, modes, rank, row // length, out, weights_at)
        first = row % length
        run = min(stop - row, length - first)
        for c in range(rank, span):
            out[uintp(weights_at + c)] = out[uintp(weights_at + c - rank)]
        read, weights = start + first * rank, load(out, weights_at)
        for j in range(0, run * rank, span):  # the next row overwrites what spills over
            store(out, at + j, weights * load_row(stacked, read + j))
            c = step
            while c < rank:  # at low ranks, setting up a `range` would cost more than the row
                store(out, at + j + c, load(out, weights_at + c) * load_row(stacked, read + j + c))
                c += step
        row, at = row + run, at + run * rank


@jitable
def rows_scratch(rows: int, rank: int, dtype: np.dtype) -> int:
    """The elements that `khatri_rao_rows` writes for that many rows."""
    return (rows + 1) * rank + 2 * lanes(dtype)


@Kernel
def _khatri_rao(
    part: int, parts: int, stacked: np.ndarray, modes: np.ndarray, rank: int, last_rows: int,
    out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """Fill the flat `out` with the product of `stacked`. A part makes its `last_rows` in `space`, as they spill."""
    scratch = scratch_of(space, part)
    first, stop = share(len(out) // rank, part, parts)
    direct = max(first, stop - last_rows)
    if direct > first:
        khatri_rao_rows(stacked, modes, rank, first, direct, out, first * rank)
    khatri_rao_rows(stacked, modes, rank, direct, stop, scratch, 0)
    for i in range((stop - direct) * rank):
        out[uintp(direct * rank + i)] = scratch[uintp(i)]


def _joins_last_two(factors: Sequence[np.ndarray], rows: int) -> bool:
    """Whether to multiply the last two factors first, so that fibres are fewer and longer."""
    last = factors[-1]
    return len(factors) > 2 and last.size < _SHORT_FIBRE and rows >= len(last) * max(_MANY, _REUSES * len(factors[-2]))


def khatri_rao(factors: Sequence[np.ndarray], out: np.ndarray) -> np.ndarray:
    """Fill the C-contiguous `out` with the Khatri-Rao product of factors of its dtype."""
    rank, dtype = out.shape[1], out.dtype
    if len(factors) == 1:
        out[...] = factors[0]
        return out
    while _joins_last_two(factors, len(out)):
        factors = [*factors[:-2], khatri_rao_or_factor(factors[-2:])]
    parts, last_rows = parts_for(out.size), -(-rows_scratch(0, rank, dtype) // rank)
    modes = mode_table(tuple(map(len, factors)), rank)
    space = workspace(parts, rows_scratch(last_rows, rank, dtype), dtype)
    _khatri_rao(parts, stack(factors), modes, rank, last_rows, out.ravel(), space)
    return out


def khatri_rao_or_factor(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The Khatri-Rao product, which for one factor is that factor and no copy."""
    if len(factors) == 1:
        return factors[0]
    return khatri_rao(factors, np.empty((math.prod(map(len, factors)), factors[0].shape[1]), factors[0].dtype))
