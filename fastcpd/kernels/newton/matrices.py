"""Small matrices in flat float64 arrays. Rows are padded with zeros to whole vectors, `width` elements each.

A *stack* holds one matrix for each mode, with a row for each index: the rows of mode n are those from `starts[n]`
to `starts[n + 1]`. Factors, gradients and steps are stacks. *Squares* are a matrix of `rank` rows for each mode.
"""

from typing import Any

import numpy as np

from fastcpd.kernels.dense.panel import Panel, multiply_block
from fastcpd.kernels.dense.permute import Strided
from fastcpd.runtime.jit import compact
from fastcpd.runtime.simd import lanes_of, load, splat, store, total
from fastcpd.runtime.tile import NO_LINES


@compact
def multiply(shape: tuple[int, int, int], left: Any, right: Any, out: Any, add: bool) -> None:
    """out = left @ right, or with `add`, out += left @ right.

    shape: (rows, width, depth). The rows of `right` and of `out` are `width` long.
    left:  (array, offset, row stride, column stride).
    right, out: (array, offset).
    """
    width = shape[1]
    matrix, panel = Strided(left[0], left[1], left[2], left[3]), Panel(right[0], right[1], 1, 0, width)
    multiply_block(shape, matrix, panel, (out[0], out[1], width, add), (out[0], 0, NO_LINES))


@compact
def cross(starts: np.ndarray, rank: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """outₙ = leftₙᵀ rightₙ, for two stacks."""
    width = len(left) // starts[-1]
    for mode in range(len(starts) - 1):
        at, shape = starts[mode] * width, (rank, width, starts[mode + 1] - starts[mode])
        multiply(shape, (left, at, 1, width), (right, at), (out, mode * rank * width), False)


@compact
def times(starts: np.ndarray, rank: int, stack: np.ndarray, squares: np.ndarray, out: np.ndarray, add: bool) -> None:
    """outₙ = stackₙ squaresₙ, or with `add`, outₙ += that."""
    width = len(stack) // starts[-1]
    for mode in range(len(starts) - 1):
        at, shape = starts[mode] * width, (starts[mode + 1] - starts[mode], width, rank)
        multiply(shape, (stack, at, width, 1), (squares, mode * rank * width), (out, at), add)


@compact
def gram_products(
    order: int, grams: np.ndarray, changes: np.ndarray, whole: float, products: np.ndarray, growths: np.ndarray
) -> None:
    """productsₙ is the elementwise product of all `grams` but number n, and growthsₙ what adding `changes` adds to it.

    That is exact if `whole` is 1, and the part that is linear in the changes if it is 0.
    """
    size = len(grams) // order
    for mode in range(order):
        for i in range(0, size, lanes_of(grams)):
            product, growth = splat(grams, 1), splat(grams, 0)
            for other in range(order):
                if other != mode:
                    gram, change = load(grams, other * size + i), load(changes, other * size + i)
                    product, growth = product * gram, growth * (gram + whole * change) + product * change
            store(products, mode * size + i, product)
            store(growths, mode * size + i, growth)


@compact
def fold(rank: int, width: int, squares: np.ndarray) -> None:
    """Turn each split(P)ᵀ split(A) into the real matrix that multiplies split rows by the complex Pᵀ conj(A).

    An entry u + iv becomes the block [[u, v], [-v, u]]. `rank` counts split columns.
    """
    for top in range(0, len(squares), 2 * width):
        for at in range(top, top + rank, 2):
            u, v = squares[at] + squares[at + width + 1], squares[at + width] - squares[at + 1]
            _set_block(squares, at, width, complex(u, v))


@compact
def _set_block(squares: np.ndarray, at: int, width: int, value: complex) -> None:
    squares[at] = squares[at + width + 1] = value.real
    squares[at + 1], squares[at + width] = value.imag, -value.imag


@compact
def folded_products(
    order: int, width: int, grams: np.ndarray, changes: np.ndarray, products: np.ndarray, growths: np.ndarray
) -> None:
    """`gram_products` of the complex matrices that `fold` has made, with the linear part of the growths."""
    size = len(grams) // order
    for mode in range(order):
        for top in range(0, size, 2 * width):
            for i in range(top, top + width, 2):
                product, growth = complex(1), complex(0)
                for other in range(order):
                    if other != mode:
                        at = other * size + i
                        gram, change = complex(grams[at], grams[at + 1]), complex(changes[at], changes[at + 1])
                        product, growth = product * gram, growth * gram + product * change
                _set_block(products, mode * size + i, width, product)
                _set_block(growths, mode * size + i, width, growth)


@compact
def inner(x: np.ndarray, y: np.ndarray) -> float:
    """Σ xᵢ yᵢ."""
    sums = splat(x, 0)
    for i in range(0, len(x), lanes_of(x)):
        sums += load(x, i) * load(y, i)
    return total(sums)


@compact
def combine(a: float, x: np.ndarray, b: float, y: np.ndarray, out: np.ndarray) -> None:
    """out = a x + b y."""
    for i in range(0, len(out), lanes_of(out)):
        store(out, i, a * load(x, i) + b * load(y, i))


@compact
def fill(out: np.ndarray, value: float) -> None:
    """out[:] = value."""
    for i in range(0, len(out), lanes_of(out)):
        store(out, i, splat(out, value))


@compact
def invert(matrix: np.ndarray, rank: int, width: int) -> None:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination, which needs no pivoting there."""
    for r in range(rank):
        reciprocal = 1 / matrix[r * width + r]
        for c in range(0, width, lanes_of(matrix)):
            store(matrix, r * width + c, load(matrix, r * width + c) * reciprocal)
        for s in range(rank):
            multiple = matrix[s * width + r]
            for c in range(0, width if s != r else 0, lanes_of(matrix)):
                store(matrix, s * width + c, load(matrix, s * width + c) - multiple * load(matrix, r * width + c))
            matrix[s * width + r] = -multiple * reciprocal
        matrix[r * width + r] = reciprocal
