"""Bounds on the entries of a factor."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcpd.constraints.base import ENTRYWISE, Column, Columns, Compiled, Constraint


@dataclass(frozen=True)
class NonNegative(Compiled):
    """No entry is below zero.

    Parameters
    ----------
    columns : int or sequence of int, optional
        The components that it acts on. By default all.

    Examples
    --------
    >>> fit = fc.cp(fc.outer([[1, -2], [3, 4]]), 1, constraints={1: fc.NonNegative()})
    >>> fit.model.factors[1].round(6).ravel()
    array([0.6, 0.8])
    """

    columns: Columns = None
    role, stacks_with, row_wise = "sign", ENTRYWISE, True

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(lower=max(column.lower, 0))

    def relaxed(self) -> list[Constraint]:
        return [self]


@dataclass(frozen=True)
class Box(Compiled):
    """Every entry lies between two numbers.

    Parameters
    ----------
    lower, upper : float or None
        None, like the default infinity, is no bound.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    lower: Any = -math.inf
    upper: Any = math.inf
    columns: Columns = None
    role, stacks_with, row_wise = "box", ENTRYWISE, True

    def _check(self) -> None:
        for name, bound, absent in ("lower", self.lower, -math.inf), ("upper", self.upper, math.inf):
            if bound is not None and not isinstance(bound, numbers.Real):
                raise TypeError(f"Box's {name} must be a number or None, not {bound!r}")
            self._set(**{name: absent if bound is None else float(bound)})
        if not self.lower <= self.upper or self.lower == math.inf or self.upper == -math.inf:
            raise ValueError(f"Box's lower is {self.lower} and its upper {self.upper}, so no number lies between")

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        lower, upper = _rounded_inward(self.lower, self.upper, dtype)
        return column._replace(lower=max(column.lower, lower), upper=min(column.upper, upper))

    def relaxed(self) -> list[Constraint]:
        return [NonNegative(self.columns)] if self.lower >= 0 else []


def _rounded_inward(lower: float, upper: float, dtype: np.dtype) -> tuple[float, float]:
    """The nearest bounds within these that `dtype` holds, if there are any."""
    with np.errstate(over="ignore"):
        low, high = dtype.type(lower), dtype.type(upper)
    inner = (
        float(np.nextafter(low, dtype.type(math.inf)) if float(low) < lower else low),
        float(np.nextafter(high, dtype.type(-math.inf)) if float(high) > upper else high),
    )
    return inner if inner[0] <= inner[1] else (float(low), float(high))
