"""Copies between strided arrays: of one matrix inside a kernel, or of a whole tensor into C order."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from fastcpd.kernels.dense.source import flat_memory, merged_axes
from fastcpd.runtime.jit import Kernel, even_step, helper, share
from fastcpd.runtime.simd import SQUARE, lanes_of, load, store, transpose_square
from fastcpd.runtime.threads import parts_for

_SMALL = 1 << 15  # elements below which NumPy has finished before a kernel starts
_LEAST_TILE = 100  # elements that repay the finding of a tile
_UNSIGNED: dict[int, Any] = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}  # one kernel for each size
_TILE, _TILE_WIDTH = 2048, 32  # elements: a tile and its source stay in L1, even on power-of-two strides


class Strided(NamedTuple):
    """The matrix whose entry (i, j) is `array[at + i * down + j * across]`."""

    array: np.ndarray
    at: int
    down: int
    across: int


@helper
def copy_tile(source: Strided, target: Strided, rows: int, columns: int) -> None:
    """target[:rows, :columns] = source[:rows, :columns], by vectors if it can. At an edge, the last two overlap."""
    (values, read, read_down, read_along), (out, write, write_down, write_along) = source, target
    step = lanes_of(out)
    if read_along == 1 and write_along == 1 and columns >= step:
        for i in range(rows):
            for j in range(0, columns, step):
                left = min(j, columns - step)
                store(out, write + i * write_down + left, load(values, read + i * read_down + left))
    elif read_down == 1 and write_along == 1 and min(rows, columns) >= SQUARE:
        for i in range(0, rows, SQUARE):
            top = min(i, rows - SQUARE)
            for j in range(0, columns, SQUARE):
                left = min(j, columns - SQUARE)
                transpose_square(
                    values, read + left * read_along + top, read_along, out, write + top * write_down + left, write_down
                )
    else:
        if columns < min(rows, SQUARE):  # too short for the inner loop
            rows, read_down, write_down, columns, read_along, write_along = (
                columns, read_along, write_along, rows, read_down, write_down,
            )  # fmt: skip
        for i in range(rows):
            for j in range(columns):
                value = values[uintp(read + i * read_down + j * read_along)]
                out[uintp(write + i * write_down + j * write_along)] = value


@Kernel
def _copy(part: int, parts: int, values: np.ndarray, origin: int, axes: np.ndarray, out: np.ndarray) -> None:
    """Copy the tensor that starts at `values[origin]` to `out`, a two-dimensional tile at a time.

    Each row of `axes` is (length, tile side, stride in `values`, stride in `out`). Tiles span the first two axes.
    """
    tiles = 1
    for axis in range(len(axes)):
        tiles *= (axes[axis, 0] + axes[axis, 1] - 1) // axes[axis, 1]
    first, stop = share(tiles, part, parts)
    for tile in range(first, stop):
        read, write, rest = origin, 0, tile
        width = height = 0
        for axis in range(len(axes)):
            length, side = axes[axis, 0], axes[axis, 1]
            count = (length + side - 1) // side
            index = rest % count * side
            rest //= count
            read += index * axes[axis, 2]
            write += index * axes[axis, 3]
            if axis < 2:
                width, height = height, min(side, length - index)
        source = Strided(values, read, axes[1, 2], axes[0, 2])
        copy_tile(source, Strided(out, write, axes[1, 3], axes[0, 3]), height, width)


def _tiling(array: np.ndarray) -> np.ndarray:
    """The kernel's `axes`: a tile pairs the output's fastest axis with the input's."""
    merged = [(1, 0), *merged_axes(array)]
    lengths = [length for length, _ in merged]
    axes = [(length, stride, math.prod(lengths[i + 1 :])) for i, (length, stride) in enumerate(merged)][::-1]
    along = axes.pop(0)
    if abs(along[1]) == 1:  # whole runs, in the order of the output
        across, width = axes[0], min(along[0], _TILE)
    else:
        across = min(axes, key=lambda axis: (axis[0] == 1, axis[0] * along[0] < _LEAST_TILE, abs(axis[1])))
        width = even_step(along[0], max(_TILE_WIDTH, _TILE // across[0]), SQUARE)
    height = even_step(across[0], _TILE // width, SQUARE)
    axes.remove(across)
    tiled = [(along[0], width, *along[1:]), (across[0], height, *across[1:])]
    return np.array([*tiled, *((length, 1, read, write) for length, read, write in axes)], np.intp)


def copy_into(out: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Fill the C-contiguous `out`, of the same dtype and size, with `array` in C order."""
    unsigned: Any = array.size >= _SMALL and _UNSIGNED.get(array.itemsize)
    if not unsigned or array.dtype.hasobject or any(step % array.itemsize for step in array.strides):
        out.reshape(array.shape)[...] = array
    else:
        values, origin = flat_memory(array.view(unsigned))
        _copy(parts_for(2 * array.size), values, origin, _tiling(array), out.ravel().view(unsigned))
    return out


def contiguous(array: np.ndarray) -> np.ndarray:
    """`array` in C order, copied only if it is not."""
    if array.size < _SMALL or array.flags.c_contiguous:
        return np.ascontiguousarray(array)
    return copy_into(np.empty(array.shape, array.dtype), array)
