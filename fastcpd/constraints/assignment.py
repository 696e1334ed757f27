"""Which constraints each column of each factor has, and what follows for its scale."""

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import Column, Constraint, Placed
from fastcpd.constraints.bounds import NonNegative
from fastcpd.constraints.given import Fixed
from fastcpd.kernels.update.terms import HELD, TERM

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


def by_mode(constraints: Constraints, order: int, labels: Mapping[Hashable, Any] | None = None) -> Stacks:
    """The `constraints` argument, checked, and aligned with the data's labels. None frees a mode from `...`."""
    given = constraints if isinstance(constraints, Mapping) else {...: constraints}
    modes = {
        key: checks.mode(key, order, list(labels or ()), "a mode in constraints") for key in given if key is not ...
    }
    freed = {mode for key, mode in modes.items() if given[key] is None}
    stacks: list[list[Constraint]] = [[] for _ in range(order)]
    for key, value in given.items():
        stack = _stack(value)
        for mode in set(range(order)) - freed if key is ... else [modes[key]]:
            stacks[mode] += stack
    dimensions = labels.items() if labels else [(None, None)] * order
    return tuple(
        tuple(each.aligned(*dimension) for each in stack) for stack, dimension in zip(stacks, dimensions, strict=True)
    )


def _merged(stack: Sequence[Constraint], rows: int, dtype: np.dtype, where: str) -> Column:
    """The constraints of one column as one, if their joint proximal map is known. `where` names it in errors."""
    column = functools.reduce(lambda column, constraint: constraint.restrict(column, rows, dtype), stack, Column())
    # On nonnegative entries L1 is linear, so it and ridge only shift the problem of a constraint that ignores scale.
    shifts = {"l1", "ridge"} if not column.pinned and any(each.role == "sign" for each in stack) else set()
    for first, second in itertools.combinations(stack, 2):
        joins = first.role in second.stacks_with | shifts or second.role in first.stacks_with | shifts
        if not joins and first != second:
            raise ValueError(f"{type(first).__name__} and {type(second).__name__} cannot be stacked, as on {where}")
    if column.lower > column.upper:
        raise ValueError(f"the bounds on {where} leave no number between {column.lower} and {column.upper}")
    return column


class Assignment:
    """The constraints on a list of factors with those numbers of `rows`. It never changes, and knows no tensor.

    Its arrays have a row for each factor and a column for each component. If every factor pins the
    scale of some component, a last factor of one row is added, which holds the weights.

    Attributes
    ----------
    terms : ndarray
        Each column's constraints as a `TERM` record, which kernels read.
    groups : list
        For each factor, the (constraint, columns) that are not compiled, and so make their own updates.
    deferred : list
        The (factor, component, column) whose simplex or box is fitted as its cone, which takes several
        times fewer sweeps, and is met by scaling on return.
    kinds : list
        For each component, a value that is equal for those that may swap places.
    penalised, pinned, known, conic, sign_invariant : ndarray
        As in `Column`.
    scale_free : ndarray
        Columns whose constraints ignore scale. Those of a penalised component are held to norm 1 at most.
    """

    def __init__(
        self, stacks: Stacks, rows: tuple[int, ...], rank: int, dtype: np.dtype, may_defer: bool = True
    ) -> None:
        self.stacks, self.rank, self.dtype = stacks, rank, dtype
        self.groups: list[list[Placed]] = []
        self.kinds: list[tuple[Any, ...]] = [()] * rank
        self._penalties: list[list[tuple[Constraint, Any]]] = []
        table = [self._add_factor(*each) for each in zip(stacks, rows, strict=True)]
        self.deferred: list[tuple[int, int, Column]] = []
        if may_defer and not all(column.conic for columns in table for column in columns):
            self._defer_scales(table)
        weighted = [r for r in range(rank) if all(columns[r].pinned for columns in table)]
        self.has_weights = bool(weighted)
        if weighted:
            others = [r for r in range(rank) if r not in weighted]
            # A negative weight would turn a simplex upside down, unless another column can take the sign.
            positive = [r for r in weighted if 0 in (each[r].lower for each in table)]
            positive = [r for r in positive if not any(each[r].sign_invariant for each in table)]
            table.append(self._add_factor([Fixed(np.ones((1, rank)), others), NonNegative(positive)], 1))

        self.terms = np.array([[(*column[:6], False) for column in columns] for columns in table], TERM)
        traits = [[(c.penalised, c.pinned, c.known, c.conic, c.sign_invariant) for c in columns] for columns in table]
        self.penalised, self.pinned, self.known, self.conic, self.sign_invariant = np.transpose(traits, (2, 0, 1))
        self.scale_free = self.conic & ~self.penalised
        self.terms["in_ball"] = self.scale_free & self.penalised.any(axis=0)
        self.terms.setflags(write=False)
        self.penalised_modes = [mode for mode, penalties in enumerate(self._penalties) if penalties]

    def _add_factor(self, stack: Sequence[Constraint], rows: int) -> list[Column]:
        mode = len(self.groups)
        placed = [(constraint, members) for constraint in stack if (members := constraint.members(self.rank))]
        merged: dict[tuple[int, ...], Column] = {}  # by the places of a column's constraints in the stack
        columns = []
        for r in range(self.rank):
            own = tuple(i for i, (_, members) in enumerate(placed) if r in members)
            if own not in merged:
                merged[own] = _merged([placed[i][0] for i in own], rows, self.dtype, f"column {r} of mode {mode}")
            columns.append(merged[own])
            uncompiled = [placed[i][0] for i in own if not placed[i][0].compiled]
            self.kinds[r] += (columns[r], *(each if each.moves else r for each in uncompiled))
        groups = [each for i, each in enumerate(placed) if not each[0].compiled and each not in placed[:i]]
        for constraint, members in groups:
            constraint.check_mode(members, (rows, self.rank), placed, mode)
        self.groups.append(groups)
        acting = [each for each in placed if each[0].compiled] + groups
        penalties = [each for each in acting if each[0].restrict(Column(), rows, self.dtype).penalised]
        self._penalties.append([(each, slice(None) if each.columns is None else own) for each, own in penalties])
        return columns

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

    @functools.cached_property
    def moving_modes(self) -> list[int]:
        """The factors that are not wholly fixed."""
        counts = (sum(len(members) for each, members in groups if not each.moves) for groups in self.groups)
        return [mode for mode, count in enumerate(counts) if count < self.rank]

    @functools.cached_property
    def ignores_units(self) -> bool:
        """Whether scaling the data only scales the weights."""
        return not self.penalised_modes and bool(self.scale_free.any(axis=0).all())

    def penalties(self, mode: int, factor: np.ndarray, degree: int | None = None) -> np.ndarray:
        """For each column, the sum of its penalties, or of those that grow as that power of its scale."""
        values = np.zeros(self.rank)
        for constraint, members in self._penalties[mode]:
            if degree in (None, constraint.degree):
                values[members] += constraint.penalty(factor[:, members])
        return values

    def compiled_terms(self, mode: int) -> np.ndarray:
        """A copy of one factor's terms, in which kernels leave the columns of every group alone."""
        terms = self.terms[mode].copy()
        for _, members in self.groups[mode]:
            terms["form"][members] = HELD
        return terms


_cached = functools.lru_cache(maxsize=32)(Assignment)


def assign(stacks: Stacks, rows: tuple[int, ...], rank: int, dtype: np.dtype) -> Assignment:
    """An `Assignment`, which a loop of small fits shares. One that may hold a user's arrays or code is not kept."""
    plain = all(constraint.compiled for stack in stacks for constraint in stack)
    return (_cached if plain else Assignment)(stacks, rows, rank, dtype)
