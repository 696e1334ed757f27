"""A Gram matrix for each slice, from the weights of its cells. They come a range of rows at a time."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.sparse import rows as sparse_rows
from fastcpd.kernels.update.symmetric import column_pairs, packed_size, places, triangle
from fastcpd.storage.base import Ranges, Storage
from fastcpd.storage.plan import FactorGrams
from fastcpd.tensors.boxes import ranges, tiles
from fastcpd.tensors.layouts import Layouts

RANGE_BYTES = 4 << 20  # bytes for the matrices of one range
_LEAST_ROWS = 64  # in a range, so that a very high rank still fills the solver's row blocks
CANCELLED = 1e-12  # a sum that has cancelled to this share of its terms is zero


class DenseGrams:
    """One MTTKRP of the weights, with factors that have a column for each pair of components.

    `view` gives the weights of a box. Modes are cut into boxes if those factors would rival the
    tensor, which takes `nbytes`.
    """

    def __init__(self, weights: Storage, view: Callable[[tuple[slice, ...]], Storage], rank: int, nbytes: int) -> None:
        self._shape, self._view, size = weights.shape, view, packed_size(rank)
        self._step = max(_LEAST_ROWS, max(RANGE_BYTES, nbytes // 16) // (size * weights.dtype.itemsize))
        self._plan = weights.plan(size) if max(self._shape) <= self._step else None
        self._known: list[Any] = [(None, None)] * len(self._shape)

    def __call__(self, factors: Sequence[np.ndarray], mode: int) -> Ranges:
        if self._plan is None:
            for rows in ranges(self._shape[mode], self._step):
                yield rows, functools.reduce(np.add, self._by_box(factors, mode, rows))
            return
        for other, factor in enumerate(factors):
            if other != mode and self._known[other][0] is not factor:
                self._known[other] = factor, column_pairs(factor)
        pairs = [self._known[other if other != mode else mode - 1][1] for other in range(len(factors))]
        yield slice(0, self._shape[mode]), self._plan.padded_mttkrp(pairs, mode)

    def _by_box(self, factors: Sequence[np.ndarray], mode: int, rows: slice) -> Iterator[np.ndarray]:
        others = [*factors[:mode], *factors[mode + 1 :]]
        for box in tiles(list(map(len, others)), [self._step] * len(others)):
            pairs = [column_pairs(factor[some]) for factor, some in zip(others, box, strict=True)]
            pairs.insert(mode, pairs[0])  # never read
            yield self._view((*box[:mode], rows, *box[mode:])).mttkrp(pairs, mode)


class ListedGrams:
    """Sums over listed cells, of a `kind` from `sparse_rows`.

    With a `background`, all other cells have weight 1, and the listed values are what their weights add to that.
    """

    def __init__(self, cells: Layouts, kind: int, rank: int, background: FactorGrams | None = None) -> None:
        self._cells, self._kind, self._background, self.table = cells, kind, background, cells.row_table(rank)
        self._step = math.ceil(RANGE_BYTES / (8 * packed_size(rank)))

    def __call__(self, factors: Sequence[np.ndarray], mode: int) -> Ranges:
        rank, layout = factors[0].shape[1], self._cells.layout(mode)
        for rows in ranges(len(factors[mode]), max(_LEAST_ROWS, self._step)):
            grams = sparse_rows.row_grams(layout, self.table.of(factors, mode), self._kind, factors[mode], rows)
            if self._background:
                whole, diagonal = self._background.product(factors, mode), places(rank).diagonal()
                grams += whole[triangle(rank)]
                for row, r in np.argwhere(grams[:, diagonal] < CANCELLED * whole.diagonal()):
                    grams[row, places(rank)[r]] = 0
            yield rows, grams
