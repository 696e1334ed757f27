"""Contractions as matrix products, in any array library.

Factors are transposed here, to a row for each component, and so are results. That keeps the components in a batch
axis, which matrix products need.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import array_api_compat as compat

from fastcpd.devices.arrays import Array

Box = tuple[slice, ...]
Run = tuple[int, int]  # neighbouring axes: the first, and the one after the last

_LEAST_BATCHED = 64  # columns of each matrix in a batch of products; narrower ones leave most of a device idle
_SLOW_PASSES = 4  # what such a batch costs, roughly


def khatri_rao(xp: Any, rows: Sequence[Array]) -> Array:
    """The transposed Khatri-Rao product of transposed factors."""
    return functools.reduce(lambda a, b: xp.reshape(a[:, :, None] * b[:, None, :], (a.shape[0], -1)), rows)


def contract(arrays: tuple[Array, Sequence[Array]], xp: Any, start: int) -> Array:
    """A tensor times the Khatri-Rao product of the factors of a run of its axes. The components come first."""
    tensor, rows = arrays
    panel, before, after = khatri_rao(xp, rows), tensor.shape[:start], tensor.shape[start + len(rows) :]
    left, middle, right = math.prod(before), panel.shape[1], math.prod(after)
    if right == 1:
        product = panel @ xp.reshape(tensor, (left, middle)).mT
    elif left == 1:
        product = panel @ xp.reshape(tensor, (middle, right))
    else:
        product = xp.permute_dims(panel @ xp.reshape(tensor, (left, middle, right)), (1, 0, 2))
    return xp.reshape(product, (panel.shape[0], *before, *after))


def multi_ttv(arrays: tuple[Array, Sequence[Array], Sequence[Array]], xp: Any) -> Array:
    """Finish an MTTKRP: each component's partial product, times its vectors before and after the axis that is kept."""
    partial, before, after = arrays
    rank, length = partial.shape[0], partial.shape[1 + len(before)]
    if after:
        vectors = khatri_rao(xp, after)
        partial = xp.reshape(partial, (rank, -1, vectors.shape[1])) @ vectors[:, :, None]
    if before:
        partial = khatri_rao(xp, before)[:, None, :] @ xp.reshape(partial, (rank, -1, length))
    return xp.reshape(partial, (rank, length))


def mode_product(arrays: tuple[Array, Array], xp: Any, axis: int) -> Array:
    """A matrix times every fibre along an axis."""
    tensor, matrix = arrays
    before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
    if math.prod(after) >= _LEAST_BATCHED:
        product = matrix @ xp.reshape(tensor, (-1, matrix.shape[1], math.prod(after)))
        return xp.reshape(product, (*before, matrix.shape[0], *after))
    product = xp.reshape(xp.moveaxis(tensor, axis, -1), (-1, matrix.shape[1])) @ matrix.mT
    return xp.moveaxis(xp.reshape(product, (*before, *after, matrix.shape[0])), -1, axis)


def copies_to_multiply(lengths: Sequence[int], axis: int) -> bool:
    """Whether `mode_product` makes a transposed copy of its tensor."""
    return 1 < math.prod(lengths[axis + 1 :]) < _LEAST_BATCHED


def reconstruct(xp: Any, rows: Sequence[Array]) -> Array:
    """A CP model with unit weights, as one product of two Khatri-Rao matrices that are as small as they can be."""
    shape = [each.shape[1] for each in rows]
    cut = min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))
    return xp.reshape(khatri_rao(xp, rows[:cut]).mT @ khatri_rao(xp, rows[cut:]), tuple(shape))


@functools.lru_cache(maxsize=256)
def best_run(lengths: tuple[int, ...], rank: int, upcoming: tuple[int, ...], room: int) -> Run | None:
    """The run of axes whose contraction moves the fewest cells for each of the `upcoming` MTTKRPs that it serves.

    None if no panel and partial product fit in `room` cells.
    """
    size, costs = math.prod(lengths), {}
    for start in range(len(lengths)):
        for stop in range(start + 1, len(lengths) + 1):
            served = next((count for count, axis in enumerate(upcoming) if start <= axis < stop), len(upcoming))
            middle = math.prod(lengths[start:stop])
            # A single factor, and a result, are there anyway.
            panel = rank * middle * (middle > max(lengths[start:stop]))
            partial = rank * size // middle * (size > middle * lengths[upcoming[0]])
            if served and panel + partial <= room:
                narrow = math.prod(lengths[:start]) > 1 and copies_to_multiply(lengths, stop - 1)
                costs[start, stop] = (size * (_SLOW_PASSES if narrow else 1) + 2 * panel + partial) / served + partial
    return min(costs, key=costs.__getitem__, default=None)


def assembled(xp: Any, shape: Sequence[int], pieces: Iterable[tuple[Box, Array]]) -> Array:
    """The sum of pieces, each put in its box of an array."""
    total = None
    for box, piece in pieces:
        if total is None and tuple(piece.shape) == tuple(shape):
            total = piece
            continue
        total = xp.zeros(tuple(shape), dtype=piece.dtype, device=piece.device) if total is None else total
        if compat.is_writeable_array(total):
            total[box] += piece
        else:
            total = total.at[box].add(piece)
    return total
