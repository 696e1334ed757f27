"""Minimise a H aᵀ - 2 m aᵀ for every row a of a factor, where H is a Gram matrix and m a row of an MTTKRP.

Both solvers start from the old factor, never raise the objective, and return its new sum.
"""

import math
from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.bands import BAND, band_starts, load_column, parts_for_bands, read_band, splat_column, write_band
from fastcpd.runtime.jit import Kernel, helper, serial
from fastcpd.runtime.memory import scratch_of, workspace
from fastcpd.runtime.simd import maximum, store, total

_FLOAT64 = np.dtype(np.float64)
_SETTLED = 1e-3  # HALS leaves a band when a cycle gains this share of what the first one did


@helper
def _minus_columns(value: Any, matrix: np.ndarray, row: int, span: tuple[int, int], band: np.ndarray, at: int) -> Any:
    """value - sum over s in `span` of matrix[row, s] * column s of `band[at:]`."""
    for s in range(span[0], span[1]):
        value -= splat_column(band, matrix[uintp(row), uintp(s)]) * load_column(band, at + s * BAND)
    return value


@helper
def _objective(gram: np.ndarray, band: np.ndarray) -> float:
    """The sum over a band that holds the factor's columns and then the MTTKRP's."""
    rank, zero, result = len(gram), np.intp(0), 0.0
    for r in range(rank):
        column = load_column(band, r * BAND)
        half = load_column(band, (rank + r) * BAND) - splat_column(band, gram[r, r] / 2) * column
        result -= 2 * total(column * _minus_columns(half, gram, r, (zero, r), band, zero))
    return result


@serial
def _cholesky(gram: np.ndarray, noise: float, out: np.ndarray) -> None:
    """Write L and Lᵀ to the triangles of `out`, with the reciprocal of their diagonal between.

    A column that depends on earlier ones gets zeros, so that a solve leaves it as it was.
    """
    for r in range(len(gram)):
        for s in range(r + 1):
            value = gram[r, s]
            for k in range(uintp(s)):
                value -= out[r, k] * out[s, k]
            if s < r:
                out[r, s] = out[s, r] = value * out[s, s]
            else:
                out[r, r] = 1 / math.sqrt(value) if value > noise * gram[r, r] else 0


@Kernel
def _solve(
    part: int, parts: int, gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, new: np.ndarray,
    sums: np.ndarray, space: np.ndarray, triangles: np.ndarray,
) -> None:  # fmt: skip
    band, rank, zero = scratch_of(space, part), len(gram), np.intp(0)
    step_at, result = 2 * rank * BAND, 0.0
    for row in band_starts(len(old), part, parts):
        read_band(old, row, rank, band, zero)
        read_band(mttkrp, row, rank, band, rank * BAND)
        for r in range(rank):
            value = _minus_columns(load_column(band, (rank + r) * BAND), gram, r, (zero, rank), band, zero)
            value = _minus_columns(value, triangles, r, (zero, r), band, step_at)
            store(band, step_at + r * BAND, value * splat_column(band, triangles[r, r]))
        for r in range(rank - 1, -1, -1):
            value = _minus_columns(load_column(band, step_at + r * BAND), triangles, r, (r + 1, rank), band, step_at)
            step = value * splat_column(band, triangles[r, r])
            store(band, step_at + r * BAND, step)
            store(band, r * BAND, load_column(band, r * BAND) + step)
        write_band(band, row, new)
        result += _objective(gram, band)
    sums[part] = result


@Kernel
def _hals(
    part: int, parts: int, gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, new: np.ndarray,
    sums: np.ndarray, space: np.ndarray, lower: np.ndarray, cycles: int,
) -> None:  # fmt: skip
    band, rank, zero = scratch_of(space, part), len(gram), np.intp(0)
    result = 0.0
    for row in band_starts(len(old), part, parts):
        read_band(old, row, rank, band, zero)
        read_band(mttkrp, row, rank, band, rank * BAND)
        enough = 0.0
        for cycle in range(cycles):
            gain = 0.0
            for r in range(rank):
                if gram[r, r] > 0:  # else the component is zero in another mode
                    column = load_column(band, r * BAND)
                    slope = _minus_columns(load_column(band, (rank + r) * BAND), gram, r, (zero, rank), band, zero)
                    moved = maximum(column + slope * splat_column(band, 1 / gram[r, r]), splat_column(band, lower[r]))
                    store(band, r * BAND, moved)
                    gain += total((moved - column) * slope)
            if cycle == 0:
                enough = _SETTLED * gain
            if gain <= enough:
                break
        write_band(band, row, new)
        result += _objective(gram, band)
    sums[part] = result


def _launch(
    kernel: Kernel, cost: float, gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, *options: Any
) -> tuple[np.ndarray, float]:
    rows, rank = old.shape
    parts = parts_for_bands(rows, rank, cost)
    new, sums = np.empty(old.shape, old.dtype), np.empty(parts)
    kernel(parts, gram, mttkrp, old, new, sums, workspace(parts, 3 * rank * BAND, _FLOAT64), *options)
    return new, sum(sums.tolist())


def solve(gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, noise: float) -> tuple[np.ndarray, float]:
    """The exact minimiser. `noise` is the relative size below which a pivot counts as zero."""
    triangles = np.empty(gram.shape)
    _cholesky(gram, noise, triangles)
    return _launch(_solve, 3, gram, mttkrp, old, triangles)


def hals(
    gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, lower: np.ndarray, cycles: int
) -> tuple[np.ndarray, float]:
    """Up to `cycles` rounds of exact updates of one column at a time, each above its bound."""
    return _launch(_hals, cycles / 2 + 1, gram, mttkrp, old, lower, cycles)
