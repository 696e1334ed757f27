"""Constraints that set the scale of columns: simplices and orthonormality."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import Column, Columns, Constraint, Placed, Quadratic
from fastcpd.constraints.bounds import NonNegative
from fastcpd.kernels.update import terms
from fastcpd.kernels.update.columns import improve_simplex_rows
from fastcpd.kernels.update.symmetric import places
from fastcpd.runtime.blas import serial_blas

_MAJORANT_GROWTH = 3  # reaches the safe multiple in a few tries, and overshoots the needed one little


@dataclass(frozen=True)
class Simplex(Constraint):
    """Each column, or with `axis=1` each row, is nonnegative and sums to one.

    Parameters
    ----------
    axis : {0, 1}
        The axis of the factor that is summed over.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.

    Examples
    --------
    >>> fit = fc.cp(fc.outer([[1, 3], [1, 1]]), 1, constraints={0: fc.Simplex()})
    >>> fit.model.factors[0].round(6).ravel()
    array([0.25, 0.75])
    """

    axis: int = 0
    columns: Columns = None
    stacks_with = frozenset({"sign"})

    def _check(self) -> None:
        self._set(axis=checks.index(self.axis, 2, "Simplex's axis", "axes"))
        self._set(compiled=self.axis == 0, bounds_norm=self.axis == 0, row_wise=self.axis == 1)

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(lower=0, form=terms.SIMPLEX if self.compiled else terms.FREE, pinned=True)

    def relaxed(self) -> list[Constraint]:
        return [NonNegative(self.columns)]

    def update(self, block: Quadratic, members: list[int], columns: np.ndarray, cycles: int) -> None:
        improve_simplex_rows(np.array(members), block.grams, block.descent(members, columns), columns)

    def project(self, columns: np.ndarray) -> np.ndarray:
        shares = np.maximum(columns, 0)
        shares += ~shares.any(axis=0)
        return shares / shares.sum(axis=0)


@dataclass(frozen=True)
class Orthonormal(Constraint):
    """The columns have unit norm, and are orthogonal to each other.

    Parameters
    ----------
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    columns: Columns = None

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(pinned=True)

    def check_mode(self, members: list[int], shape: tuple[int, int], others: Sequence[Placed], mode: int) -> None:
        if len(members) > shape[0]:
            raise ValueError(f"Orthonormal asks for {len(members)} columns, but mode {mode} has length {shape[0]}")

    def update(self, block: Quadratic, members: list[int], columns: np.ndarray, cycles: int) -> None:
        """Solve an orthogonal Procrustes problem, which is exact if all rows share one Gram matrix.

        Otherwise their matrices are majorised by a multiple of their mean. The number of rows is always large enough.
        """
        rows, old, descent = block.grams.shape[1], columns[members], block.descent(members, columns)
        mean_gram = block.grams.sum(axis=1)[places(len(columns))[members][:, members]] / rows
        pull, multiple = np.einsum("rs,si->ri", mean_gram, old), 1
        while True:
            columns[members] = self.project(descent + multiple * pull)
            if multiple >= rows or ((columns[members] - old) * (descent + block.descent(members, columns))).sum() >= 0:
                return
            multiple = min(_MAJORANT_GROWTH * multiple, rows)

    @serial_blas
    def project(self, columns: np.ndarray) -> np.ndarray:
        left, _, right = np.linalg.svd(columns.T, full_matrices=False)
        return right.T @ left.T
