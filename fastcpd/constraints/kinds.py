"""The constraints that users name."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcpd import checks

Columns = int | Sequence[int] | None
_LARGEST_FIXED = 1e150  # squares must not overflow


class Constraint:
    """A constraint or a penalty on the columns of a factor."""

    columns: Columns

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns: Any = self.columns if np.iterable(self.columns) else [self.columns]
            checks.fits_in_memory(40 * operator.length_hint(columns), "columns")
            self._set(columns=tuple(checks.integer(column, "columns") for column in columns))
        self._check()

    def _check(self) -> None:
        """Check and convert the other fields."""

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)


@dataclass(frozen=True)
class NonNegative(Constraint):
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


@dataclass(frozen=True)
class Box(Constraint):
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
    """Adds strength · Σ|a|, which makes entries zero.

    Parameters
    ----------
    strength : float
        Finite, and zero or more. The loss that it is added to has no ½.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """


class Ridge(Penalty):
    """Adds strength · Σa², which shrinks entries.

    Parameters
    ----------
    strength : float
        Finite, and zero or more. The loss that it is added to has no ½.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """


class GroupLasso(Penalty):
    """Adds strength · Σ column norms, which makes whole components zero.

    Parameters
    ----------
    strength : float
        Finite, and zero or more. The loss that it is added to has no ½.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """


class Smooth(Penalty):
    """Adds strength · Σ squared differences of neighbouring rows.

    Parameters
    ----------
    strength : float
        Finite, and zero or more. The loss that it is added to has no ½.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """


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

    def _check(self) -> None:
        self._set(axis=checks.index(self.axis, 2, "Simplex's axis", "axes"))


@dataclass(frozen=True)
class Unimodal(Constraint):
    """A column rises to one peak, and then falls.

    Parameters
    ----------
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    columns: Columns = None


@dataclass(frozen=True)
class Monotone(Constraint):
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

    def _check(self) -> None:
        checks.choice(self.increasing, "Monotone's increasing", (True, False))
        self._set(increasing=bool(self.increasing))


@dataclass(frozen=True)
class TopK(Constraint):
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

    def _check(self) -> None:
        self._set(k=checks.integer(self.k, "TopK's k", 1))


@dataclass(frozen=True)
class Orthonormal(Constraint):
    """The columns have unit norm, and are orthogonal to each other.

    Parameters
    ----------
    columns : int or sequence of int, optional
        The components that it acts on. By default all.
    """

    columns: Columns = None


@dataclass(frozen=True, eq=False)
class Fixed(Constraint):
    """The columns are held at `values`, bit for bit.

    Parameters
    ----------
    values : array_like
        A column for each of `columns`, or for every component. One column may be a vector. It is copied.
    columns : int or sequence of int, optional
        The components that it acts on. By default all.

    Examples
    --------
    >>> fit = fc.cp(fc.outer([[1, 3], [3, 4]]), 1, constraints={0: fc.Fixed([2, 6])})
    >>> fit.model.weights.round(6), fit.model.factors[0].ravel()
    (array([2.5]), array([2., 6.]))
    """

    values: Any = field(repr=False)
    columns: Columns = None

    def _check(self) -> None:
        given = checks.real_array(self.values, "Fixed's values")
        values = np.array(given[:, None] if given.ndim == 1 else given, checks.working_dtype(given), order="C")
        checks.dimensions(values.shape, "Fixed's values", 2)
        if not np.isfinite(values).all():
            raise ValueError(f"Fixed's values must be finite, but hold {values[~np.isfinite(values)][0]}")
        if (largest := float(np.abs(values).max())) > _LARGEST_FIXED:
            raise ValueError(f"Fixed's values reach {largest:.3g}, but may be at most {_LARGEST_FIXED:.0e}")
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
    columns : int or sequence of int, optional
        The components that it acts on. By default all.

    Examples
    --------
    >>> nonnegative = fc.Custom(lambda column, step: np.maximum(column, 0))
    >>> fc.cp(fc.outer([[1, 3], [3, 4]]), 1, constraints={0: nonnegative}).rel_error < 1e-10
    True
    """

    prox: Callable[[np.ndarray, float], Any]
    value: Callable[[np.ndarray], float] | None = None
    columns: Columns = None

    def _check(self) -> None:
        for name, function in ("prox", self.prox), ("value", self.prox if self.value is None else self.value):
            checks.function(function, f"Custom's {name}")
