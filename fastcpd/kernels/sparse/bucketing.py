"""A counting sort of nonzeros by output row, one array at a time, so that it compiles once for every order."""

import itertools
from typing import Any

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import read_only
from fastcpd.runtime.threads import parts_for


@Kernel
def _scatter(
    part: int, parts: int, rows: np.ndarray, cursors: np.ndarray, items: np.ndarray, numbers: Any, stride: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    """out[stride * place of n] = items[n], or numbers[items[n]], for each nonzero n, which lies in `rows[n]`.

    `cursors[part, row]` is the place of the part's next nonzero in that row, and is advanced.
    """
    cursor = cursors[part]
    first, stop = share(len(rows), part, parts)
    for n in range(first, stop):
        row = uintp(rows[uintp(n)])
        at, item = cursor[row], items[uintp(n)]
        cursor[row] = at + 1
        out[uintp(at * stride)] = item if numbers is None else numbers[uintp(item)]


class Buckets:
    """A stable order of nonzeros by their `rows`. `starts` has the first place of each row, and then their number."""

    def __init__(self, rows: np.ndarray, length: int) -> None:
        parts = min(parts_for(10 * len(rows)), max(1, len(rows) // (8 * length)))  # each has a cursor for every row
        edges = itertools.pairwise(np.arange(parts + 1) * len(rows) // parts)
        counts = np.stack([np.bincount(rows[first:stop], minlength=length) for first, stop in edges])
        self._rows, self.starts = read_only(rows), np.zeros(length + 1, np.intp)
        np.cumsum(counts.sum(axis=0), out=self.starts[1:])
        self._cursors = np.subtract(counts.cumsum(axis=0), counts, out=counts)
        self._cursors += self.starts[:-1]

    def place(
        self, items: np.ndarray, out: np.ndarray, stride: int = 1, numbers: np.ndarray | None = None
    ) -> np.ndarray:
        """Write the items, or numbers[items], in that order to every `stride`th place of `out`."""
        _scatter(len(self._cursors), self._rows, self._cursors.copy(), read_only(items), numbers, stride, out)
        return out
