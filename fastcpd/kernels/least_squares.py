"""Minimise a H aᵀ - 2 m aᵀ for every row a of a factor, where H is a Gram matrix and m a row of an MTTKRP.

A solver takes (H, MTTKRP, old factor) to (new factor, new sum of the objective), and never raises the sum.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.bands import BAND, band_starts, load_column, parts_for_bands, read_band, splat_column, write_band
from fastcpd.runtime.jit import Kernel, helper
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import maximum, store, total

Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, float]]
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
    rank, result = len(gram), 0.0
    for r in range(rank):
        column = load_column(band, r * BAND)
        half = load_column(band, (rank + r) * BAND) - splat_column(band, gram[r, r] / 2) * column
        result -= 2 * total(column * _minus_columns(half, gram, r, (0, r), band, 0))
    return result


@helper
def _cholesky(gram: np.ndarray, noise: float, out: np.ndarray, top: int) -> None:
    """Write L and Lᵀ to the triangles of `out[top:]`, with the reciprocal of their diagonal between.

    A column that depends on earlier ones gets zeros, so that a solve leaves it as it was.
    """
    for r in range(len(gram)):
        for s in range(r + 1):
            value = gram[r, s]
            for k in range(s):
                value -= out[uintp(top + r), uintp(k)] * out[uintp(top + s), uintp(k)]
            if s < r:
                out[top + r, s] = out[top + s, r] = value * out[top + s, s]
            else:
                out[top + r, r] = 1 / math.sqrt(value) if value > noise * gram[r, r] else 0


@helper
def _newton(gram: np.ndarray, triangles: np.ndarray, top: int, lower: np.ndarray, band: np.ndarray) -> None:
    """Move each row to the free minimiser, or as far towards it as the bounds allow."""
    rank = len(gram)
    step_at = 2 * rank * BAND
    for r in range(rank):
        value = _minus_columns(load_column(band, (rank + r) * BAND), gram, r, (0, rank), band, 0)
        value = _minus_columns(value, triangles, top + r, (0, r), band, step_at)
        store(band, step_at + r * BAND, value * splat_column(band, triangles[top + r, r]))
    overshoot = one = splat_column(band, 1)
    for r in range(rank - 1, -1, -1):
        value = _minus_columns(load_column(band, step_at + r * BAND), triangles, top + r, (r + 1, rank), band, step_at)
        step = value * splat_column(band, triangles[top + r, r])
        store(band, step_at + r * BAND, step)
        if lower[r] > -math.inf:  # at the bound this is infinite for a step out, and NaN for none
            room = load_column(band, r * BAND) - splat_column(band, lower[r])
            overshoot = maximum(overshoot, (splat_column(band, 0) - step) / room)
    fraction = one / overshoot
    for r in range(rank):
        moved = load_column(band, r * BAND) + fraction * load_column(band, step_at + r * BAND)
        store(band, r * BAND, maximum(moved, splat_column(band, lower[r])))


@helper
def _hals(gram: np.ndarray, lower: np.ndarray, band: np.ndarray) -> float:
    """Minimise over each column in turn. Returns about what that gained."""
    rank, gain = len(gram), 0.0
    for r in range(rank):
        if gram[r, r] > 0:  # else the component is zero in another mode
            column = load_column(band, r * BAND)
            slope = _minus_columns(load_column(band, (rank + r) * BAND), gram, r, (0, rank), band, 0)
            moved = maximum(column + slope * splat_column(band, 1 / gram[r, r]), splat_column(band, lower[r]))
            store(band, r * BAND, moved)
            gain += total((moved - column) * slope)
    return gain


@Kernel
def _minimise(
    part: int, parts: int, sums: np.ndarray, space: np.ndarray, triangles: np.ndarray, noise: float,
    lower: np.ndarray, cycles: int, gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, new: np.ndarray,
) -> None:  # fmt: skip
    band, rank, result = scratch_of(space, part), len(gram), 0.0
    _cholesky(gram, noise, triangles, part * rank)
    for row in band_starts(len(old), part, parts):
        read_band(old, row, rank, band, 0)
        read_band(as_input(mttkrp), row, rank, band, rank * BAND)
        _newton(gram, triangles, part * rank, lower, band)
        enough = 0.0
        for cycle in range(cycles):
            gain = _hals(gram, lower, band)
            if cycle == 0:
                enough = _SETTLED * gain
            if gain <= enough:
                break
        write_band(band, row, new)
        result += _objective(gram, band)
    sums[part] = result


def solver(rows: int, lower: np.ndarray, noise: float, cycles: int) -> Solver:
    """A Newton step, which is exact for rows that meet no bound, then up to `cycles` cycles of HALS.

    `noise` is the relative size below which a pivot counts as zero.
    """
    rank = len(lower)
    parts = parts_for_bands(rows, rank, 3 + cycles / 2)
    sums, triangles = np.empty(parts), np.empty((parts * rank, rank))
    kernel = _minimise.bind(parts, sums, workspace(parts, 3 * rank * BAND, sums.dtype), triangles, noise, lower, cycles)

    def solve(gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        new = np.empty(old.shape, old.dtype)
        kernel(gram, mttkrp, old, new)
        return new, sum(sums.tolist())

    return solve
