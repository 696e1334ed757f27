"""Write out a CP model in full."""

from collections.abc import Sequence

import numpy as np

from fastcpd.kernels.dense.copying import copy_tile
from fastcpd.kernels.dense.model_blocks import block_arguments, locate, operands
from fastcpd.kernels.dense.panel import last_strip, multiply_block
from fastcpd.runtime.jit import Kernel
from fastcpd.runtime.memory import as_input, scratch_of
from fastcpd.runtime.simd import lanes_of


@Kernel
def _store(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, lead_modes: np.ndarray,
    trail_modes: np.ndarray, leading: np.ndarray, trailing: np.ndarray, space: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    grid, scratch, held = grids[part], scratch_of(space, part), -1
    model, lanes = (grid, chunks, (leading, lead_modes), (trailing, trail_modes)), lanes_of(out)
    for number in range(grid.first, grid.stop):
        row, rows, column, columns, span = block = locate(grid, chunks, number)
        (left, right), held = operands(model, block, held, scratch), span
        following, at = locate(grid, chunks, number + 1), row * grid.length + column
        ahead = as_input(out), following[0] * grid.length + following[2], lines
        # Padding must not reach `out`, so a strip that has some goes by way of the scratch space.
        ragged = lanes * last_strip(columns // lanes) if column + columns > grid.length else 0
        direct, place = columns - ragged, (out, at, grid.length, False)
        for count in (direct, ragged):
            multiply_block((rows, count, grid.rank), left, right, place, ahead)
            right, place = (right[0], right[1] + count * grid.rank, grid.rank, 0, 0), (scratch, 0, ragged, False)
        if ragged:
            source, target = (as_input(scratch), 0, ragged, 1), (out, at + direct, grid.length, 1)
            copy_tile(source, target, rows, grid.length - column - direct)


def reconstruct(factors: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Write the model of two or more factors to the flat `out`, in C order."""
    _store(*block_arguments(factors, out.itemsize), out)
