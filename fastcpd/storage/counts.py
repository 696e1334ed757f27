"""The positive cells of a tensor, as the Poisson loss reads them."""

from collections.abc import Sequence

import numpy as np

from fastcpd.kernels.sparse.rows import COUNTS, model_at_cells
from fastcpd.storage.base import Local, Storage
from fastcpd.storage.row_grams import ListedGrams
from fastcpd.storage.scans import cells_where, refuse_cells
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.layouts import Layouts


def refuse_negative(tensor: Storage) -> None:
    """Raise for the first value that is no count."""
    refuse_cells(tensor, lambda values: values < 0, 'loss="poisson" needs counts, which are not negative')


class Counts:
    """Each count x, times its weight, for one fit.

    Attributes
    ----------
    total, smallest : float
    curvature : callable
        As `RowGrams`. With b a Khatri-Rao row and m the model there, a row holds Σ x bbᵀ/m² and then Σ x b/m.
    """

    def __init__(self, tensor: Local, rank: int) -> None:
        if isinstance(tensor, Sparse) and tensor.coo.values.all():
            self._cells, self._values = tensor.layouts, tensor.coo.values
        else:
            cells, values = cells_where(tensor, lambda values: values > 0)
            self._values = values.astype(tensor.dtype, copy=False)
            self._cells = Layouts(cells, self._values, tensor.shape)
        self.total, self.smallest = float(self._values.sum(dtype=np.float64)), float(self._values.min(initial=np.inf))
        self.curvature = ListedGrams(self._cells, COUNTS, rank)

    def log_likelihood(self, factors: Sequence[np.ndarray]) -> float:
        """Σ x log m."""
        terms = model_at_cells(self._cells.layout(0), self.curvature.table.of(factors, 0), factors[0], True)
        terms *= self._values
        return float(terms.sum())
