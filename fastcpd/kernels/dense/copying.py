"""Copies of small two-dimensional tiles between flat arrays of one dtype."""

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import helper
from fastcpd.runtime.simd import SQUARE, lanes_of, load, store, transpose_square

Place = tuple[np.ndarray, int, int, int]  # array, offset, stride between rows, stride along a row


@helper
def copy_tile(source: Place, target: Place, rows: int, columns: int) -> None:
    """Copy by vectors where the strides allow it. At an edge, the last one overlaps the one before."""
    values, read, read_down, read_along = source
    out, write, write_down, write_along = target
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
