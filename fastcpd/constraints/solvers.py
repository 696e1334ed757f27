"""The solver of one factor's block problem under its constraints, and the projection onto them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.constraints.assignment import Assignment
from fastcpd.constraints.base import Quadratic
from fastcpd.kernels.update import columns as column_kernels
from fastcpd.kernels.update.complex_factors import split_solver
from fastcpd.kernels.update.least_squares import Solver, row_gram_solver, shared_gram_solver
from fastcpd.kernels.update.symmetric import packed_size, triangle
from fastcpd.kernels.update.terms import FREE, GROUP_LASSO, HELD, SMOOTH, TOP_K

_NO_FLOOR = np.empty((0, 0))


class BlockSolver(NamedTuple):
    """Minimises Σᵢ aᵢ Hᵢ aᵢᵀ - 2 tᵢ aᵢᵀ plus the penalties, over the rows aᵢ of one factor."""

    solve: Solver  # (H, t, the old factor) to (the new one, the sum without penalties)
    row_wise: bool  # whether it may be given one range of rows at a time
    terms: np.ndarray
    penalty: Callable[[np.ndarray], float]

    def batches(self, ranges: Iterator[tuple[slice, np.ndarray]], length: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Ranges of rows with their Gram matrices, as they come if it can take them so, and else all at once."""
        return ranges if self.row_wise else iter([(slice(None), all_rows(ranges, length))])


def all_rows(ranges: Iterator[tuple[slice, np.ndarray]], length: int) -> np.ndarray:
    """The matrices of all `length` rows, in the memory order that `column_solver` reads."""
    first = next(ranges)
    what = "a constraint that couples the rows of a mode, each with its Gram matrix,"
    dtype = checks.doubled(first[1].dtype)
    checks.fits_in_memory(dtype.itemsize * length * first[1].shape[1], what)
    whole = np.empty((length, first[1].shape[1]), dtype, order="F")
    for rows, grams in itertools.chain([first], ranges):
        whole[rows] = grams
    return whole


def joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Ranges of rows, end to end. A single one is not copied."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _transposed(matrix: np.ndarray) -> np.ndarray:
    return np.array(matrix.T, np.float64, order="C")


def entrywise_solver(rows: int, terms: np.ndarray, dtype: np.dtype, shared: bool, noise: float, cycles: int) -> Solver:
    """For bounds, L1 and ridge. The Gram matrix is `shared`, or each row has a packed one."""
    solver = shared_gram_solver if shared else row_gram_solver
    if dtype.kind == "c":
        return split_solver(solver(rows, terms.repeat(2), noise, cycles), shared)
    return solver(rows, terms, noise, cycles)


def column_solver(constraints: Assignment, mode: int, terms: np.ndarray, shared: bool, cycles: int) -> Solver:
    """For constraints that are not separable by entry: it updates a column, or a group of columns, at a time.

    The Gram matrix is `shared`, or each row has a packed one. `terms` must leave the columns of groups alone.
    """
    rank, has_columns = len(terms), (terms["form"] != HELD).any()
    groups = [group for group in constraints.groups[mode] if group[0].moves]

    def solve(
        gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, floor: np.ndarray = _NO_FLOOR
    ) -> tuple[np.ndarray, float]:
        grams = gram[triangle(rank)][:, None] if shared else np.ascontiguousarray(gram[:, : packed_size(rank)].T, float)
        block, columns = Quadratic(grams, _transposed(mttkrp[:, :rank])), _transposed(old)
        for constraint, members in groups:
            constraint.update(block, members, columns, cycles)
        if has_columns:
            column_kernels.descend(terms, cycles, *block, _transposed(floor), columns)
        return np.array(columns.T, old.dtype, order="C"), block.value(columns)

    return solve


def projection(constraints: Assignment, mode: int) -> Callable[[np.ndarray], np.ndarray] | None:
    """The map to a nearby factor that meets one factor's constraints, or None if those are bounds at most.

    Fixed columns are left as they are, and so are those that only a prox knows.
    """
    groups = [group for group in constraints.groups[mode] if group[0].project]
    # The forms from TOP_K on are sets. Those before it are penalties, which a projection leaves out.
    if not groups and not any(form >= TOP_K or ball for *_, form, _, ball in constraints.terms[mode].tolist()):
        return None
    terms = constraints.compiled_terms(mode)
    terms["l1"] = terms["ridge"] = 0
    terms["form"][np.isin(terms["form"], (SMOOTH, GROUP_LASSO))] = FREE
    identity = np.eye(len(terms))[triangle(len(terms))][:, None]
    has_shapes = (terms["form"] != HELD).any() and (terms["form"].max() >= TOP_K or terms["in_ball"].any())

    def project(factor: np.ndarray) -> np.ndarray:
        columns = _transposed(factor)
        if has_shapes:
            column_kernels.descend(terms, 1, identity, columns.copy(), _NO_FLOOR, columns)
        for constraint, members in groups:
            columns[members] = constraint.project(columns[members])
        return np.array(columns.T, factor.dtype, order="C")

    def project_moduli(factor: np.ndarray) -> np.ndarray:
        return project(np.abs(factor)) * np.sign(factor)

    return project_moduli if constraints.dtype.kind == "c" else project
