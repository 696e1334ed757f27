"""What a constraint or a penalty tells the solver about itself."""

import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.kernels.update import columns as column_kernels
from fastcpd.kernels.update import terms
from fastcpd.kernels.update.least_squares import SETTLED
from fastcpd.kernels.update.symmetric import places

Columns = int | Sequence[int] | None
Placed = tuple["Constraint", list[int]]  # a constraint, and the numbers of the columns that it acts on

ENTRYWISE = frozenset({"sign", "box", "l1", "ridge"})  # the roles that every compiled update handles
_PROX_CYCLES = 3  # a prox in Python costs more than a further cycle over the columns gains


class Column(NamedTuple):
    """All that is asked of one column of a factor. The first six fields are those of `kernels.update.terms.TERM`."""

    lower: float = -math.inf
    upper: float = math.inf
    l1: float = 0.0
    ridge: float = 0.0
    form: int = terms.FREE  # which proximal map it takes
    amount: float = 0.0  # the parameter of that map
    penalised: bool = False
    pinned: bool = False  # its scale is set, as on a simplex
    known: bool = True  # False if only a prox in Python can tell what is feasible
    oriented: bool = False  # its shape rules out its negative, as a monotone one does

    @property
    def conic(self) -> bool:
        """Whether every positive multiple of a feasible column is feasible."""
        bounds = (-math.inf, math.inf), (0, math.inf), (-math.inf, 0)
        return (self.lower, self.upper) in bounds and self.known and not self.pinned

    @property
    def sign_invariant(self) -> bool:
        """Whether a column's negative is as good as the column."""
        return self.lower == -self.upper and self.known and not self.oriented

    def cone(self) -> Column | None:
        """The positive multiples of a simplex, or of a box around zero. None for other bounds."""
        if not (self.lower <= 0 <= self.upper and self.lower < self.upper):
            return None
        lower, upper = -math.inf if self.lower else 0, math.inf if self.upper else 0
        form = terms.FREE if self.form == terms.SIMPLEX else self.form
        return self._replace(lower=lower, upper=upper, form=form, pinned=False)


class Quadratic(NamedTuple):
    """The block problem Σᵢ aᵢ Hᵢ aᵢᵀ - 2 tᵢ aᵢᵀ, over the rows aᵢ of a factor. Its arrays are transposed.

    `grams` has a row for each packed entry of H, and a column for each row of the factor, or one for all.
    """

    grams: np.ndarray
    targets: np.ndarray

    def descent(self, members: Any, columns: np.ndarray) -> np.ndarray:
        """Half the negative gradient, for the columns numbered `members`."""
        return column_kernels.negative_gradients(np.asarray(members), *self, columns)

    def value(self, columns: np.ndarray) -> float:
        return -float(np.einsum("ri,ri->", self.descent(range(len(columns)), columns) + self.targets, columns))


class Constraint:
    """A constraint or a penalty g on the columns of a factor.

    To define one, subclass this and give it a method `prox(column, step)`, which returns the a that
    minimises ½‖a - column‖² + step · g(a). A penalty also needs a method `value(column)`, which returns g.

    Attributes
    ----------
    columns : sequence of int or None
        The components that it acts on. None is all.
    """

    columns: Columns = None
    prox: Any
    value: Any

    role: ClassVar[str] = "own"  # the name by which other constraints list it in `stacks_with`
    stacks_with: ClassVar[frozenset[str]] = frozenset()  # the roles that may share a column with it
    degree: ClassVar[int] = 0  # p, if g(s·a) = sᵖ g(a) for every s > 0; else 0
    project: Any = None  # if not compiled: a method from its columns, transposed, to feasible ones nearby
    compiled = False  # whether its `Column` says all, so that kernels update it and `update` is never called
    row_wise = False  # whether it acts on each row alone
    bounds_norm = True  # whether it may set or penalise a column's norm, and so shrink every row
    moves = True  # False if its columns never change
    takes_complex = False  # whether it can act on a complex factor

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns: Any = self.columns if np.iterable(self.columns) else [self.columns]
            checks.fits_in_memory(40 * operator.length_hint(columns), "columns")  # bytes of a Python int in a tuple
            self._set(columns=tuple(checks.integer(column, "columns") for column in columns))
        self._check()

    def _check(self) -> None:
        """Check and convert the other fields."""

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)

    def members(self, rank: int) -> list[int]:
        """The numbers of its columns."""
        given: Any = range(rank) if self.columns is None else self.columns
        members = [checks.index(column, rank, "a column in constraints", "components") for column in given]
        if len(set(members)) < len(members):
            raise ValueError(f"{type(self).__name__} names a column twice: {self.columns}")
        return members

    def restrict(self, column: Column, rows: int, dtype: np.dtype) -> Column:
        """`column`, with this constraint added."""
        return column._replace(form=terms.HELD, known=False, penalised=getattr(self, "value", None) is not None)

    def check_mode(self, members: list[int], shape: tuple[int, int], others: Sequence[Placed], mode: int) -> None:
        """Refuse a factor of this shape, or other constraints on it, that this one cannot be met with."""

    def aligned(self, name: Hashable, labels: np.ndarray | None) -> Constraint:
        """The same, with any values of its own in the order of the mode's `labels`."""
        return self

    def is_exact_in(self, dtype: np.dtype) -> bool:
        """Whether a factor of `dtype` can meet it."""
        return True

    def relaxed(self) -> list[Constraint]:
        """What stands in for it during the first sweeps from a generated start."""
        return []

    def penalty(self, columns: np.ndarray) -> np.ndarray:
        """g of each column of a matrix."""
        values = [self.value(column) for column in columns.T.astype(np.float64)]
        for value in values:
            if np.ndim(value) or np.asarray(value).dtype.kind not in "fiub" or math.isnan(value):
                raise ValueError(f"{type(self).__name__}'s value must return a number, not {value!r}")
        return np.array(values, np.float64)

    def proximal(self, column: np.ndarray, step: float) -> np.ndarray:
        """`prox`, with its result checked."""
        result, name = np.asarray(self.prox(column, step)), type(self).__name__
        if result.shape != column.shape or result.dtype.kind not in "fiub":
            found = f"shape {result.shape} and dtype {result.dtype}"
            raise ValueError(f"{name}'s prox must return real numbers of shape {column.shape}, but gave {found}")
        if not np.isfinite(result).all():
            raise ValueError(f"{name}'s prox returned a value that is not finite")
        return result

    def update(self, block: Quadratic, members: list[int], columns: np.ndarray, cycles: int) -> None:
        """Lower `block` plus g over `columns[members]`, in place, by proximal gradient steps on one column at a time.

        The prox takes one step length for all rows, so where their curvatures differ it gets the shortest.
        """
        curvatures = block.grams[places(len(columns)).diagonal()].max(axis=1).tolist()
        gains: list[float] = []
        while len(gains) < min(cycles, _PROX_CYCLES) and not (gains and gains[-1] <= SETTLED * gains[0]):
            gains.append(0.0)
            for r in members:
                curvature = curvatures[r] or max(curvatures) or 1.0  # a zero component, too, must meet the constraint
                new = self.proximal(columns[r] + block.descent([r], columns)[0] / curvature, 0.5 / curvature)
                change, columns[r] = new - columns[r], new
                gains[-1] += curvatures[r] * float(np.einsum("i,i->", change, change))

    def impose(self, factor: np.ndarray, members: list[int]) -> None:
        """Write into a start the values that the constraint dictates."""


class Compiled(Constraint):
    """A constraint whose proximal map is in `kernels.update.prox`, so that `restrict` says all."""

    compiled, bounds_norm = True, False


def column_squares(factor: np.ndarray) -> np.ndarray:
    """The squared norm of each column, in float64."""
    if factor.dtype.kind == "c":
        return column_squares(factor.real) + column_squares(factor.imag)
    return np.einsum("ir,ir->r", factor, factor, dtype=np.float64)
