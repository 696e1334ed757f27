"""Minimise a H aᵀ - 2 m aᵀ for every row a of a factor, with bounds, L1 and ridge on its entries.

H is a Gram matrix, shared or the row's own, and m a row of an MTTKRP. A solver takes
(H, MTTKRP, old factor) to (new factor, new sum without penalties), and never raises the penalised sum.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd.kernels.update.bands import (
    BAND,
    band_starts,
    clear_padding,
    load_column,
    parts_for_bands,
    read_band,
    splat_column,
    write_band,
)
from fastcpd.kernels.update.symmetric import cholesky, entry, packed_size, set_entry
from fastcpd.kernels.update.terms import HELD
from fastcpd.runtime.jit import Kernel, compact, helper, inlined
from fastcpd.runtime.lanewise import clip, if_above
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import store, total

Solver = Callable[..., tuple[np.ndarray, float]]
SETTLED = 1e-3  # cycles end when one gains this share of what the first did
_SINGULAR, _DAMPING = 1e-11, 1e-10  # shares of a diagonal entry

# A band holds `rank` columns of each of these, and then any matrices of its own.
_FACTOR, _MTTKRP, _STEP, _FLOOR, SECTIONS = range(5)


@inlined
def _column(band: np.ndarray, rank: int, section: int, r: int) -> Any:
    return load_column(band, (section * rank + r) * BAND)


@helper
def _minus_columns(value: Any, matrix: Any, row: int, span: tuple[int, int], band: np.ndarray, at: int) -> Any:
    """value - sum over s in `span` of matrix[row, s] * column s of `band[at:]`. A matrix is (array, top)."""
    for s in range(span[0], span[1]):
        value -= entry(matrix[0], matrix[1], row, s) * load_column(band, at + s * BAND)
    return value


@helper
def _slope(gram: Any, terms: np.ndarray, band: np.ndarray, r: int) -> Any:
    """Half the descent of the smooth part, along column r."""
    rank = len(terms)
    target = _column(band, rank, _MTTKRP, r) - terms[r].ridge * _column(band, rank, _FACTOR, r)
    return _minus_columns(target, gram, r, (0, rank), band, 0)


@compact
def _objective(gram: Any, rows: int, rank: int, band: np.ndarray) -> float:
    clear_padding(band, rows, rank)
    result = 0.0
    for r in range(rank):
        column = _column(band, rank, _FACTOR, r)
        half = _column(band, rank, _MTTKRP, r) - 0.5 * entry(gram[0], gram[1], r, r) * column
        result -= 2 * total(column * _minus_columns(half, gram, r, (0, r), band, 0))
    return result


@helper
def _face(terms: np.ndarray, band: np.ndarray, r: int) -> tuple[Any, Any]:
    """The limits within which the objective is quadratic: the bounds and, under L1, zero."""
    column, low = _column(band, len(terms), _FACTOR, r), _column(band, len(terms), _FLOOR, r)
    high = splat_column(band, terms[r].upper)
    if terms[r].l1 > 0:
        return if_above(0.0, column, low, clip(0.0, low, high)), if_above(column, 0.0, high, clip(0.0, low, high))
    return low, high


@helper
def _newton(gram: Any, triangles: Any, terms: np.ndarray, band: np.ndarray, bounded: bool) -> None:
    """Move each row to the minimiser of its quadratic, or as far towards it as its face allows."""
    rank = len(terms)
    step_at = _STEP * rank * BAND
    for r in range(rank):
        pull = if_above(_column(band, rank, _FACTOR, r), 0.0, terms[r].l1 / 2, -terms[r].l1 / 2)
        store(band, step_at + r * BAND, _slope(gram, terms, band, r) - pull)
    for r in range(rank):  # apart from the loop above, so that at high ranks each finds its section in L1
        value = _minus_columns(_column(band, rank, _STEP, r), triangles, r, (0, r), band, step_at)
        store(band, step_at + r * BAND, value * entry(triangles[0], triangles[1], r, r))
    overshoot = splat_column(band, 1)
    for r in range(rank - 1, -1, -1):
        value = _minus_columns(_column(band, rank, _STEP, r), triangles, r, (r + 1, rank), band, step_at)
        step = value * entry(triangles[0], triangles[1], r, r)
        store(band, step_at + r * BAND, step)
        if bounded:  # at a limit this is infinite for a step out, and NaN for none
            column, (low, high) = _column(band, rank, _FACTOR, r), _face(terms, band, r)
            share = if_above(step, 0.0, step, 0.0 - step) / if_above(step, 0.0, high - column, column - low)
            overshoot = if_above(share, overshoot, share, overshoot)
    fraction = 1.0 / overshoot
    for r in range(rank):
        store(band, r * BAND, _column(band, rank, _FACTOR, r) + fraction * _column(band, rank, _STEP, r))


@helper
def hals_cycle(gram: Any, terms: np.ndarray, band: np.ndarray) -> float:
    """Minimise over each column in turn. Returns about what that gained."""
    rank, gain = len(terms), 0.0
    for r in range(rank):
        if terms[r].form != HELD:
            column, curvature = _column(band, rank, _FACTOR, r), entry(gram[0], gram[1], r, r) + terms[r].ridge
            reach = 1.0 / curvature  # infinite where the data say nothing of an entry
            moved = column + _slope(gram, terms, band, r) * if_above(curvature, 1e-300, reach, 0.0)
            if terms[r].l1 > 0:
                moved -= clip(moved, -terms[r].l1 / 2 * reach, terms[r].l1 / 2 * reach)
            moved = clip(moved, _column(band, rank, _FLOOR, r), terms[r].upper)
            store(band, r * BAND, moved)
            gain += total((moved - column) * (moved - column) * curvature)
    return gain


@helper
def _settle(gram: Any, terms: np.ndarray, band: np.ndarray, cycles: int) -> None:
    enough = 0.0
    for cycle in range(cycles):
        gain = hals_cycle(gram, terms, band)
        if cycle == 0:
            enough = SETTLED * gain
        if gain <= enough:
            break


@helper
def read_problem(terms: np.ndarray, old: np.ndarray, mttkrp: np.ndarray, row: int, band: np.ndarray) -> None:
    rank = len(terms)
    read_band(old, row, rank, band, 0)
    read_band(as_input(mttkrp), row, rank, band, _MTTKRP * rank * BAND)
    for r in range(rank):
        store(band, (_FLOOR * rank + r) * BAND, splat_column(band, terms[r].lower))


@compact
def _factorised(
    gram: np.ndarray, terms: np.ndarray, noise: float, damping: float, triangles: np.ndarray, top: int
) -> float:
    """Factorise with the diagonal raised by that share. Returns the least pivot, as a share of its diagonal entry."""
    rank, least = len(terms), 1.0
    for r in range(rank):
        triangles[top + r, r] = 0 if terms[r].form == HELD else (gram[r, r] + terms[r].ridge) * (1 + damping)
    cholesky(gram, 0, rank, noise, triangles, top)
    for r in range(rank):
        if terms[r].form != HELD and gram[r, r] > 0:
            reciprocal = triangles[top + r, r]
            pivot = 1 / (reciprocal * reciprocal * (gram[r, r] + terms[r].ridge)) if reciprocal else 0.0
            least = if_above(least, pivot, pivot, least)
    return least


@Kernel
def _with_one_gram(
    part: int, parts: int, sums: np.ndarray, space: np.ndarray, triangles: np.ndarray, noise: float,
    terms: np.ndarray, cycles: int, gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, new: np.ndarray,
) -> None:  # fmt: skip
    band, rank, result = scratch_of(space, part), len(terms), 0.0
    matrix, top = (gram, np.intp(0)), part * rank
    if _factorised(gram, terms, noise, 0.0, triangles, top) < _SINGULAR and noise < _DAMPING:
        # Rounding can lift a zero pivot above `noise`, and steps along it would grow from sweep to sweep.
        _factorised(gram, terms, noise, _DAMPING, triangles, top)
    for row in band_starts(len(old), part, parts):
        read_problem(terms, old, mttkrp, row, band)
        _newton(matrix, (triangles, top), terms, band, cycles > 0)
        _settle(matrix, terms, band, cycles)
        write_band(band, row, new)
        result += _objective(matrix, len(old) - row, rank, band)
    sums[part] = result


@Kernel
def _with_own_grams(
    part: int, parts: int, sums: np.ndarray, space: np.ndarray, noise: float, terms: np.ndarray, cycles: int,
    grams: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, floor: np.ndarray, new: np.ndarray,
) -> None:  # fmt: skip
    band, rank, result = scratch_of(space, part), len(terms), 0.0
    size = rank * (rank + 1) // 2
    matrix, top = (band, SECTIONS * rank * BAND), (SECTIONS * rank + size) * BAND
    for row in band_starts(len(old), part, parts):
        read_problem(terms, old, mttkrp, row, band)
        read_band(as_input(grams), row, size, band, matrix[1])
        if len(floor):
            read_band(as_input(floor), row, rank, band, _FLOOR * rank * BAND)
        _settle(matrix, terms, band, min(cycles, 2))
        # With a factorisation of its own, a row can hold just those entries that are at a limit.
        for r in range(rank):
            column, (low, high) = _column(band, rank, _FACTOR, r), _face(terms, band, r)
            damping = 0.0 if terms[r].form == HELD else 1 + noise  # so that a row with too few cells moves least
            diagonal = (entry(band, matrix[1], r, r) + terms[r].ridge) * damping
            set_entry(band, top, r, r, if_above(column, low, if_above(high, column, diagonal, 0.0), 0.0))
        cholesky(band, matrix[1], rank, noise / 4, band, top)
        _newton(matrix, (band, top), terms, band, cycles > 0)
        _settle(matrix, terms, band, cycles)
        write_band(band, row, new)
        result += _objective(matrix, len(old) - row, rank, band)
    sums[part] = result


def _needed(cycles: int, terms: np.ndarray) -> int:
    """Where no entry has a limit, the Newton step is exact."""
    return cycles if any(low > -math.inf or high < math.inf or l1 for low, high, l1, *_ in terms.tolist()) else 0


def shared_gram_solver(rows: int, terms: np.ndarray, noise: float, cycles: int) -> Solver:
    """A Newton step, which is exact for rows that meet no limit, then up to `cycles` cycles of HALS.

    `noise` is the relative size below which a pivot counts as zero.
    """
    rank, cycles = len(terms), _needed(cycles, terms)
    parts = parts_for_bands(rows, rank, 3 + cycles / 2)
    sums, triangles = np.empty(parts), np.empty((parts * rank, rank))
    space = workspace(parts, SECTIONS * rank * BAND, sums.dtype)
    kernel = _with_one_gram.bind(parts, sums, space, triangles, noise, terms, cycles)

    def solve(gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        new = np.empty(old.shape, old.dtype)
        kernel(gram, mttkrp, old, new)
        return new, sum(sums.tolist())

    return solve


def row_gram_solver(rows: int, terms: np.ndarray, noise: float, cycles: int) -> Solver:
    """The same for packed Gram matrices, of all `rows` or of some. A `floor` replaces the lower bounds."""
    rank, cycles = len(terms), _needed(cycles, terms)
    parts = parts_for_bands(rows, rank, 12 + rank / 6 + cycles)
    sums, no_floor = np.empty(parts), np.empty((0, rank))
    space = workspace(parts, (SECTIONS * rank + 2 * packed_size(rank)) * BAND, sums.dtype)
    kernel = _with_own_grams.bind(parts, sums, space, noise, terms, cycles)

    def solve(
        grams: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, floor: np.ndarray = no_floor
    ) -> tuple[np.ndarray, float]:
        new = np.empty(old.shape, old.dtype)
        kernel(grams, mttkrp, old, floor, new)
        return new, sum(sums.tolist())

    return solve
