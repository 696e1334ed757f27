"""Block solves and projections for constraints that tie a factor's entries together.

They work on the factor's transpose, in float64, a column or a group of columns at a time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcpd.constraints import Assignment, Custom, Fixed, Orthonormal
from fastcpd.constraints.assignment import is_row_simplex
from fastcpd.kernels.update import columns as column_kernels
from fastcpd.kernels.update.least_squares import SETTLED, Solver
from fastcpd.kernels.update.row_simplex import trade
from fastcpd.kernels.update.symmetric import packed_size, places, triangle
from fastcpd.kernels.update.terms import FREE, GROUP_LASSO, HELD, SMOOTH, TOP_K
from fastcpd.runtime.blas import serial_blas

_NO_FLOOR = np.empty((0, 0))


def _transposed(matrix: np.ndarray) -> np.ndarray:
    return np.array(matrix.T, np.float64, order="C")


class _Quadratic(NamedTuple):
    """A block problem, with the arrays that `kernels.columns` takes."""

    grams: np.ndarray
    targets: np.ndarray

    def slopes(self, members: Any, columns: np.ndarray) -> np.ndarray:
        return column_kernels.slopes(np.asarray(members), *self, columns)

    def value(self, columns: np.ndarray) -> float:
        return -float(np.einsum("ri,ri->", self.slopes(range(len(columns)), columns) + self.targets, columns))


@serial_blas
def _nearest_orthonormal(rows: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(rows.T, full_matrices=False)
    return right.T @ left.T


def _turn_orthonormal(_: Any, members: list[int], block: _Quadratic, columns: np.ndarray, __: int) -> None:
    """Under one Gram matrix the quadratic part is constant, which leaves a Procrustes problem.

    Rows' own matrices are replaced by a multiple of their mean. The number of rows is always a large enough one.
    """
    rows, old, slopes = block.grams.shape[1], columns[members], block.slopes(members, columns)
    pull = np.einsum("rs,si->ri", block.grams.sum(axis=1)[places(len(columns))[members][:, members]] / rows, old)
    stiffness = 1
    while True:
        columns[members] = _nearest_orthonormal(slopes + stiffness * pull)
        if stiffness >= rows or ((columns[members] - old) * (slopes + block.slopes(members, columns))).sum() >= 0:
            return
        stiffness = min(3 * stiffness, rows)


def _trade_in_rows(_: Any, members: list[int], block: _Quadratic, columns: np.ndarray, __: int) -> None:
    trade(np.array(members), block.grams, block.slopes(members, columns), columns)


def _custom_prox(custom: Custom, column: np.ndarray, step: float) -> np.ndarray:
    result = np.asarray(custom.prox(column, step))
    if result.shape != column.shape or result.dtype.kind not in "fiub":
        found = f"shape {result.shape} and dtype {result.dtype}"
        raise ValueError(f"Custom's prox must return real numbers of shape {column.shape}, but gave {found}")
    if not np.isfinite(result).all():
        raise ValueError("Custom's prox returned a value that is not finite")
    return result


def _apply_custom(custom: Custom, members: list[int], block: _Quadratic, columns: np.ndarray, cycles: int) -> None:
    """The prox takes one step for all rows, so where their weights differ it gets the shortest."""
    weights = block.grams[places(len(columns)).diagonal()].max(axis=1).tolist()
    gains: list[float] = []
    while len(gains) < min(cycles, 3) and not (gains and gains[-1] <= SETTLED * gains[0]):
        gains.append(0.0)
        for r in members:
            weight = weights[r] or max(weights) or 1.0  # a dead component, too, must meet the constraint
            new = _custom_prox(custom, columns[r] + block.slopes([r], columns)[0] / weight, 0.5 / weight)
            change, columns[r] = new - columns[r], new
            gains[-1] += weights[r] * float(np.einsum("i,i->", change, change))


def coupled_solver(constraints: Assignment, mode: int, terms: np.ndarray, shared: bool, cycles: int) -> Solver:
    """A solver for a `shared` Gram matrix, or for packed ones. `terms` must hold the columns of groups."""
    rank, has_columns = len(terms), (terms["form"] != HELD).any()
    steps = {Orthonormal: _turn_orthonormal, Custom: _apply_custom}
    groups = [group for group in constraints.groups[mode] if not isinstance(group[0], Fixed)]

    def solve(
        gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray, floor: np.ndarray = _NO_FLOOR
    ) -> tuple[np.ndarray, float]:
        grams = gram[triangle(rank)][:, None] if shared else np.ascontiguousarray(gram[:, : packed_size(rank)].T, float)
        block, columns = _Quadratic(grams, _transposed(mttkrp[:, :rank])), _transposed(old)
        for constraint, members in groups:
            steps.get(type(constraint), _trade_in_rows)(constraint, members, block, columns, cycles)
        if has_columns:
            column_kernels.descend(terms, cycles, *block, _transposed(floor), columns)
        return np.array(columns.T, old.dtype, order="C"), block.value(columns)

    return solve


def projection(constraints: Assignment, mode: int) -> Callable[[np.ndarray], np.ndarray] | None:
    """The map to a nearby factor that meets the mode's constraints, or None if they are bounds at most.

    Fixed columns are left as they are, and so are those of `Custom`: only its prox knows what is feasible.
    """
    groups = [group for group in constraints.groups[mode] if not isinstance(group[0], Fixed | Custom)]
    if not groups and not any(form >= TOP_K or ball for *_, form, _, ball in constraints.terms[mode].tolist()):
        return None
    terms = constraints.held(mode)
    terms["l1"] = terms["ridge"] = 0
    terms["form"][np.isin(terms["form"], (SMOOTH, GROUP_LASSO))] = FREE
    identity = np.eye(len(terms))[triangle(len(terms))][:, None]
    has_shapes = (terms["form"] != HELD).any() and (terms["form"].max() >= TOP_K or terms["in_ball"].any())

    def project(factor: np.ndarray) -> np.ndarray:
        columns = _transposed(factor)
        if has_shapes:
            column_kernels.descend(terms, 1, identity, columns.copy(), _NO_FLOOR, columns)
        for constraint, members in groups:
            if is_row_simplex(constraint):
                shares = np.maximum(columns[members], 0)
                shares += ~shares.any(axis=0)
                columns[members] = shares / shares.sum(axis=0)
            else:
                columns[members] = _nearest_orthonormal(columns[members])
        return np.array(columns.T, factor.dtype, order="C")

    return project
