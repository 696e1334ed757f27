"""Constraints that hold something of the user's own: fixed values, or a proximal map."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import Column, Columns, Constraint, Placed
from fastcpd.devices.arrays import fetched
from fastcpd.kernels.update import terms
from fastcpd.tensors.labels import Axis, axes_of, rows_in_order

_LARGEST_FIXED = 1e150  # squares must not overflow


@dataclass(frozen=True, eq=False)
class Fixed(Constraint):
    """The columns are held at `values`, bit for bit.

    Parameters
    ----------
    values : array_like
        A column for each of `columns`, or for every component. One column may be a vector. It is copied.
        The rows of an xarray or pandas object are aligned with labelled data.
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
    role, stacks_with, moves = "fixed", frozenset({"sign", "box"}), False

    def _check(self) -> None:
        given = checks.real_array(fetched(self.values), "Fixed's values")
        values = np.array(given[:, None] if given.ndim == 1 else given, checks.working_dtype(given), order="C")
        checks.dimensions(values.shape, "Fixed's values", 2)
        if not np.isfinite(values).all():
            raise ValueError(f"Fixed's values must be finite, but hold {values[~np.isfinite(values)][0]}")
        if (largest := float(np.abs(values).max())) > _LARGEST_FIXED:
            raise ValueError(f"Fixed's values reach {largest:.3g}, but may be at most {_LARGEST_FIXED:.0e}")
        values.setflags(write=False)
        self._set(values=values, _axes=axes_of(self.values))

    def aligned(self, name: Hashable, labels: np.ndarray | None) -> Constraint:
        if not (axes := vars(self)["_axes"]) or name is None:
            return self
        moved = copy.copy(self)  # a subclass stays one
        moved._set(values=rows_in_order(self.values, axes, name, labels, "Fixed"))
        moved._check()
        moved._set(_axes=[Axis(name, labels)])
        return moved

    def is_exact_in(self, dtype: np.dtype) -> bool:
        with np.errstate(over="ignore"):
            return np.array_equal(self.values.astype(dtype), self.values)

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        return column._replace(form=terms.HELD, pinned=True, oriented=True)

    def relaxed(self) -> list[Constraint]:
        return [self]

    def _of(self, members: list[int]) -> np.ndarray:
        return self.values if self.values.shape[1] == len(members) else self.values[:, members]

    def check_mode(self, members: list[int], shape: tuple[int, int], others: Sequence[Placed], mode: int) -> None:
        if self.values.shape not in (needed := (shape[0], len(members)), shape):
            raise ValueError(f"Fixed's values have shape {self.values.shape}, but mode {mode} needs {needed}")
        for other, its_members in others:
            bounds = other.restrict(Column(), shape[0], checks.FLOAT64)
            values = self._of(members)[:, np.isin(members, its_members)]
            if ((values < bounds.lower) | (values > bounds.upper)).any():
                raise ValueError(f"Fixed's values break the {type(other).__name__} on mode {mode}")

    def impose(self, factor: np.ndarray, members: list[int]) -> None:
        factor[:, members] = self._of(members)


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
