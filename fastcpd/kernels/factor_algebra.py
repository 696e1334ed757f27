"""Passes over one factor. They use no BLAS, whose threads would fight with Numba's."""

import numpy as np
from numba import uintp

from fastcpd.kernels.bands import BAND, band_starts, load_column, parts_for_bands, read_band
from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import scratch_of, workspace
from fastcpd.runtime.simd import total
from fastcpd.runtime.threads import parts_for

_FLOAT64 = np.dtype(np.float64)


@Kernel
def _gram(part: int, parts: int, factor: np.ndarray, grams: np.ndarray, space: np.ndarray) -> None:
    band, rank = scratch_of(space, part), factor.shape[1]
    for row in band_starts(len(factor), part, parts):
        read_band(factor, row, rank, band, np.intp(0))
        for r in range(rank):
            column = load_column(band, r * BAND)
            for s in range(r + 1):
                grams[part, r, s] += total(column * load_column(band, s * BAND))
    for r in range(rank):
        for s in range(r):
            grams[part, s, r] = grams[part, r, s]


def gram(factor: np.ndarray) -> np.ndarray:
    """AᵀA, in float64."""
    rows, rank = factor.shape
    parts = parts_for_bands(rows, rank, 1)
    grams = np.zeros((parts, rank, rank))
    _gram(parts, factor, grams, workspace(parts, rank * BAND, _FLOAT64))
    return grams[0] if parts == 1 else grams.sum(axis=0)


@Kernel
def _overshoot(
    part: int, parts: int, new: np.ndarray, old: np.ndarray, beta: float, lower: np.ndarray, out: np.ndarray
) -> None:
    first, stop = share(len(out), part, parts)
    for i in range(uintp(first), uintp(stop)):
        for r in range(uintp(len(lower))):
            value = new[i, r] + beta * (new[i, r] - old[i, r])
            out[i, r] = value if value > lower[r] else lower[r]


def overshoot(new: np.ndarray, old: np.ndarray, beta: float, lower: np.ndarray) -> np.ndarray:
    """new + beta (new - old), held above each column's lower bound."""
    out = np.empty(new.shape, new.dtype)
    _overshoot(parts_for(new.size), new, old, beta, lower, out)
    return out
