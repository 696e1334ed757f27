"""A CP model as a dense tensor, a block at a time: X = (A₀ ⊙ … ⊙ Aₛ₋₁)(Aₛ ⊙ … ⊙ Aₙ)ᵀ.

The rows of both Khatri-Rao products are formed as they are needed. The columns of X are cut into chunks,
and the trailing product is packed for one *span* of several chunks at a time.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels.dense.panel import Panel, multiply_block, next_strip, pack
from fastcpd.kernels.dense.permute import Strided, copy_tile
from fastcpd.kernels.dense.schedule import block_lines, column_chunks
from fastcpd.kernels.factors import khatri_rao_rows, mode_table, rows_scratch, stack
from fastcpd.runtime.jit import Kernel, compact, even_step, helper
from fastcpd.runtime.memory import as_input, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of
from fastcpd.runtime.target import KIB, lanes, padded
from fastcpd.runtime.threads import parts_for

_CHUNK = 4 * KIB  # a row of a block: one page
_BLOCK, _PANEL = 24 * KIB, 256 * KIB  # so that a block stays in L1, and the panel of a span in L2
_LEAST_ROWS, _ROW_GROUP = 24, 12  # of a block; whole tiles of 4 or 6 rows, and enough to repay reading the panel
_FIBRE_CYCLES = 30  # for each mode, to start a fibre of a Khatri-Rao product
_ROW_CYCLES, _RAGGED_ROW_CYCLES = 5, 30  # to finish a row of X; one that ends within a vector is copied

# fmt: off
_GRID = np.dtype([(name, np.intp) for name in (
    "rank", "rows", "length",  # the matrix
    "block_rows", "row_blocks", "span", "blocks",  # its blocks
    "first", "stop",  # those of this part
    "panel_at", "rows_at", "spare_at",  # scratch space, after a block of the model
)])
# fmt: on


class Block(NamedTuple):
    row: int
    rows: int
    column: int
    columns: int  # with their padding
    span: int  # its first chunk


@helper
def locate(grid: Any, chunks: np.ndarray, block: int) -> Block:
    """Where the block of that number lies in X. `chunks` holds the edges of the column chunks."""
    across = len(chunks) - 1
    span, place = divmod(block % grid.blocks, grid.row_blocks * grid.span)
    first = span * grid.span
    step, chunk = divmod(place, min(grid.span, across - first))
    row, column = step * grid.block_rows, chunks[first + chunk]
    return Block(row, min(grid.block_rows, grid.rows - row), column, chunks[first + chunk + 1] - column, first)


@helper
def _formed_rows(factors: Any, rank: int, first: int, stop: int, scratch: np.ndarray, at: int) -> Any:
    """The array and offset of the Khatri-Rao rows from `first` to `stop`. A single factor's are read in place."""
    stacked, modes = factors
    if len(modes) == 1:
        return stacked, first * rank
    khatri_rao_rows(stacked, modes, rank, first, stop, scratch, at)
    return as_input(scratch), at


@compact
def operands(model: Any, block: Block, held: int, scratch: np.ndarray) -> Any:
    """The two matrices whose product is `block`. The panel is packed unless `scratch` has `held` that span."""
    grid, chunks, leading, trailing = model
    row, rows, column, _, span = block
    rank, origin = grid.rank, chunks[span]
    for chunk in range(span, span if span == held else min(span + grid.span, len(chunks) - 1)):
        first, stop = chunks[chunk], min(chunks[chunk + 1], grid.length)
        matrix, at = _formed_rows(trailing, rank, first, stop, scratch, grid.rows_at)
        panel_at = grid.panel_at + (first - origin) * rank
        pack(Strided(matrix, at, 1, rank), None, (rank, stop - first), 0, 1, scratch, panel_at)
    matrix, at = _formed_rows(leading, rank, row, row + rows, scratch, grid.rows_at)
    return Strided(matrix, at, rank, 1), Panel(as_input(scratch), grid.panel_at + (column - origin) * rank, rank, 0, 0)


def _split(shape: tuple[int, ...], rank: int, dtype: np.dtype) -> int:
    """The first trailing axis s, chosen for the fewest estimated cycles."""

    def forming(lengths: tuple[int, ...]) -> float:
        """The cycles to form one row of the Khatri-Rao product of modes of these lengths."""
        vectors = -(-rank // lanes(dtype))
        return 0 if len(lengths) == 1 else 2 + 2 * vectors + (_FIBRE_CYCLES + 2 * vectors) * len(lengths) / lengths[-1]

    def cycles(split: int) -> float:
        rows, length = math.prod(shape[:split]), math.prod(shape[split:])
        vectors, chunks = -(-length // lanes(dtype)), -(-length * dtype.itemsize // _CHUNK)
        finish = _RAGGED_ROW_CYCLES if length % lanes(dtype) else _ROW_CYCLES
        product = (rows + -rows % 4) * (max(vectors, 2) * (rank / 2 + 2) + finish)  # two multiply-adds a cycle
        return product + rows * chunks * forming(shape[:split]) + length * (2 * forming(shape[split:]) + 2 * rank)

    return min(range(1, len(shape)), key=cycles)


@functools.lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], rank: int, dtype: np.dtype, itemsize: int, parts: int) -> tuple[int, int, Any]:
    """The first trailing axis, the scratch space, and the kernels' first arguments."""
    split = _split(shape, rank, dtype)
    rows, length = math.prod(shape[:split]), math.prod(shape[split:])
    chunks = column_chunks(padded(length, dtype), dtype.itemsize, min(_CHUNK, _PANEL // rank))
    widest, across = int(np.diff(chunks).max()), len(chunks) - 1
    block_rows = even_step(rows, max(_LEAST_ROWS, _BLOCK // (max(widest, rank) * dtype.itemsize)), _ROW_GROUP)
    down = -(-rows // block_rows)
    # Where the columns are the longer side, parts share them and pack none in vain.
    span = 1 if across > down else even_step(across, _PANEL // (widest * rank * dtype.itemsize))
    rows_at = block_rows * widest + span * widest * rank
    spare_at = rows_at + padded(rows_scratch(max(block_rows, widest), rank, dtype), dtype)
    # Spans differ in width, so parts get equal shares of the cells and not of the blocks.
    edges = np.array([*range(0, across, span), across])
    cuts = np.interp(np.linspace(0, chunks[-1], parts + 1), np.take(chunks, edges), down * edges).round()
    blocks, places = (block_rows, down, span, down * across), (block_rows * widest, rows_at, spare_at)
    grids = [(rank, rows, length, *blocks, *own, *places) for own in itertools.pairwise(cuts)]
    lines, modes = block_lines(block_rows, widest, length, itemsize), (shape[:split], shape[split:])
    arguments = np.array(grids, _GRID), np.array(chunks), lines, *(mode_table(each, rank) for each in modes)
    return split, spare_at + 2 * widest, arguments


def block_arguments(factors: Sequence[np.ndarray], itemsize: int, most_parts: float = math.inf) -> tuple[Any, ...]:
    """What a kernel on these blocks takes first.

    After the number of parts: `grids`, a _GRID for each; `chunks`; the cache `lines` of a block; the `mode_table` and
    then the `stack` of the leading and of the trailing factors; and scratch `space`.
    """
    shape, rank, dtype = tuple(map(len, factors)), factors[0].shape[1], factors[0].dtype
    parts = int(min(parts_for(math.prod(shape) * (1 + rank / (2 * lanes(dtype)))), most_parts))
    split, scratch, arguments = _plan(shape, rank, dtype, itemsize, parts)
    return parts, *arguments, stack(factors[:split]), stack(factors[split:]), workspace(parts, scratch, dtype)


@Kernel
def _store(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, lead_modes: np.ndarray,
    trail_modes: np.ndarray, leading: np.ndarray, trailing: np.ndarray, space: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Write X to the flat `out`. The other arguments are those of `block_arguments`."""
    grid, scratch, held = grids[part], scratch_of(space, part), -1
    model, lanes = (grid, chunks, (leading, lead_modes), (trailing, trail_modes)), lanes_of(out)
    for number in range(grid.first, grid.stop):
        row, rows, column, columns, span = block = locate(grid, chunks, number)
        (left, right), held = operands(model, block, held, scratch), span
        following, at = locate(grid, chunks, number + 1), row * grid.length + column
        ahead = as_input(out), following.row * grid.length + following.column, lines
        # Padding must not reach `out`, so a strip that has some goes by way of the scratch space.
        direct, ragged, place = 0 if column + columns > grid.length else columns, 0, (out, at, grid.length, False)
        while direct + ragged < columns:
            direct += ragged
            ragged = lanes * next_strip((columns - direct) // lanes)[0]
        for count in (direct, ragged):
            multiply_block((rows, count, grid.rank), left, right, place, ahead)
            right = Panel(right.array, right.at + count * grid.rank, grid.rank, 0, 0)
            place = scratch, 0, ragged, False
        if ragged:
            source, target = Strided(as_input(scratch), 0, ragged, 1), Strided(out, at + direct, grid.length, 1)
            copy_tile(source, target, rows, grid.length - column - direct)


def reconstruct(factors: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Write the model of two or more factors to the flat `out`, in C order."""
    _store(*block_arguments(factors, out.itemsize), out)
