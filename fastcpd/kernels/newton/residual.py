"""The squared residual of a small tensor and its gradient in all factors, from one pass.

The gradient is the MTTKRP of the residual. Unlike MTTKRP(X) - A Γ, it keeps its digits as the fit becomes exact.
"""

import numpy as np

from fastcpd.kernels.newton.matrices import combine, cross, fill, gram_products, inner, multiply, times
from fastcpd.runtime.jit import compact
from fastcpd.runtime.simd import first_lanes, lanes_of, load, load_row, splat, store, total
from fastcpd.runtime.target import padded


def scratch_shape(shape: tuple[int, ...], rank: int) -> tuple[int, int]:
    """That of the `scratch` which `residual_and_descent` needs."""
    return 4, max(shape[-2], rank) * padded(max(shape[-1], rank), np.dtype(np.float64))


@compact
def residual_and_descent(
    tensor: np.ndarray, starts: np.ndarray, rank: int, factors: np.ndarray, descent: np.ndarray, scratch: np.ndarray
) -> float:
    """Return ‖X - model‖², and fill the stack `descent` with Jᵀ(X - model), which is minus half its gradient.

    `tensor` is X, flat and in C order. It is read one matrix slice at a time. With B and C the last two factors, and
    w the product of the slice's rows in the others, the model of a slice is (B * w) Cᵀ.
    """
    lanes, order = lanes_of(factors), len(starts) - 1
    width = len(factors) // starts[order]
    rows, columns = starts[order - 1] - starts[order - 2], starts[order] - starts[order - 1]
    b_at, c_at, wide = starts[order - 2] * width, starts[order - 1] * width, (columns + lanes - 1) // lanes * lanes
    transposed, weighted, residual, product = scratch[0], scratch[1], scratch[2], scratch[3]
    fill(descent, 0.0)
    for r in range(rank):
        for k in range(wide):
            transposed[r * wide + k] = factors[c_at + k * width + r] if k < columns else 0.0

    squares = splat(factors, 0)
    for number in range(len(tensor) // (rows * columns)):
        for c in range(0, width, lanes):
            shared = _row_product(factors, starts, width, number, -1, c)[0]
            for j in range(rows):
                store(weighted, j * width + c, shared * load(factors, b_at + j * width + c))
        multiply((rows, wide, rank), (weighted, 0, width, 1), (transposed, 0), (residual, 0), False)
        for j in range(rows):
            for k in range(0, columns, lanes):
                values = first_lanes(load_row(tensor, (number * rows + j) * columns + k), columns - k)
                values -= load(residual, j * wide + k)
                store(residual, j * wide + k, values)
                squares += values * values
        multiply((columns, width, rows), (residual, 0, 1, wide), (weighted, 0), (descent, c_at), True)
        multiply((rows, width, columns), (residual, 0, wide, 1), (factors, c_at), (product, 0), False)
        for c in range(0, width, lanes):
            shared, summed = _row_product(factors, starts, width, number, -1, c)[0], splat(factors, 0)
            for j in range(rows):
                at, values = b_at + j * width + c, load(product, j * width + c)
                store(descent, at, load(descent, at) + shared * values)
                summed += values * load(factors, at)
            for mode in range(order - 2):
                others, at = _row_product(factors, starts, width, number, mode, c)
                store(descent, at, load(descent, at) + summed * others)
    return total(squares)


@compact
def _row_product(factors: np.ndarray, starts: np.ndarray, width: int, number: int, skip: int, column: int) -> tuple:
    """One vector of w for that slice, without mode `skip`; and where the vector that was skipped lies."""
    product, skipped = splat(factors, 1), 0
    for mode in range(len(starts) - 4, -1, -1):
        index = number
        if mode:
            number, index = divmod(number, starts[mode + 1] - starts[mode])
        at = (starts[mode] + index) * width + column
        if mode == skip:
            skipped = at
        else:
            product = product * load(factors, at)
    return product, skipped


@compact
def expanded_residual_and_descent(
    core: np.ndarray, core_starts: np.ndarray, bases: np.ndarray, starts: np.ndarray, rank: int, factors: np.ndarray,
    descent: np.ndarray, stacks: np.ndarray, squares: np.ndarray, scratch: np.ndarray,
) -> float:  # fmt: skip
    """The same for the tensor that is `core` times an orthonormal basis Uₙ in each mode.

    `bases` has the rows of all of them, padded to one length. `stacks` and `squares` are scratch space: 3 and 4.
    Each factor is split as A = U Ã + E. The model of the Ã meets the core, and the rest of it meets zeros.
    """
    order, width, stride = len(starts) - 1, len(factors) // starts[-1], len(bases) // starts[-1]
    inside, inside_descent, minus_rest = stacks[0, : core_starts[-1] * width], stacks[1], stacks[2]
    grams, rest_grams, products, growths = squares[0], squares[1], squares[2], squares[3]
    combine(-1.0, factors, 0.0, factors, minus_rest)
    for mode in range(order):
        rows, columns = starts[mode + 1] - starts[mode], core_starts[mode + 1] - core_starts[mode]
        basis, at, small = starts[mode] * stride, starts[mode] * width, (inside, core_starts[mode] * width)
        multiply((columns, width, rows), (bases, basis, 1, stride), (factors, at), small, False)
        multiply((rows, width, columns), (bases, basis, stride, 1), small, (minus_rest, at), True)
    value = residual_and_descent(core, core_starts, rank, inside, inside_descent, scratch)
    cross(core_starts, rank, inside, inside, grams)
    cross(starts, rank, minus_rest, minus_rest, rest_grams)
    gram_products(order, grams, rest_grams, 1.0, products, growths)
    times(starts, rank, factors, growths, descent, False)
    combine(-1.0, descent, 0.0, descent, descent)
    times(starts, rank, minus_rest, products, descent, True)
    for mode in range(order):
        shape = starts[mode + 1] - starts[mode], width, core_starts[mode + 1] - core_starts[mode]
        left, right = (bases, starts[mode] * stride, stride, 1), (inside_descent, core_starts[mode] * width)
        multiply(shape, left, right, (descent, starts[mode] * width), True)
    first = rank * width
    return (
        value + inner(growths[:first], grams) + inner(growths[:first], rest_grams) + inner(products[:first], rest_grams)
    )
