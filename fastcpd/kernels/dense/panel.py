"""Panels: small matrices packed for the register tile, and the block product that uses them.

A panel is cut into strips one to three vectors wide. The strip that starts at column c holds its rows one after
another, from element c * depth on. Columns past the edge are zero. A *narrow* panel has too few columns to fill
its vectors. It is stored transposed instead, each row padded with junk to whole vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels.dense.permute import Strided, copy_tile
from fastcpd.runtime.jit import Kernel, compact, helper, jitable, share
from fastcpd.runtime.simd import SQUARE, lanes_of, splat, store
from fastcpd.runtime.tile import CURSOR_BITS, SHORT_ROWS, SPARE_LINES, TILE_ROWS, multiply_tile

_ROWS_1, _ROWS_2, _ROWS_3 = TILE_ROWS
_PACKED = 2048  # elements of whole rows at a time, so that every strip finds them in L1


class Panel(NamedTuple):
    """The right operand of a block product. Its strip at column c starts at `array[at + c * depth]`."""

    array: np.ndarray
    at: int
    depth: int  # 1 for a matrix that is read in place; for dot products, the vectors in one of its rows
    first_row: int
    stride: int  # between rows if it is not packed, and else 0


@jitable
def _next_strip(vectors: int) -> tuple[int, int]:
    """The next strip's width and its tile's rows, with that many vectors left in the panel."""
    if vectors == 1:
        return 1, _ROWS_1
    if vectors == 2 or vectors == 4:  # 2 + 2 is faster than 3 + 1
        return 2, _ROWS_2
    return 3, _ROWS_3


next_strip = helper(_next_strip)  # the same, for kernels


@jitable
def row_group(vectors: int) -> int:
    """The fewest rows that fill every tile of a panel that many vectors wide."""
    group = 1
    while vectors:
        width, height = _next_strip(vectors)
        group, vectors = group * height // math.gcd(group, height), vectors - width
    return group


@compact
def pack(matrix: Strided, narrow: Any, shape: Any, part: int, parts: int, out: np.ndarray, out_at: int) -> None:
    """Write one part's share of the panel of `matrix`, whose `shape` is (depth, columns), to `out[out_at:]`.

    `narrow` may be None for False, and the code for narrow panels is then not compiled.
    """
    (values, start, down, across), (depth, columns), lanes = matrix, shape, lanes_of(out)
    if narrow is not None and narrow:
        first, stop = share(depth, part, parts)
        target = Strided(out, out_at + first, depth + -depth % lanes, 1)
        copy_tile(Strided(values, start + first * down, across, down), target, columns, stop - first)
        return
    tall = depth >= columns  # parts share the longer side
    first, stop = share(depth if tall else columns, part, parts)
    row, bottom, left, right = (first, stop, 0, columns) if tall else (0, depth, first, stop)
    while row < bottom:
        rows, column = min(SQUARE + _PACKED // columns if across == 1 else depth, bottom - row), 0
        while column < right:
            width = lanes * next_strip((columns - column + lanes - 1) // lanes)[0]
            if column >= left:
                at = out_at + column * depth + row * width
                for k in range(rows if column + width > columns else 0):
                    store(out, at + (k + 1) * width - lanes, splat(out, 0))
                source = Strided(values, start + row * down + column * across, down, across)
                copy_tile(source, Strided(out, at, width, 1), rows, min(width, columns - column))
            column += width
        row += rows


@Kernel
def pack_kernel(
    part: int, parts: int, narrow: Any, matrix: np.ndarray, down: int, across: int, depth: int, columns: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Fill `out` with the panel of the flat depth x columns `matrix`, whose strides are `down` and `across`."""
    pack(Strided(matrix, 0, down, across), narrow, (depth, columns), part, parts, out, 0)


@helper
def multiply_block(shape: Any, left: Strided, right: Panel, out: Any, ahead: Any) -> None:
    """out (+)= left @ right, one register tile after another.

    shape: (rows, columns, depth), and perhaps `dotted`, as for the tile. The columns end where a strip does.
    out:   (array, offset, row stride, whether to add).
    ahead: (array, offset, lines): the elements at `offset + lines` are fetched meanwhile.
    """
    rows, columns, depth = shape[:3]
    (values, start, row_stride, depth_stride), (panel, panel_at, panel_depth, first_row, stride) = left, right
    (block, block_at, block_stride, add), (future, future_at, lines), lanes = out, ahead, lanes_of(panel)

    steps, vectors = 0, columns // lanes
    while vectors:
        width, height = next_strip(vectors)
        steps += (rows + height - 1) // height * depth
        vectors -= width
    rate = ((len(lines) - SPARE_LINES) << CURSOR_BITS) // (steps or 1)

    cursor = column = 0
    while column < columns:
        width, height = next_strip((columns - column) // lanes)
        strip_at = panel_at + column * panel_depth + first_row * width * lanes
        row = 0
        while row < rows:
            if width == 3 and _ROWS_3 < rows - row <= 2 * SHORT_ROWS:
                height = SHORT_ROWS
            multiply_tile(
                (min(height, rows - row), width, depth) + shape[3:],  # noqa: RUF005 - Numba would make a list
                (values, start + row * row_stride, row_stride, depth_stride),
                (panel, strip_at, stride or width * lanes),
                (block, block_at + row * block_stride + column, block_stride, add),
                (future, future_at, lines, cursor, rate),
            )
            cursor += rate * depth
            row += height
        column += width * lanes
