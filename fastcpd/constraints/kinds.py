"""The constraints that users name. Each takes `columns`: the components it acts on, by default all."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcpd import checks

Columns = int | Sequence[int] | None


class Constraint:
    """A constraint or a penalty on the columns of a factor."""

    columns: Columns

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns: Any = self.columns if np.iterable(self.columns) else [self.columns]
            self._set(columns=tuple(checks.integer(column, "columns") for column in columns))
        self._check()

    def _check(self) -> None:
        """Check and convert the other fields."""

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)


@dataclass(frozen=True)
class NonNegative(Constraint):
    """No entry is below zero."""

    columns: Columns = None


@dataclass(frozen=True)
class Box(Constraint):
    """Every entry lies between two numbers. None is no bound."""

    lower: Any = -math.inf
    upper: Any = math.inf
    columns: Columns = None

    def _check(self) -> None:
        for name, bound, absent in ("lower", self.lower, -math.inf), ("upper", self.upper, math.inf):
            if bound is not None and not isinstance(bound, numbers.Real):
                raise TypeError(f"Box's {name} must be a number or None, not {bound!r}")
            self._set(**{name: absent if bound is None else float(bound)})
        if not self.lower <= self.upper or self.lower == math.inf or self.upper == -math.inf:
            raise ValueError(f"Box's lower is {self.lower} and its upper {self.upper}, so no number lies between")


@dataclass(frozen=True)
class Penalty(Constraint):
    """Adds `strength` times a measure of each column to the objective."""

    strength: float
    columns: Columns = None

    def _check(self) -> None:
        name = f"{type(self).__name__}'s strength"
        self._set(strength=checks.nonnegative_number(self.strength, name))
        if self.strength == math.inf:
            raise ValueError(f"{name} must be finite")


class L1(Penalty):
    """Adds strength · Σ|a|, which makes entries zero."""


class Ridge(Penalty):
    """Adds strength · Σa², which shrinks entries."""


class GroupLasso(Penalty):
    """Adds strength · Σ column norms, which makes whole components zero."""


class Smooth(Penalty):
    """Adds strength · Σ squared differences of neighbouring rows."""


@dataclass(frozen=True)
class Simplex(Constraint):
    """Each column, or with `axis=1` each row, is nonnegative and sums to one."""

    axis: int = 0
    columns: Columns = None

    def _check(self) -> None:
        self._set(axis=checks.index(self.axis, 2, "Simplex's axis", "axes"))


@dataclass(frozen=True)
class Unimodal(Constraint):
    """A column rises to one peak, and then falls."""

    columns: Columns = None


@dataclass(frozen=True)
class Monotone(Constraint):
    """A column never falls or, with `increasing=False`, never rises."""

    increasing: bool = True
    columns: Columns = None

    def _check(self) -> None:
        checks.choice(self.increasing, "Monotone's increasing", (True, False))
        self._set(increasing=bool(self.increasing))


@dataclass(frozen=True)
class TopK(Constraint):
    """A column has at most `k` nonzero entries."""

    k: int
    columns: Columns = None

    def _check(self) -> None:
        self._set(k=checks.integer(self.k, "TopK's k", 1))


@dataclass(frozen=True)
class Orthonormal(Constraint):
    """The columns have unit norm, and are orthogonal to each other."""

    columns: Columns = None


@dataclass(frozen=True, eq=False)
class Fixed(Constraint):
    """The columns are held at `values`, bit for bit.

    `values` has a column for each of `columns`, or for every component. One column may be a vector.
    """

    values: Any = field(repr=False)
    columns: Columns = None

    def _check(self) -> None:
        given = checks.real_array(self.values, "Fixed's values")
        values = np.array(given[:, None] if given.ndim == 1 else given, checks.working_dtype(given), order="C")
        checks.dimensions(values.shape, "Fixed's values", 2)
        if not np.isfinite(values).all():
            raise ValueError(f"Fixed's values must be finite, but hold {values[~np.isfinite(values)][0]}")
        values.setflags(write=False)
        self._set(values=values)


@dataclass(frozen=True)
class Custom(Constraint):
    """A penalty or constraint g of your own.

    Parameters
    ----------
    prox : callable
        `prox(column, step)` returns the a that minimises ½‖a - column‖² + step · g(a).
    value : callable, optional
        `value(column)` returns g. Without it, g is a constraint and adds nothing to the objective.
    """

    prox: Callable[[np.ndarray, float], Any]
    value: Callable[[np.ndarray], float] | None = None
    columns: Columns = None

    def _check(self) -> None:
        for name, function in ("prox", self.prox), ("value", self.prox if self.value is None else self.value):
            if not callable(function):
                raise TypeError(f"Custom's {name} must be callable, not {type(function).__name__}")
