"""A CP model in full, a block at a time.

The tensor is seen as a matrix: Khatri-Rao rows of the leading factors, times a panel made from the
trailing ones. Both are formed as they are needed, the panel for a *span* of chunks of the columns.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.dense.panel import pack_share
from fastcpd.kernels.dense.schedule import block_lines, column_chunks, even_step
from fastcpd.kernels.factors import khatri_rao_rows, mode_table, rows_scratch, stack
from fastcpd.runtime.jit import compact, helper
from fastcpd.runtime.memory import as_input, workspace
from fastcpd.runtime.target import KIB, lanes, padded
from fastcpd.runtime.threads import parts_for

_CHUNK, _PANEL = 4 * KIB, 256 * KIB  # a row of a block, and the panel of a span

# fmt: off
_GRID = np.dtype([(name, np.intp) for name in (
    "rank", "rows", "length",  # the matrix
    "block_rows", "row_blocks", "span", "blocks",  # its blocks
    "first", "stop",  # those of this part
    "panel_at", "rows_at", "spare_at",  # scratch space, after a block of the model
)])
# fmt: on


@helper
def locate(grid: Any, chunks: np.ndarray, block: int) -> tuple[int, int, int, int, int]:
    """A block's first row, rows, first column, columns with their padding, and the first chunk of its span."""
    across = len(chunks) - 1
    span, place = divmod(block % grid.blocks, grid.row_blocks * grid.span)
    first = span * grid.span
    step, chunk = divmod(place, min(grid.span, across - first))
    row, column = step * grid.block_rows, chunks[first + chunk]
    return row, min(grid.block_rows, grid.rows - row), column, chunks[first + chunk + 1] - column, first


@helper
def _formed_rows(factors: Any, rank: int, first: int, stop: int, scratch: np.ndarray, at: int) -> Any:
    """The array and offset of those Khatri-Rao rows. A single factor's are read in place."""
    stacked, modes = factors
    if len(modes) == 1:
        return stacked, first * rank
    khatri_rao_rows(stacked, modes, rank, first, stop, scratch, at)
    return as_input(scratch), at


@compact
def operands(model: Any, block: Any, held: int, scratch: np.ndarray) -> Any:
    """The left and right of a block's product. The panel is made unless its span is the one `held`."""
    grid, chunks, leading, trailing = model
    row, rows, column, _, span = block
    rank, origin = grid.rank, chunks[span]
    for chunk in range(span, span if span == held else min(span + grid.span, len(chunks) - 1)):
        first, stop = chunks[chunk], min(chunks[chunk + 1], grid.length)
        matrix, at = _formed_rows(trailing, rank, first, stop, scratch, grid.rows_at)
        pack_share((matrix, at, 1, rank), rank, stop - first, 0, 1, scratch, grid.panel_at + (first - origin) * rank)
    matrix, at = _formed_rows(leading, rank, row, row + rows, scratch, grid.rows_at)
    return (matrix, at, rank, 1), (as_input(scratch), grid.panel_at + (column - origin) * rank, rank, 0, 0)


def _split(shape: tuple[int, ...], rank: int, dtype: np.dtype) -> int:
    """The first trailing axis: where padding, short rows of the result and forming rows of factors cost least."""

    def forming(lengths: tuple[int, ...]) -> float:
        """The cycles for each row."""
        vectors = -(-rank // lanes(dtype))
        return 0 if len(lengths) == 1 else 2 + 2 * vectors + (30 + 2 * vectors) * len(lengths) / lengths[-1]

    def cycles(split: int) -> float:
        rows, length = math.prod(shape[:split]), math.prod(shape[split:])
        vectors, chunks = -(-length // lanes(dtype)), -(-length * dtype.itemsize // _CHUNK)
        product = (rows + -rows % 4) * (max(vectors, 2) * (rank / 2 + 2) + (30 if length % lanes(dtype) else 5))
        return product + rows * chunks * forming(shape[:split]) + length * (2 * forming(shape[split:]) + 2 * rank)

    return min(range(1, len(shape)), key=cycles)


@functools.lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], rank: int, dtype: np.dtype, itemsize: int, parts: int) -> tuple[int, int, Any]:
    """The first trailing axis, the scratch space, and the kernels' first arguments."""
    split = _split(shape, rank, dtype)
    rows, length = math.prod(shape[:split]), math.prod(shape[split:])
    chunks = column_chunks(padded(length, dtype), dtype.itemsize, min(_CHUNK, _PANEL // rank))
    widest, across = int(np.diff(chunks).max()), len(chunks) - 1
    block_rows = even_step(rows, max(24, 24 * KIB // (max(widest, rank) * dtype.itemsize)), 12)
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
    """What a kernel on these blocks takes first: its parts, the grid and its tables, the factors, and scratch space."""
    shape, rank, dtype = tuple(map(len, factors)), factors[0].shape[1], factors[0].dtype
    parts = int(min(parts_for(math.prod(shape) * (1 + rank / (2 * lanes(dtype)))), most_parts))
    split, scratch, arguments = _plan(shape, rank, dtype, itemsize, parts)
    return parts, *arguments, stack(factors[:split]), stack(factors[split:]), workspace(parts, scratch, dtype)
