"""The constraints on one column, merged into one term where their joint prox is known."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.constraints.kinds import (
    L1,
    Box,
    Constraint,
    Custom,
    Fixed,
    GroupLasso,
    Monotone,
    NonNegative,
    Orthonormal,
    Penalty,
    Ridge,
    Simplex,
    Smooth,
    TopK,
    Unimodal,
)
from fastcpd.kernels.update import terms

ENTRYWISE = NonNegative, Box, L1, Ridge
_JOINS: dict[type, tuple[type, ...]] = {
    NonNegative: (*ENTRYWISE, Smooth, GroupLasso, Unimodal, Monotone, TopK, Simplex, Fixed),
    Box: (*ENTRYWISE, Smooth, Monotone, Fixed),
    L1: ENTRYWISE,
    Ridge: (*ENTRYWISE, Smooth),
    Smooth: (Smooth,),
    GroupLasso: (GroupLasso,),
}
_FORMS = {Smooth: terms.SMOOTH, GroupLasso: terms.GROUP_LASSO, TopK: terms.TOP_K, Unimodal: terms.UNIMODAL}


class Column(NamedTuple):
    """A column's term, and what its constraints leave free."""

    term: tuple[Any, ...]
    penalised: bool
    conic: bool  # any positive multiple is feasible too
    pinned: bool  # its scale is set
    symmetric: bool  # its negative is as good

    def cone(self) -> "Column | None":
        """The positive multiples of a column's simplex, or of a box around zero."""
        lower, upper, l1, ridge, form, *rest = self.term
        if not (lower <= 0 <= upper and lower < upper):
            return None
        bounds = -math.inf if lower else 0, math.inf if upper else 0
        term = *bounds, l1, ridge, terms.FREE if form == terms.SIMPLEX else form, *rest
        return self._replace(term=term, conic=True, pinned=False)


def _refuse_unknown_pairs(stack: Sequence[Constraint], where: str) -> None:
    # On nonnegative entries L1 is linear, so it and ridge only shift the other constraint's problem.
    absorbed = (L1, Ridge) if NonNegative in map(type, stack) and not {Simplex, Fixed} & set(map(type, stack)) else ()
    for first, second in itertools.combinations(stack, 2):
        orders = (type(first), type(second)), (type(second), type(first))
        if first != second and not any(one in absorbed or other in _JOINS.get(one, ()) for one, other in orders):
            raise ValueError(f"{type(first).__name__} and {type(second).__name__} cannot be stacked, as on {where}")


def _inward(lower: float, upper: float, dtype: np.dtype) -> tuple[float, float]:
    """The nearest bounds within these that `dtype` holds, if there are any."""
    with np.errstate(over="ignore"):
        low, high = dtype.type(lower), dtype.type(upper)
    inner = (
        float(np.nextafter(low, dtype.type(math.inf)) if float(low) < lower else low),
        float(np.nextafter(high, dtype.type(-math.inf)) if float(high) > upper else high),
    )
    return inner if inner[0] <= inner[1] else (float(low), float(high))


def _form(shape: Constraint | None) -> int:
    if isinstance(shape, Monotone):
        return terms.RISING if shape.increasing else terms.FALLING
    if isinstance(shape, Simplex) and shape.axis == 0:
        return terms.SIMPLEX
    return terms.HELD if isinstance(shape, Fixed | Custom) else _FORMS.get(type(shape), terms.FREE)


def merged(stack: Sequence[Constraint], rows: int, dtype: np.dtype, where: str) -> Column:
    """`where` names the column in errors."""
    _refuse_unknown_pairs(stack, where)
    lower, upper, shape, strengths = -math.inf, math.inf, None, dict.fromkeys((L1, Ridge, Smooth, GroupLasso), 0.0)
    for constraint in stack:
        if isinstance(constraint, NonNegative | Simplex):
            lower = max(lower, 0)
        elif isinstance(constraint, Box):
            low, high = _inward(constraint.lower, constraint.upper, dtype)
            lower, upper = max(lower, low), min(upper, high)
        elif isinstance(constraint, Penalty):
            strengths[type(constraint)] += constraint.strength
        if not isinstance(constraint, ENTRYWISE) and getattr(constraint, "strength", True):
            shape = constraint
    if lower > upper:
        raise ValueError(f"the bounds on {where} leave no number between {lower} and {upper}")

    form, pinned = _form(shape), isinstance(shape, Simplex | Orthonormal | Fixed)
    amount = min(shape.k, rows) if isinstance(shape, TopK) else strengths[Smooth] + strengths[GroupLasso]
    return Column(
        (lower, upper, strengths[L1], strengths[Ridge], form, amount, False),
        penalised=any(strengths.values()) or (isinstance(shape, Custom) and shape.value is not None),
        conic=(lower, upper) in ((-math.inf, math.inf), (0, math.inf), (-math.inf, 0))
        and not (pinned or isinstance(shape, Custom)),
        pinned=pinned,
        symmetric=lower == -upper and not isinstance(shape, Monotone | Unimodal | Fixed | Custom),
    )
