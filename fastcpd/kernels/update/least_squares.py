"""Minimise a H aᵀ - 2 m aᵀ for every row a of a factor, with bounds, L1 and ridge on its entries.

H is a Gram matrix, shared or the row's own, and m a row of an MTTKRP. A solver takes
(H, MTTKRP, old factor) to (new factor, new sum without penalties), and never raises the penalised sum.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd.kernels.update import row_blocks
from fastcpd.kernels.update.row_blocks import BLOCK_ROWS, load_column, read_block, splat_column
from fastcpd.kernels.update.symmetric import cholesky, entry, packed_size, set_entry
from fastcpd.kernels.update.terms import HELD
from fastcpd.runtime.jit import Kernel, compact, helper, inlined
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import clip, if_above, store, total

Solver = Callable[..., tuple[np.ndarray, float]]
SETTLED = 1e-3  # cycles end when one gains this share of what the first did
_SINGULAR = 1e-11  # a pivot below this share of its diagonal entry may be only rounding
_DAMPING = 1e-10  # the share by which the diagonal is then raised
_LEAST_CURVATURE = 1e-300  # whose reciprocal is finite
_ACTIVE_SET_CYCLES = 2  # of HALS before a Newton step, which find most of the entries that are at a bound
_NEWTON_PASSES, _OWN_GRAM_PASSES = 3, 12  # a row's cost, in passes over H; reading an H of its own is the larger part

# A row block holds `rank` columns of each of these, and then any matrices of its own.
_FACTOR, _MTTKRP, _STEP, _FLOOR, SECTIONS = range(5)


@inlined
def _column(block: np.ndarray, rank: int, section: int, r: int) -> Any:
    return load_column(block, (section * rank + r) * BLOCK_ROWS)


@helper
def _minus_columns(value: Any, matrix: Any, row: int, span: tuple[int, int], block: np.ndarray, at: int) -> Any:
    """value - sum over s in `span` of matrix[row, s] * column s of `block[at:]`. A matrix is (array, top)."""
    for s in range(span[0], span[1]):
        value -= entry(matrix[0], matrix[1], row, s) * load_column(block, at + s * BLOCK_ROWS)
    return value


@helper
def _negative_gradient(gram: Any, terms: np.ndarray, block: np.ndarray, r: int) -> Any:
    """Column r of m - a H - ridge a: minus half the gradient of the smooth part."""
    rank = len(terms)
    target = _column(block, rank, _MTTKRP, r) - terms[r].ridge * _column(block, rank, _FACTOR, r)
    return _minus_columns(target, gram, r, (0, rank), block, 0)


@compact
def _objective(gram: Any, rows: int, rank: int, block: np.ndarray) -> float:
    row_blocks.clear_padding(block, rows, rank)
    result = 0.0
    for r in range(rank):
        column = _column(block, rank, _FACTOR, r)
        half = _column(block, rank, _MTTKRP, r) - 0.5 * entry(gram[0], gram[1], r, r) * column
        result -= 2 * total(column * _minus_columns(half, gram, r, (0, r), block, 0))
    return result


@helper
def _limits(terms: np.ndarray, block: np.ndarray, r: int) -> tuple[Any, Any]:
    """The limits within which the objective is quadratic: the bounds and, under L1, zero."""
    column, low = _column(block, len(terms), _FACTOR, r), _column(block, len(terms), _FLOOR, r)
    high = splat_column(block, terms[r].upper)
    if terms[r].l1 > 0:
        return if_above(0.0, column, low, clip(0.0, low, high)), if_above(column, 0.0, high, clip(0.0, low, high))
    return low, high


@helper
def _newton(gram: Any, triangles: Any, terms: np.ndarray, block: np.ndarray, bounded: bool) -> None:
    """Move each row to the minimiser of its quadratic, or as far towards it as `_limits` allows."""
    rank = len(terms)
    step_at = _STEP * rank * BLOCK_ROWS
    for r in range(rank):
        l1_gradient = if_above(_column(block, rank, _FACTOR, r), 0.0, terms[r].l1 / 2, -terms[r].l1 / 2)
        store(block, step_at + r * BLOCK_ROWS, _negative_gradient(gram, terms, block, r) - l1_gradient)
    for r in range(rank):  # apart from the loop above, so that at high ranks each finds its section in L1
        value = _minus_columns(_column(block, rank, _STEP, r), triangles, r, (0, r), block, step_at)
        store(block, step_at + r * BLOCK_ROWS, value * entry(triangles[0], triangles[1], r, r))
    excess = splat_column(block, 1)  # how many times too long the step is
    for r in range(rank - 1, -1, -1):
        value = _minus_columns(_column(block, rank, _STEP, r), triangles, r, (r + 1, rank), block, step_at)
        step = value * entry(triangles[0], triangles[1], r, r)
        store(block, step_at + r * BLOCK_ROWS, step)
        if bounded:  # at a limit this is infinite for a step out, and NaN for none
            column, (low, high) = _column(block, rank, _FACTOR, r), _limits(terms, block, r)
            share = if_above(step, 0.0, step, 0.0 - step) / if_above(step, 0.0, high - column, column - low)
            excess = if_above(share, excess, share, excess)
    fraction = 1.0 / excess
    for r in range(rank):
        store(block, r * BLOCK_ROWS, _column(block, rank, _FACTOR, r) + fraction * _column(block, rank, _STEP, r))


@helper
def hals_cycle(gram: Any, terms: np.ndarray, block: np.ndarray) -> float:
    """Minimise over each column in turn. Returns about how far the objective fell."""
    rank, gain = len(terms), 0.0
    for r in range(rank):
        if terms[r].form != HELD:
            column, curvature = _column(block, rank, _FACTOR, r), entry(gram[0], gram[1], r, r) + terms[r].ridge
            reciprocal = 1.0 / curvature  # infinite where the data say nothing of an entry
            step = if_above(curvature, _LEAST_CURVATURE, reciprocal, 0.0)
            moved = column + _negative_gradient(gram, terms, block, r) * step
            if terms[r].l1 > 0:
                moved -= clip(moved, -terms[r].l1 / 2 * reciprocal, terms[r].l1 / 2 * reciprocal)
            moved = clip(moved, _column(block, rank, _FLOOR, r), terms[r].upper)
            store(block, r * BLOCK_ROWS, moved)
            gain += total((moved - column) * (moved - column) * curvature)
    return gain


@helper
def _hals(gram: Any, terms: np.ndarray, block: np.ndarray, cycles: int) -> None:
    enough = 0.0
    for cycle in range(cycles):
        gain = hals_cycle(gram, terms, block)
        if cycle == 0:
            enough = SETTLED * gain
        if gain <= enough:
            break


@helper
def read_problem(terms: np.ndarray, old: np.ndarray, mttkrp: np.ndarray, row: int, block: np.ndarray) -> None:
    """Fill `block` with the factor, MTTKRP and lower bounds of the rows from `row` on."""
    rank = len(terms)
    read_block(old, row, rank, block, 0)
    read_block(as_input(mttkrp), row, rank, block, _MTTKRP * rank * BLOCK_ROWS)
    for r in range(rank):
        store(block, (_FLOOR * rank + r) * BLOCK_ROWS, splat_column(block, terms[r].lower))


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
    """Write the improved `old` factor to `new`, and the objective to `sums[part]`, for H = `gram` and m in `mttkrp`.

    `triangles` is scratch for each part's Cholesky factor. `shared_gram_solver` explains the rest.
    """
    block, rank, result = scratch_of(space, part), len(terms), 0.0
    matrix, top = (gram, np.intp(0)), part * rank
    if _factorised(gram, terms, noise, 0.0, triangles, top) < _SINGULAR and noise < _DAMPING:
        # Rounding can lift a zero pivot above `noise`, and steps along it would grow from sweep to sweep.
        _factorised(gram, terms, noise, _DAMPING, triangles, top)
    for row in row_blocks.block_starts(len(old), part, parts):
        read_problem(terms, old, mttkrp, row, block)
        _newton(matrix, (triangles, top), terms, block, cycles > 0)
        _hals(matrix, terms, block, cycles)
        row_blocks.write_block(block, row, new)
        result += _objective(matrix, len(old) - row, rank, block)
    sums[part] = result


@Kernel
def _with_own_grams(
    part: int, parts: int, sums: np.ndarray, space: np.ndarray, noise: float, terms: np.ndarray, cycles: int,
    grams: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, floor: np.ndarray, new: np.ndarray,
) -> None:  # fmt: skip
    """As `_with_one_gram`, with a packed H for each row in `grams`. A `floor` with rows replaces the lower bounds."""
    block, rank, result = scratch_of(space, part), len(terms), 0.0
    size = rank * (rank + 1) // 2
    matrix, top = (block, SECTIONS * rank * BLOCK_ROWS), (SECTIONS * rank + size) * BLOCK_ROWS
    for row in row_blocks.block_starts(len(old), part, parts):
        read_problem(terms, old, mttkrp, row, block)
        read_block(as_input(grams), row, size, block, matrix[1])
        if len(floor):
            read_block(as_input(floor), row, rank, block, _FLOOR * rank * BLOCK_ROWS)
        _hals(matrix, terms, block, min(cycles, _ACTIVE_SET_CYCLES))
        # With a factorisation of its own, a row can hold just those entries that are at a limit.
        for r in range(rank):
            column, (low, high) = _column(block, rank, _FACTOR, r), _limits(terms, block, r)
            damping = 0.0 if terms[r].form == HELD else 1 + noise  # so that a row with too few cells moves least
            diagonal = (entry(block, matrix[1], r, r) + terms[r].ridge) * damping
            set_entry(block, top, r, r, if_above(column, low, if_above(high, column, diagonal, 0.0), 0.0))
        cholesky(block, matrix[1], rank, noise / 4, block, top)
        _newton(matrix, (block, top), terms, block, cycles > 0)
        _hals(matrix, terms, block, cycles)
        row_blocks.write_block(block, row, new)
        result += _objective(matrix, len(old) - row, rank, block)
    sums[part] = result


def _needed(cycles: int, terms: np.ndarray) -> int:
    """`cycles`, or 0 if no entry has a bound or an L1 penalty, since the Newton step is then exact."""
    return cycles if any(low > -math.inf or high < math.inf or l1 for low, high, l1, *_ in terms.tolist()) else 0


def shared_gram_solver(rows: int, terms: np.ndarray, noise: float, cycles: int) -> Solver:
    """A Newton step, which is exact for rows that meet no limit, then up to `cycles` cycles of HALS.

    `terms` has a TERM for each column. `noise` is the relative size below which a pivot counts as zero.
    """
    rank, cycles = len(terms), _needed(cycles, terms)
    parts = row_blocks.parts_for_blocks(rows, rank, _NEWTON_PASSES + cycles / 2)
    sums, triangles = np.empty(parts), np.empty((parts * rank, rank))
    space = workspace(parts, SECTIONS * rank * BLOCK_ROWS, sums.dtype)
    kernel = _with_one_gram.bind(parts, sums, space, triangles, noise, terms, cycles)

    def solve(gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        new = np.empty(old.shape, old.dtype)
        kernel(gram, mttkrp, old, new)
        return new, sum(sums.tolist())

    return solve


def row_gram_solver(rows: int, terms: np.ndarray, noise: float, cycles: int) -> Solver:
    """The same for packed Gram matrices, of all `rows` or of some. A `floor` replaces the lower bounds."""
    rank, cycles = len(terms), _needed(cycles, terms)
    parts = row_blocks.parts_for_blocks(rows, rank, _OWN_GRAM_PASSES + rank / 6 + cycles)  # Cholesky takes rank³/6
    sums, no_floor = np.empty(parts), np.empty((0, rank))
    space = workspace(parts, (SECTIONS * rank + 2 * packed_size(rank)) * BLOCK_ROWS, sums.dtype)
    kernel = _with_own_grams.bind(parts, sums, space, noise, terms, cycles)

    def solve(
        grams: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, floor: np.ndarray = no_floor
    ) -> tuple[np.ndarray, float]:
        new = np.empty(old.shape, old.dtype)
        kernel(grams, mttkrp, old, floor, new)
        return new, sum(sums.tolist())

    return solve
