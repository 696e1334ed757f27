"""Solve (JᵀJ + D) p = Jᵀ(X - model) by preconditioned conjugate gradients, within bounds.

J is the Jacobian of the model, and is never formed. With Gₙ = AₙᵀAₙ, and Γₙ and Γₙₘ the elementwise products of all
those but Gₙ, or but Gₙ and Gₘ,

    (JᵀJ p)ₙ = Pₙ Γₙ + Aₙ Σₘ Γₙₘ * (PₘᵀAₘ),   summed over m ≠ n,

which takes 3 R² Σ Iₙ multiplications. The blocks Γₙ + Dₙ are the preconditioner (Sorber, Van Barel and
De Lathauwer 2013). D is diagonal, with one value for each column of each factor.

For complex factors `paired` is True, and their columns are split into real and imaginary parts. The same formula holds
with the second factor of each Gₙ and PₘᵀAₘ conjugated. For real factors `paired` is None.
"""

from typing import Any

import numpy as np

from fastcpd.kernels.newton.matrices import (
    combine,
    cross,
    fill,
    fold,
    folded_products,
    gram_products,
    inner,
    invert,
    times,
)
from fastcpd.runtime.jit import compact
from fastcpd.runtime.simd import clip, if_above, lanes_of, load, splat, store, total

# The stacks. DESCENT is minus half the gradient, and FREE is 1 for the entries that may move and 0 for the others.
POINT, DESCENT, LAST_STEP, DIRECTION, PRODUCT, STEP, REMAINDER, FREE, STACKS = range(9)
# Each of these has a square matrix for each mode: Gₙ, Γₙ, Γₙ + Dₙ, its inverse, PₙᵀAₙ, and the sum over m.
GRAM, OTHERS, BLOCK, INVERSE, CROSS, MIXED, SQUARES = range(7)
# Each of these has a row for each mode. DAMPING is the part of D that is not a ridge penalty.
LOWER, UPPER, RIDGE, DAMPING, COLUMNS = range(5)

LEAST_DAMPING = 1e-14  # of a diagonal entry, so that a block stays positive definite after rounding
_INDEPENDENT = 1e-6  # the squared sine below which two steps span no plane that rounding leaves intact
_ROUNDS = 3  # of solving again without the entries that have met a bound; more did not save steps


@compact
def _mix(starts: np.ndarray, rank: int, squares: np.ndarray, changes: int, products: int, paired: Any) -> None:
    """Fill MIXED and the squares `products`, from GRAM and the squares `changes`, which `cross` has just filled."""
    order = len(starts) - 1
    if paired is None:
        gram_products(order, squares[GRAM], squares[changes], 0.0, squares[products], squares[MIXED])
    else:
        width = squares.shape[1] // (order * rank)
        fold(rank, width, squares[changes])
        folded_products(order, width, squares[GRAM], squares[changes], squares[products], squares[MIXED])


@compact
def _hessian_times(
    starts: np.ndarray, rank: int, stacks: np.ndarray, squares: np.ndarray, which: int, paired: Any
) -> None:
    """PRODUCT = (JᵀJ + D) times the stack `which`."""
    cross(starts, rank, stacks[which], stacks[POINT], squares[CROSS])
    _mix(starts, rank, squares, CROSS, OTHERS, paired)
    times(starts, rank, stacks[which], squares[BLOCK], stacks[PRODUCT], False)
    times(starts, rank, stacks[POINT], squares[MIXED], stacks[PRODUCT], True)


@compact
def _mask(stacks: np.ndarray, which: int) -> None:
    stack, free = stacks[which], stacks[FREE]
    for i in range(0, len(stack), lanes_of(stack)):
        store(stack, i, load(stack, i) * load(free, i))


@compact
def _set_blocks(
    starts: np.ndarray, rank: int, stacks: np.ndarray, squares: np.ndarray, columns: np.ndarray, damping: float,
    paired: Any,
) -> None:  # fmt: skip
    """Fill GRAM, BLOCK, INVERSE and DAMPING.

    D is what `damping` times the identity would be if the columns of each component had equal norms, in units of the
    largest diagonal entry of JᵀJ. So a step does not depend on how the modes share a component's scale.
    """
    order, width = len(starts) - 1, stacks.shape[1] // starts[-1]
    grams, blocks, size = squares[GRAM], squares[BLOCK], rank * width
    cross(starts, rank, stacks[POINT], stacks[POINT], grams)
    _mix(starts, rank, squares, GRAM, BLOCK, paired)
    largest = 0.0
    for r in range(rank):
        largest = max(largest, grams[r * width + r] * blocks[r * width + r])
    for r in range(rank):
        squared_size = grams[r * width + r] * blocks[r * width + r]
        share = damping * (largest / squared_size) ** (1 - 1 / order) if squared_size > 1e-60 * largest else 1.0
        for mode in range(order):
            at, column = mode * size + r * width + r, mode * width + r
            columns[DAMPING, column] = max(share, LEAST_DAMPING) * blocks[at] if blocks[at] > 1e-200 else 1.0
            blocks[at] += columns[DAMPING, column] + columns[RIDGE, column]
    combine(1.0, blocks, 0.0, blocks, squares[INVERSE])
    for mode in range(order):
        invert(squares[INVERSE, mode * size :], rank, width)


@compact
def _conjugate_gradients(
    starts: np.ndarray, rank: int, stacks: np.ndarray, squares: np.ndarray, accuracy: float, most: int, bounded: bool,
    paired: Any,
) -> int:  # fmt: skip
    """Improve the free entries of STEP, whose remainder is given. Returns the iterations, which are at most `most`.

    It ends when the remainder has shrunk by `accuracy`, in the squared norm of the preconditioner.
    """
    step, remainder, direction, product = stacks[STEP], stacks[REMAINDER], stacks[DIRECTION], stacks[PRODUCT]
    enough, previous = 0.0, np.inf
    for iteration in range(most):
        if bounded:
            _mask(stacks, REMAINDER)
        times(starts, rank, remainder, squares[INVERSE], product, False)
        size = inner(remainder, product)
        if iteration == 0:
            enough = accuracy * size
        if not size > enough:
            return iteration
        combine(1.0, product, size / previous, direction, direction)
        if bounded:
            _mask(stacks, DIRECTION)
        _hessian_times(starts, rank, stacks, squares, DIRECTION, paired)
        curvature, previous = inner(direction, product), size
        if not curvature > 0:
            return iteration
        combine(1.0, step, size / curvature, direction, step)
        combine(1.0, remainder, -size / curvature, product, remainder)
    return most


@compact
def _add_momentum(
    starts: np.ndarray, rank: int, stacks: np.ndarray, squares: np.ndarray, bounded: bool, paired: Any
) -> None:
    """Make STEP the best in the plane that it spans with LAST_STEP. It must come from conjugate gradients.

    Where those are cut short, each solve would otherwise start afresh, and the steps would crawl.
    """
    step, last, product = stacks[STEP], stacks[DIRECTION], stacks[PRODUCT]
    combine(1.0, stacks[LAST_STEP], 0.0, stacks[LAST_STEP], last)
    if bounded:
        _mask(stacks, DIRECTION)
    _hessian_times(starts, rank, stacks, squares, DIRECTION, paired)
    own, mixed, whole = inner(step, stacks[DESCENT]), inner(step, product), inner(last, product)
    curvature = whole - mixed * mixed / own if own > 0 else 0.0  # along the part of the last step that is new
    if curvature > _INDEPENDENT * abs(whole):
        length = inner(last, stacks[REMAINDER]) / curvature
        combine(1 - length * mixed / own, step, length, last, step)


@compact
def _clip_step(starts: np.ndarray, stacks: np.ndarray, columns: np.ndarray, towards: int) -> tuple[bool, float]:
    """Cut STEP at the bounds, and hold each entry that is on a bound which the stack `towards` points out of.

    Returns whether anything was cut, and the step's damping term.
    """
    point, step, free, width = stacks[POINT], stacks[STEP], stacks[FREE], stacks.shape[1] // starts[-1]
    cut, damped = splat(step, 0), splat(step, 0)
    for mode in range(len(starts) - 1):
        for c in range(0, width, lanes_of(step)):
            lower, upper = load(columns[LOWER], mode * width + c), load(columns[UPPER], mode * width + c)
            for at in range(starts[mode] * width + c, starts[mode + 1] * width, width):
                wanted, down, up = load(step, at), lower - load(point, at), upper - load(point, at)
                allowed, pull = clip(wanted, down, up), load(stacks[towards], at)
                room = if_above(pull, 0.0, up - allowed, allowed - down)
                store(free, at, if_above(room, 0.0, load(free, at), 0.0))
                store(step, at, allowed)
                cut += (wanted - allowed) * (wanted - allowed)
                damped += allowed * allowed * load(columns[DAMPING], mode * width + c)
    return total(cut) > 0, total(damped)


@compact
def solve(
    starts: np.ndarray, rank: int, stacks: np.ndarray, squares: np.ndarray, columns: np.ndarray, movable: np.ndarray,
    damping: float, accuracy: float, most: int, paired: Any,
) -> tuple[float, int]:  # fmt: skip
    """Fill STEP, from POINT and DESCENT. Returns the gain that the linearised model predicts, and the iterations.

    `movable` is a stack like FREE, or is empty if no entry is bounded or fixed. `accuracy` and `most` limit each run
    of conjugate gradients.
    """
    step, descent, remainder, bounded = stacks[STEP], stacks[DESCENT], stacks[REMAINDER], len(movable) > 0
    _set_blocks(starts, rank, stacks, squares, columns, damping, paired)
    fill(step, 0.0)
    fill(stacks[DIRECTION], 0.0)
    combine(1.0, descent, 0.0, descent, remainder)
    if bounded:
        combine(1.0, movable, 0.0, movable, stacks[FREE])
        _clip_step(starts, stacks, columns, DESCENT)
    iterations, damped = 0, 0.0
    for attempt in range(_ROUNDS):
        iterations += _conjugate_gradients(starts, rank, stacks, squares, accuracy, most, bounded, paired)
        if attempt == 0 and iterations == most:
            _add_momentum(starts, rank, stacks, squares, bounded, paired)
        cut, damped = _clip_step(starts, stacks, columns, STEP)
        _hessian_times(starts, rank, stacks, squares, STEP, paired)
        combine(1.0, descent, -1.0, stacks[PRODUCT], remainder)
        if not cut:
            break
    return inner(step, descent) + inner(step, remainder) + damped, iterations
