"""Constraints on factors, and how the `constraints` argument assigns them to modes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np

from fastcpd import checks


@dataclass(frozen=True)
class NonNegative:
    """No entry is below zero.

    Parameters
    ----------
    columns : int or sequence of int, optional
        The components that it acts on. By default, all.
    """

    columns: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns: Any = self.columns if np.iterable(self.columns) else [self.columns]
            object.__setattr__(self, "columns", tuple(checks.integer(column, "columns") for column in columns))


Stack = NonNegative | Sequence[NonNegative] | None
Constraints = Stack | Mapping[int | EllipsisType, Stack]


def _stack(value: Any) -> list[NonNegative]:
    stack = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    for constraint in stack:
        if not isinstance(constraint, NonNegative):
            hint = "; call it, as in NonNegative()" if constraint is NonNegative else ""
            raise TypeError(
                "constraints must be a constraint such as NonNegative(), a list of them, "
                f"or a dict from mode to either, but holds {constraint!r}{hint}"
            )
    return stack


def lower_bounds(constraints: Constraints, order: int, rank: int) -> np.ndarray:
    """The lower bound of each column of each factor, as an order x rank matrix."""
    lower = np.full((order, rank), -np.inf)
    by_mode = constraints if isinstance(constraints, Mapping) else {...: constraints}
    for key, value in by_mode.items():
        modes = ... if key is ... else checks.index(key, order, "a mode in constraints")
        for constraint in _stack(value):
            chosen = np.atleast_1d(range(rank) if constraint.columns is None else constraint.columns)
            columns = [checks.index(column, rank, "a column in constraints", "components") for column in chosen]
            lower[modes, columns] = 0
    return lower
