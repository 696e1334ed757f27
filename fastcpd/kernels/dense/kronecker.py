"""The Kronecker product, of which the outer product is the case of single rows."""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import read_only
from fastcpd.runtime.threads import parts_for


@Kernel
def _kron(
    part: int, parts: int, a: np.ndarray, a_columns: int, b: np.ndarray, b_rows: int, b_columns: int, out: np.ndarray
) -> None:
    """`out` = a ⊗ b, all flat: a scaled row of b for each (row of a, row of b, column of a)."""
    at, stop = share(len(out), part, parts)
    run, q = at // b_columns, at % b_columns
    i, j, p = run // a_columns // b_rows, run // a_columns % b_rows, run % a_columns
    while at < stop:
        if b_columns == 1:  # then run along a's row instead
            count, value = min(a_columns - p, stop - at), b[uintp(j)]
            row, start = a, i * a_columns + p
            p += count
        else:
            count, value = min(b_columns - q, stop - at), a[uintp(i * a_columns + p)]
            row, start = b, j * b_columns + q
            p, q = p + 1, 0
        for c in range(count):
            out[uintp(at + c)] = value * row[uintp(start + c)]
        at += count
        if p == a_columns:
            i, j, p = (i + 1, 0, 0) if j + 1 == b_rows else (i, j + 1, 0)


@functools.lru_cache(maxsize=256)
def _split(sizes: tuple[int, ...]) -> int:
    """Where to cut a list of matrices of these sizes. Like halves keep intermediates small and inner loops long."""
    before = [1, *itertools.accumulate(sizes, operator.mul)]
    costs = [(2 * before[at] + before[-1] // before[at], abs(2 * at - len(sizes)), at) for at in range(1, len(sizes))]
    return min(costs)[-1] if costs else 0


def kron(matrices: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
    """The product of matrices of one dtype. `out` is C-contiguous, of any shape."""
    if len(matrices) == 1 and out is None:
        return matrices[0]
    split = _split(tuple([matrix.size for matrix in matrices]))
    a, b = kron(matrices[:split] or [np.ones((1, 1), matrices[0].dtype)]), kron(matrices[split:])
    if out is None:
        out = np.empty((len(a) * len(b), a.shape[1] * b.shape[1]), a.dtype)
    if b.shape[1] == 1 == a.shape[1]:  # a column is a row in memory
        a, b = a.T, b.T
    _kron(parts_for(out.size), read_only(a), a.shape[1], read_only(b), *b.shape, out.ravel())
    return out
