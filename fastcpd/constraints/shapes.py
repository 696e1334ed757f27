"""Constraints on the shape of a column, which leave its scale free."""

from dataclasses import dataclass

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import Column, Columns, Compiled
from fastcpd.kernels.update import terms


@dataclass(frozen=True)
class Unimodal(Compiled):
    """A column rises to one peak, and then falls.

    Parameters
    ----------
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    columns: Columns = None
    stacks_with = frozenset({"sign"})

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(form=terms.UNIMODAL, oriented=True)


@dataclass(frozen=True)
class Monotone(Compiled):
    """A column never falls or, with `increasing=False`, never rises.

    Parameters
    ----------
    increasing : bool
        The direction, from the first row to the last.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    increasing: bool = True
    columns: Columns = None
    stacks_with = frozenset({"sign", "box"})

    def _check(self) -> None:
        checks.choice(self.increasing, "Monotone's increasing", (True, False))
        self._set(increasing=bool(self.increasing))

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(form=terms.RISING if self.increasing else terms.FALLING, oriented=True)


@dataclass(frozen=True)
class TopK(Compiled):
    """A column has at most `k` nonzero entries.

    Parameters
    ----------
    k : int
        At least 1.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    k: int
    columns: Columns = None
    stacks_with = frozenset({"sign"})

    def _check(self) -> None:
        self._set(k=checks.integer(self.k, "TopK's k", 1))

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(form=terms.TOP_K, amount=min(self.k, rows))
