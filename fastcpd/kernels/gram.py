"""A factor's Gram matrix, and the extrapolated factor with its own. BLAS's threads would fight with Numba's."""

import numpy as np
from numba import uintp

from fastcpd.kernels.bands import BAND, band_starts, load_column, parts_for_bands, read_band
from fastcpd.runtime.jit import Kernel
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import total


@Kernel
def _gram(
    part: int, parts: int, space: np.ndarray, lower: np.ndarray, new: np.ndarray, old: np.ndarray, beta: float,
    pushed: np.ndarray, grams: np.ndarray,
) -> None:  # fmt: skip
    """Sum the Gram matrix of `new` or, if `pushed` has rows, fill them and sum theirs."""
    band, rank = scratch_of(space, part), new.shape[1]
    for row in band_starts(len(new), part, parts):
        for i in range(row, min(row + BAND, len(pushed))):
            for r in range(rank):
                at = uintp(i), uintp(r)
                pushed[at] = max(new[at] + beta * (new[at] - old[at]), lower[at[1]])
        read_band(as_input(pushed) if len(pushed) else new, row, rank, band, 0)
        for r in range(rank):
            column = load_column(band, r * BAND)
            for s in range(r + 1):
                grams[part, uintp(r), uintp(s)] += total(column * load_column(band, s * BAND))
    for r in range(rank):
        for s in range(r):
            grams[part, s, r] = grams[part, r, s]


class Grams:
    """Gram matrices, in float64, for read-only factors of one shape whose columns have lower bounds."""

    def __init__(self, rows: int, lower: np.ndarray, dtype: np.dtype) -> None:
        rank = len(lower)
        parts = parts_for_bands(rows, rank, 1)
        self._shape, self._nothing = (parts, rank, rank), np.empty((0, rank), dtype)
        self._kernel = _gram.bind(parts, workspace(parts, rank * BAND, np.dtype(np.float64)), lower)

    def _run(self, new: np.ndarray, old: np.ndarray, beta: float, pushed: np.ndarray) -> np.ndarray:
        grams = np.zeros(self._shape)
        self._kernel(new, old, beta, pushed, grams)
        return grams[0] if len(grams) == 1 else grams.sum(axis=0)

    def of(self, factor: np.ndarray) -> np.ndarray:
        """AᵀA."""
        return self._run(factor, factor, 0.0, self._nothing)

    def overshoot(self, new: np.ndarray, old: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """new + beta (new - old), held above the bounds, and its Gram matrix."""
        pushed = np.empty(new.shape, new.dtype)
        return pushed, self._run(new, old, beta, pushed)
