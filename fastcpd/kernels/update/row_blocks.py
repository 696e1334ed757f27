"""Row blocks: a few dozen rows of a factor, transposed into float64 so that one vector holds a column.

The rows of a factor's least-squares problem are independent and its columns are not, so this is the
direction in which a solve can use vectors.
"""

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import helper, share
from fastcpd.runtime.simd import vector_makers
from fastcpd.runtime.target import VECTOR_BYTES
from fastcpd.runtime.threads import parts_for

_REGISTERS = 8  # enough independent sums to hide the latency of a multiply-add
_TRANSPOSE_CYCLES, _PRODUCTS_PER_CYCLE = 4, 8  # to move an entry in and out; two multiply-adds of four lanes
BLOCK_ROWS = _REGISTERS * VECTOR_BYTES // 8
load_column, splat_column = vector_makers(_REGISTERS)


def parts_for_blocks(rows: int, rank: int, passes: float) -> int:
    """The parts for work that makes that many `passes` over a rank x rank matrix for each row."""
    return min(
        parts_for(rows * rank * (_TRANSPOSE_CYCLES + passes * rank / _PRODUCTS_PER_CYCLE)), -(-rows // BLOCK_ROWS)
    )


@helper
def block_starts(rows: int, part: int, parts: int) -> range:
    """The first row of each of the part's blocks. They do not depend on the number of parts."""
    first, stop = share((rows + BLOCK_ROWS - 1) // BLOCK_ROWS, part, parts)
    return range(first * BLOCK_ROWS, stop * BLOCK_ROWS, BLOCK_ROWS)


@helper
def read_block(matrix: np.ndarray, row: int, rank: int, block: np.ndarray, at: int) -> None:
    """Transpose `rank` columns of the rows from `row` on into `block[at:]`. The last row is repeated to fill it."""
    last = len(matrix) - 1
    for r in range(rank):
        i = 0
        while i < BLOCK_ROWS:
            block[uintp(at + r * BLOCK_ROWS + i)] = matrix[uintp(min(row + i, last)), uintp(r)]
            i += 1


@helper
def clear_padding(block: np.ndarray, rows: int, rank: int) -> None:
    """Zero the lanes past `rows` in the first `rank` columns, so that sums leave them out."""
    for r in range(rank if rows < BLOCK_ROWS else 0):
        for i in range(rows, BLOCK_ROWS):
            block[uintp(r * BLOCK_ROWS + i)] = 0


@helper
def write_block(block: np.ndarray, row: int, matrix: np.ndarray) -> None:
    """Transpose the start of `block` back into the rows from `row` on."""
    for i in range(min(BLOCK_ROWS, len(matrix) - row)):
        for r in range(matrix.shape[1]):
            matrix[uintp(row + i), uintp(r)] = block[uintp(r * BLOCK_ROWS + i)]
