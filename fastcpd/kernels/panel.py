"""Panels: small matrices packed for the register tile, and the block product that uses them.

A panel is cut into strips one to three vectors wide. The strip that starts at column c holds
its rows one after another, from element c * depth on. Columns past the edge are zero.
A *narrow* panel has too few columns to fill its vectors. It is stored transposed, each row padded with junk.
"""

import math
from typing import Any

import numpy as np

from fastcpd.kernels.copying import copy_tile
from fastcpd.runtime.jit import Kernel, helper, jitable, share
from fastcpd.runtime.memory import aligned_empty, read_only
from fastcpd.runtime.simd import lanes_of, splat, store
from fastcpd.runtime.target import padded
from fastcpd.runtime.threads import parts_for
from fastcpd.runtime.tile import CURSOR_BITS, SHORT_ROWS, SPARE_LINES, TILE_ROWS, multiply_tile

_ROWS_1, _ROWS_2, _ROWS_3 = TILE_ROWS
_PACKED_ROWS = 64  # at a time, so that every strip finds them in L1


@jitable
def _next_strip(vectors: int) -> tuple[int, int]:
    """The next strip's width and its tile's rows, with that many vectors left in the panel."""
    if vectors == 1:
        return 1, _ROWS_1
    if vectors == 2 or vectors == 4:  # 2 + 2 is faster than 3 + 1
        return 2, _ROWS_2
    return 3, _ROWS_3


_strip = helper(_next_strip)


@jitable
def row_group(vectors: int) -> int:
    """The fewest rows that fill every tile of a panel that many vectors wide."""
    group = 1
    while vectors:
        width, height = _next_strip(vectors)
        group, vectors = group * height // math.gcd(group, height), vectors - width
    return group


@Kernel
def pack_kernel(
    part: int, parts: int, matrix: np.ndarray, depth: int, columns: int, transposed: bool, out: np.ndarray
) -> None:
    lanes = lanes_of(out)
    down, across = (1, depth) if transposed else (columns, 1)
    tall = depth >= columns  # parts share the longer side
    first, stop = share(depth, part, parts) if tall else (0, depth)
    left, right = (0, columns) if tall else share(columns, part, parts)
    for row in range(first, stop, _PACKED_ROWS if tall else depth):
        rows, column = min(_PACKED_ROWS, stop - row) if tall else depth, 0
        while column < right:
            width = lanes * _strip((columns - column + lanes - 1) // lanes)[0]
            if column >= left:
                at = column * depth + row * width
                for k in range(rows if column + width > columns else 0):
                    store(out, at + (k + 1) * width - lanes, splat(out, 0))
                source = matrix, row * down + column * across, down, across
                copy_tile(source, (out, at, width, 1), rows, min(width, columns - column))
            column += width


def pack(matrix: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The panel of a C-contiguous matrix, or of its transpose."""
    depth, columns = matrix.shape[::-1] if transposed else matrix.shape
    panel = aligned_empty(depth * padded(columns, matrix.dtype), matrix.dtype)
    pack_kernel(parts_for(len(panel)), read_only(matrix), depth, columns, transposed, panel)
    return panel


def narrow_panel(matrix: np.ndarray) -> np.ndarray:
    """The narrow panel of a matrix in any layout."""
    depth, columns = matrix.shape
    panel = aligned_empty(columns * padded(depth, matrix.dtype), matrix.dtype)
    panel.reshape(columns, -1)[:, :depth] = matrix.T
    return panel


@helper
def multiply_block(shape: Any, left: Any, right: Any, out: Any, ahead: Any) -> None:
    """block (+)= left @ some rows and strips of a panel.

    shape: (rows, columns, depth), and perhaps `dotted`, as for the tile. The columns end where a strip does.
    left:  (array, offset, row stride, depth stride).
    right: (panel, offset, its depth, first row, 0); or, in place, (array, offset, step between columns, 0, row stride).
    out:   (array, offset, row stride, whether to add).
    ahead: (array, offset, lines): the elements at `offset + lines` are fetched meanwhile.
    """
    rows, columns, depth = shape[:3]
    values, start, row_stride, depth_stride = left
    panel, panel_at, panel_depth, first_row, stride = right
    block, block_at, block_stride, add = out
    future, future_at, lines = ahead
    lanes = lanes_of(panel)

    steps, vectors = 0, columns // lanes
    while vectors:
        width, height = _strip(vectors)
        steps += (rows + height - 1) // height * depth
        vectors -= width
    pace = ((len(lines) - SPARE_LINES) << CURSOR_BITS) // max(steps, 1)

    cursor = column = 0
    while column < columns:
        width, height = _strip((columns - column) // lanes)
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
                (future, future_at, lines, cursor, pace),
            )
            cursor += pace * depth
            row += height
        column += width * lanes
