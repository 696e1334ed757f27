"""A factor's Gram matrix, and the extrapolated factor with its own. BLAS's threads would fight with Numba's."""

from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.update import row_blocks
from fastcpd.kernels.update.row_blocks import BLOCK_ROWS, load_column, read_block
from fastcpd.kernels.update.terms import HELD, unconstrained
from fastcpd.runtime.jit import Kernel
from fastcpd.runtime.memory import as_input, read_only, scratch_of, workspace
from fastcpd.runtime.simd import clip, total

_NO_TERMS = read_only(unconstrained(0))  # as a fit's are, so that the kernel compiles once


@Kernel
def gram_kernel(
    part: int, parts: int, space: np.ndarray, terms: np.ndarray, kept: float, new: np.ndarray, old: np.ndarray,
    beta: float, ahead: np.ndarray, grams: np.ndarray,
) -> None:  # fmt: skip
    """Add AᵀA to `grams[part]`. A is `new` or, if `ahead` has rows, is written there as by `Grams.extrapolate`."""
    block, rank = scratch_of(space, part), new.shape[1]
    for row in row_blocks.block_starts(len(new), part, parts):
        for i in range(row, min(row + BLOCK_ROWS, len(ahead))):
            for r in range(rank):
                at, term = (uintp(i), uintp(r)), terms[uintp(r)]
                value = new[at] + beta * (new[at] - old[at])
                value = clip(value, kept * new[at] if kept else term.lower, term.upper)
                ahead[at] = value if (new[at] != 0) & (term.form != HELD) else new[at]
        read_block(as_input(ahead) if len(ahead) else new, row, rank, block, 0)
        row_blocks.clear_padding(block, len(new) - row, rank)
        for r in range(rank):
            column = load_column(block, r * BLOCK_ROWS)
            for s in range(r + 1):
                grams[part, uintp(r), uintp(s)] += total(column * load_column(block, s * BLOCK_ROWS))
    for r in range(rank):
        for s in range(r):
            grams[part, s, r] = grams[part, r, s]


class Grams:
    """Gram matrices, in float64, for read-only factors of one shape."""

    def __init__(self, rows: int, rank: int, dtype: np.dtype) -> None:
        parts = row_blocks.parts_for_blocks(rows, rank, 1)
        self._shape, self._nothing = (parts, rank, rank), np.empty((0, rank), dtype)
        self._kernel = gram_kernel.bind(parts, workspace(parts, rank * BLOCK_ROWS, np.dtype(np.float64)))

    def _run(self, *arguments: Any) -> np.ndarray:
        grams = np.zeros(self._shape)
        self._kernel(*arguments, grams)
        return grams[0] if len(grams) == 1 else grams.sum(axis=0)

    def of(self, factor: np.ndarray) -> np.ndarray:
        """AᵀA."""
        return self._run(_NO_TERMS, 0.0, factor, factor, 0.0, self._nothing)

    def extrapolate(
        self, terms: np.ndarray, kept: float, new: np.ndarray, old: np.ndarray, beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """new + beta (new - old), within the bounds of the `terms`, and its Gram matrix.

        Zeros and held columns stay. With `kept`, no entry falls below that share of itself.
        """
        ahead = np.empty(new.shape, new.dtype)
        return ahead, self._run(terms, kept, new, old, beta, ahead)
