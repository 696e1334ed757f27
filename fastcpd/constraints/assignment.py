"""Which constraints each column of each factor has, and what follows for its scale."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.constraints.kinds import Box, Constraint, Custom, Fixed, NonNegative, Orthonormal, Simplex
from fastcpd.constraints.stacking import Column, merged
from fastcpd.kernels.update.terms import GROUP_LASSO, HELD, SMOOTH, TERM

Stack = Constraint | Sequence[Constraint] | None
Constraints = Stack | Mapping[Any, Stack]
Stacks = tuple[tuple[Constraint, ...], ...]  # one for each mode


def _stack(value: Any) -> list[Constraint]:
    stack = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    for constraint in stack:
        if not isinstance(constraint, Constraint):
            uncalled = isinstance(constraint, type) and issubclass(constraint, Constraint)
            hint = f"; call it, as in {constraint.__name__}()" if uncalled else ""
            raise TypeError(
                "constraints must be a constraint such as NonNegative(), a list of them, "
                f"or a dict from mode to either, but holds {constraint!r}{hint}"
            )
    return stack


def by_mode(constraints: Constraints, order: int, names: Sequence[Hashable] = ()) -> Stacks:
    """The `constraints` argument, checked."""
    stacks: list[list[Constraint]] = [[] for _ in range(order)]
    for key, value in (constraints if isinstance(constraints, Mapping) else {...: constraints}).items():
        for mode in range(order) if key is ... else [checks.mode(key, order, names, "a mode in constraints")]:
            stacks[mode] += _stack(value)
    return tuple(map(tuple, stacks))


def exact_dtype(stacks: Stacks, dtype: np.dtype) -> np.dtype:
    """`dtype`, or float64 if fixed values need that to be held bit for bit."""
    held = [constraint.values for stack in stacks for constraint in stack if isinstance(constraint, Fixed)]
    if not held:
        return dtype
    with np.errstate(over="ignore"):
        return dtype if all(np.array_equal(values.astype(dtype), values) for values in held) else checks.FLOAT64


def _columns(constraint: Any, rank: int) -> Sequence[int]:
    if constraint.columns is None:
        return range(rank)
    columns = [checks.index(column, rank, "a column in constraints", "components") for column in constraint.columns]
    if len(set(columns)) < len(columns):
        raise ValueError(f"{type(constraint).__name__} names a column twice: {constraint.columns}")
    return columns


class Assignment:
    """The constraints of a fit. It never changes. Arrays have a row for each mode and a column for each component.

    If every mode pins the scale of some component, a last mode of length 1 is added, which holds the weights.

    Attributes
    ----------
    terms : ndarray
        What kernels read.
    groups : list
        For each mode, the (constraint, columns) that terms cannot describe.
    deferred : list
        The (mode, component, column) whose simplex or box is fitted as its cone, which takes several
        times fewer sweeps, and met by scaling on return.
    kinds : list
        For each component, a value that is equal for those that may swap places.
    scale_free : ndarray
        Columns whose constraints ignore scale. Those of a penalised component are held to norm 1 at most.
    """

    def __init__(
        self, stacks: Stacks, shape: tuple[int, ...], rank: int, dtype: np.dtype, may_defer: bool = True
    ) -> None:
        self.stacks, self.rank, self.dtype = stacks, rank, dtype
        self.groups: list[list[tuple[Any, list[int]]]] = []
        self.kinds: list[tuple[Any, ...]] = [()] * rank
        table = [self._add_mode(stack, rows) for stack, rows in zip(stacks, shape, strict=True)]
        self.deferred: list[tuple[int, int, Column]] = []
        if may_defer and not all(column.conic for columns in table for column in columns):
            self._defer_scales(table)
        weighted = [r for r in range(rank) if all(columns[r].pinned for columns in table)]
        self.has_weights = bool(weighted)
        if weighted:
            others = [r for r in range(rank) if r not in weighted]
            # A negative weight would turn a simplex upside down, unless another column can take the sign.
            positive = [r for r in weighted if 0 in (each[r].term[0] for each in table)]
            positive = [r for r in positive if not any(each[r].symmetric for each in table)]
            table.append(self._add_mode([Fixed(np.ones((1, rank)), others), NonNegative(positive)], 1))

        self.terms = np.array([[column.term for column in columns] for columns in table], TERM)
        traits = np.array([[column[1:] for column in columns] for columns in table]).transpose(2, 0, 1)
        self.penalised, self.conic, self.pinned, self.symmetric = traits
        self.scale_free = self.conic & ~self.penalised
        self.terms["in_ball"] = self.scale_free & self.penalised.any(axis=0)
        self.terms.setflags(write=False)
        self.penalised_modes = [mode for mode, columns in enumerate(table) if any(each.penalised for each in columns)]

    def _defer_scales(self, table: list[list[Column]]) -> None:
        """Replace each column by its cone, where the weight can make up for rescaling it on return."""
        for r, component in enumerate(zip(*table, strict=True)):
            has_weight = any(column.conic for column in component) or all(column.pinned for column in component)
            if has_weight and not any(column.penalised for column in component):
                for mode, column in enumerate(component):
                    grouped = any(r in members for _, members in self.groups[mode])
                    if not (column.conic or grouped) and (cone := column.cone()):
                        self.deferred.append((mode, r, column))
                        table[mode][r] = cone

    def _add_mode(self, stack: Sequence[Constraint], rows: int) -> list[Column]:
        mode, chosen = len(self.groups), [_columns(constraint, self.rank) for constraint in stack]
        known: dict[tuple[Constraint, ...], Column] = {}
        columns = []
        for r in range(self.rank):
            own = tuple(constraint for constraint, members in zip(stack, chosen, strict=True) if r in members)
            if own not in known:
                known[own] = merged(own, rows, self.dtype, f"column {r} of mode {mode}")
            columns.append(known[own])
            special = [constraint for constraint in own if _is_special(constraint)]
            self.kinds[r] += (known[own], *(r if isinstance(each, Fixed) else each for each in special))
        groups = {each: list(members) for each, members in zip(stack, chosen, strict=True) if _is_special(each)}
        self.groups.append([(each, members) for each, members in groups.items() if members])
        for constraint, members in self.groups[mode]:
            self._check_group(constraint, members, stack, mode, rows)
        return columns

    def _check_group(self, group: Any, members: list[int], stack: Sequence[Constraint], mode: int, rows: int) -> None:
        if isinstance(group, Orthonormal) and len(members) > rows:
            raise ValueError(f"Orthonormal asks for {len(members)} columns, but mode {mode} has length {rows}")
        if not isinstance(group, Fixed):
            return
        if group.values.shape not in ((rows, len(members)), (rows, self.rank)):
            raise ValueError(
                f"Fixed's values have shape {group.values.shape}, but mode {mode} needs {(rows, len(members))}"
            )
        for bound in stack:
            if isinstance(bound, NonNegative | Box):
                values = fixed_values(group, members)[:, np.isin(members, _columns(bound, self.rank))]
                if ((values < getattr(bound, "lower", 0)) | (values > getattr(bound, "upper", math.inf))).any():
                    raise ValueError(f"Fixed's values break the {type(bound).__name__} on mode {mode}")

    @functools.cached_property
    def moving_modes(self) -> list[int]:
        """The modes that are not wholly fixed."""
        counts = (sum(len(members) for each, members in groups if isinstance(each, Fixed)) for groups in self.groups)
        return [mode for mode, count in enumerate(counts) if count < self.rank]

    @functools.cached_property
    def ignores_units(self) -> bool:
        """Whether scaling the data only scales the weights."""
        return not self.penalised_modes and bool(self.scale_free.any(axis=0).all())

    def penalties(self, mode: int, factor: np.ndarray) -> tuple[Any, Any]:
        """For each column, the built-in penalties that grow with its scale, and those that grow with the square."""
        terms, linear, square = self.terms[mode], np.zeros(self.rank), np.zeros(self.rank)
        if terms["l1"].any():
            linear += terms["l1"] * np.einsum("ir->r", np.abs(factor), dtype=np.float64)
        if terms["ridge"].any():
            square += terms["ridge"] * column_squares(factor)
        if GROUP_LASSO in terms["form"]:
            linear += terms["amount"] * (terms["form"] == GROUP_LASSO) * np.sqrt(column_squares(factor))
        if SMOOTH in terms["form"]:
            square += terms["amount"] * (terms["form"] == SMOOTH) * column_squares(factor[1:] - factor[:-1])
        return linear, square

    def penalty(self, mode: int, factor: np.ndarray) -> float:
        """All that one factor adds to the objective."""
        value = float(np.sum(self.penalties(mode, factor)))
        for group, members in self.groups[mode]:
            if isinstance(group, Custom) and group.value is not None:
                value += sum(_custom_value(group, factor[:, r].astype(np.float64)) for r in members)
        return value

    def held(self, mode: int) -> np.ndarray:
        """The mode's terms, with the columns of every group left alone."""
        terms = self.terms[mode].copy()
        for _, members in self.groups[mode]:
            terms["form"][members] = HELD
        return terms


_remembered = functools.lru_cache(maxsize=32)(Assignment)


def assign(stacks: Stacks, shape: tuple[int, ...], rank: int, dtype: np.dtype) -> Assignment:
    """In a loop of small fits it pays to share one. Those that hold a user's arrays or functions are not kept."""
    borrows = any(isinstance(constraint, Fixed | Custom) for stack in stacks for constraint in stack)
    return (Assignment if borrows else _remembered)(stacks, shape, rank, dtype)


def _is_special(constraint: Constraint) -> bool:
    return isinstance(constraint, Fixed | Custom | Orthonormal) or is_row_simplex(constraint)


def _custom_value(group: Any, column: np.ndarray) -> float:
    value = group.value(column)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "fiub" or math.isnan(value):
        raise ValueError(f"Custom's value must return a number, not {value!r}")
    return float(value)


def column_squares(factor: np.ndarray) -> np.ndarray:
    """The squared norm of each column, in float64."""
    return np.einsum("ir,ir->r", factor, factor, dtype=np.float64)


def fixed_values(fixed: Fixed, members: list[int]) -> np.ndarray:
    """The values of those columns, in their order."""
    return fixed.values if fixed.values.shape[1] == len(members) else fixed.values[:, members]


def is_row_simplex(constraint: Constraint) -> bool:
    """Whether it is `Simplex(axis=1)`."""
    return isinstance(constraint, Simplex) and constraint.axis == 1
