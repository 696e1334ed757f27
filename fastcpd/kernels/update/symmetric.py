"""Symmetric matrices: one that all rows of a factor share, or one for each row.

The latter are *packed*: a row of an array holds a lower triangle, row by row. A row block of them
is a flat array, and its entries are vectors.
"""

import functools
from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.update.row_blocks import BLOCK_ROWS, load_column
from fastcpd.runtime.jit import Kernel, helper, inlined, share
from fastcpd.runtime.memory import read_only
from fastcpd.runtime.simd import if_above, root, store
from fastcpd.runtime.threads import parts_for


@functools.lru_cache(maxsize=16)
def triangle(rank: int) -> tuple[np.ndarray, ...]:
    """The row and the column of each packed entry."""
    return np.tril_indices(rank)


@functools.lru_cache(maxsize=16)
def places(rank: int) -> np.ndarray:
    """Where each entry of a matrix is packed, so that `packed[:, places(rank)]` unpacks."""
    table = np.empty((rank, rank), np.intp)
    table[triangle(rank)] = table.T[triangle(rank)] = np.arange(packed_size(rank))
    return table


def unpacked(grams: np.ndarray, rank: int) -> np.ndarray:
    """Whole matrices from packed ones. Complex ones are Hermitian."""
    whole = grams[:, places(rank)]
    return np.where(np.tri(rank, dtype=bool), whole, whole.conj()) if whole.dtype.kind == "c" else whole


def packed_size(rank: int) -> int:
    """The number of entries in a packed matrix."""
    return rank * (rank + 1) // 2


@Kernel
def _pairs(part: int, parts: int, factor: np.ndarray, rank: int, out: np.ndarray) -> None:
    """out[i] = the packed aᵢaᵢᵀ, for each row aᵢ of the flat `factor`, which has `rank` columns."""
    first, stop = share(len(out), part, parts)
    for i in range(first, stop):
        at, row = 0, i * rank
        for r in range(rank):
            value = factor[uintp(row + r)]
            for s in range(r + 1):
                out[uintp(i), uintp(at + s)] = value * factor[uintp(row + s)]
            at += r + 1


def column_pairs(factor: np.ndarray) -> np.ndarray:
    """The product of each pair of columns, packed and read-only. The second of two complex ones is conjugated."""
    if factor.dtype.kind == "c":
        first, second = triangle(factor.shape[1])
        products = factor[:, first] * factor.conj()[:, second]
    else:
        products = np.empty((len(factor), packed_size(factor.shape[1])), factor.dtype)
        _pairs(parts_for(products.size), read_only(factor), factor.shape[1], products)
    products.setflags(write=False)
    return products


@inlined
def place(r: int, s: int) -> int:
    """`places` for compiled code."""
    return (r * (r + 1) >> 1) + s if r > s else (s * (s + 1) >> 1) + r


@inlined
def entry(matrix: np.ndarray, top: int, r: int, s: int) -> Any:
    """Entry (r, s) of the matrix whose rows, or whose row block, start at `top`."""
    if matrix.ndim == 2:
        return matrix[uintp(top + r), uintp(s)]
    return load_column(matrix, top + place(r, s) * BLOCK_ROWS)


@inlined
def set_entry(matrix: np.ndarray, top: int, r: int, s: int, value: Any) -> None:
    """Write what `entry` reads."""
    if matrix.ndim == 2:
        matrix[uintp(top + r), uintp(s)] = matrix[uintp(top + s), uintp(r)] = value
    else:
        store(matrix, top + place(r, s) * BLOCK_ROWS, value)


@helper
def cholesky(gram: np.ndarray, gram_top: int, rank: int, noise: float, out: np.ndarray, top: int) -> None:
    """L Lᵀ = the matrix with the diagonal of `out` (at `top`) and the other entries of `gram` (at `gram_top`).

    `out` gets L and Lᵀ, with the reciprocal of their diagonal between. A column whose pivot is below `noise`
    times its diagonal entry, or whose diagonal is 0, gets zeros, so that a solve leaves it as it was.
    """
    for r in range(rank):
        diagonal = pivot = entry(out, top, r, r)
        for s in range(r):
            value = entry(gram, gram_top, r, s)
            for k in range(s):
                value -= entry(out, top, r, k) * entry(out, top, s, k)
            value = value * entry(out, top, s, s)
            set_entry(out, top, r, s, value)
            pivot -= value * value
        set_entry(out, top, r, r, if_above(pivot, noise * diagonal, 1.0 / root(pivot), 0.0))
