"""Penalties: a strength times a measure of each column."""

import math
from dataclasses import dataclass

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import ENTRYWISE, Column, Columns, Compiled, column_squares
from fastcpd.kernels.update import terms


@dataclass(frozen=True)
class Penalty(Compiled):
    """Adds `strength` times a measure of each column to the objective."""

    strength: float
    columns: Columns = None

    def _check(self) -> None:
        name = f"{type(self).__name__}'s strength"
        self._set(strength=checks.nonnegative_number(self.strength, name))
        if self.strength == math.inf:
            raise ValueError(f"{name} must be finite")

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return self._added(column)._replace(penalised=True) if self.strength else column

    def _added(self, column: Column) -> Column:
        raise NotImplementedError


class L1(Penalty):
    """Adds strength · Σ|a|, which makes entries zero.

    Parameters
    ----------
    strength : float
        Finite, and zero or more. The loss that it is added to has no ½.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    role, stacks_with, degree, row_wise = "l1", ENTRYWISE, 1, True

    def _added(self, column: Column) -> Column:
        return column._replace(l1=column.l1 + self.strength)

    def penalty(self, columns: np.ndarray) -> np.ndarray:
        return self.strength * np.einsum("ir->r", np.abs(columns), dtype=np.float64)


class Ridge(Penalty):
    """Adds strength · Σa², which shrinks entries. The parameters are those of `L1`."""

    role, stacks_with, degree, row_wise = "ridge", ENTRYWISE, 2, True
    takes_complex = True

    def _added(self, column: Column) -> Column:
        return column._replace(ridge=column.ridge + self.strength)

    def penalty(self, columns: np.ndarray) -> np.ndarray:
        return self.strength * column_squares(columns)


class GroupLasso(Penalty):
    """Adds strength · Σ column norms, which makes whole components zero. The parameters are those of `L1`."""

    role, stacks_with, degree = "group lasso", frozenset({"sign", "group lasso"}), 1
    bounds_norm = True

    def _added(self, column: Column) -> Column:
        return column._replace(form=terms.GROUP_LASSO, amount=column.amount + self.strength)

    def penalty(self, columns: np.ndarray) -> np.ndarray:
        return self.strength * np.sqrt(column_squares(columns))


class Smooth(Penalty):
    """Adds strength · Σ squared differences of neighbouring rows. The parameters are those of `L1`."""

    role, stacks_with, degree = "smooth", frozenset({"sign", "box", "ridge", "smooth"}), 2

    def _added(self, column: Column) -> Column:
        return column._replace(form=terms.SMOOTH, amount=column.amount + self.strength)

    def penalty(self, columns: np.ndarray) -> np.ndarray:
        return self.strength * column_squares(columns[1:] - columns[:-1])
