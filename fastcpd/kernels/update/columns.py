"""Minimise Σᵢ aᵢ Hᵢ aᵢᵀ - 2 mᵢ aᵢᵀ + g(A) one column of A at a time, for constraints g that couple its rows.

Everything is transposed, and in float64: `columns` is Aᵀ, and `targets` the MTTKRP. `grams` has a row for each
packed entry of H, and a column for each row of the factor, or one for all. `work` is the scratch space of `prox`.
"""

import numpy as np

from fastcpd.kernels.update.least_squares import SETTLED
from fastcpd.kernels.update.prox import FLOOR, NEW, OLD, WORK_ROWS, D, Z, prox
from fastcpd.kernels.update.symmetric import place
from fastcpd.kernels.update.terms import HELD
from fastcpd.runtime.jit import Kernel, helper

# The least d, as a share of the largest and outright. It keeps a row that has no data where it is.
_DAMPING, _LEAST_WEIGHT = 1e-13, 1e-140


@helper
def _column_problem(grams: np.ndarray, targets: np.ndarray, columns: np.ndarray, r: int, work: np.ndarray) -> float:
    """Fill the rows D, Z and OLD of `work` for column r. Returns the largest d."""
    rows, shared, largest = columns.shape[1], grams.shape[1] == 1, 0.0
    for i in range(rows):
        work[D, i], work[Z, i], work[OLD, i] = grams[place(r, r), 0 if shared else i], targets[r, i], columns[r, i]
        largest = max(largest, work[D, i])
    for s in range(len(columns)):
        at = place(r, s)
        if s != r and shared:
            weight = grams[at, 0]
            for i in range(rows if weight else 0):
                work[Z, i] -= weight * columns[s, i]
        elif s != r:
            for i in range(rows):
                work[Z, i] -= grams[at, i] * columns[s, i]
    return largest


@Kernel
def _descend(
    _: int, __: int, terms: np.ndarray, cycles: int, grams: np.ndarray, targets: np.ndarray, floor: np.ndarray,
    columns: np.ndarray, work: np.ndarray,
) -> None:  # fmt: skip
    """Up to `cycles` cycles of exact column updates under the `terms`. A `floor` with rows replaces lower bounds."""
    rows, enough = columns.shape[1], 0.0
    for cycle in range(cycles):
        gain = 0.0
        for r in range(len(terms)):
            term = terms[r]
            if term.form == HELD:
                continue
            least = max(_DAMPING * _column_problem(grams, targets, columns, r, work), _LEAST_WEIGHT)
            for i in range(rows):
                extra = max(least - work[D, i] - term.ridge, 0.0)
                work[D, i] += term.ridge + extra
                work[Z, i] += extra * work[OLD, i]
                work[FLOOR, i] = floor[r, i] if len(floor) else term.lower
            prox(term, grams.shape[1] == 1 and not len(floor), work)
            for i in range(rows):
                columns[r, i] = work[NEW, i]
                gain += work[D, i] * (work[NEW, i] - work[OLD, i]) ** 2
        if cycle == 0:
            enough = SETTLED * gain
        if gain <= enough:
            break


@Kernel
def _negative_gradients(
    _: int, __: int, members: np.ndarray, grams: np.ndarray, targets: np.ndarray, columns: np.ndarray,
    work: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """out[k] = minus half the gradient in column `members[k]`."""
    for number in range(len(members)):
        _column_problem(grams, targets, columns, members[number], work)
        for i in range(columns.shape[1]):
            out[number, i] = work[Z, i] - work[D, i] * work[OLD, i]


def slopes(members: np.ndarray, grams: np.ndarray, targets: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Minus half the gradient of the loss, in each of the columns `members`."""
    out = np.empty((len(members), columns.shape[1]))
    _negative_gradients(1, members, grams, targets, columns, np.empty((OLD + 1, columns.shape[1])), out)
    return out


def descend(
    terms: np.ndarray, cycles: int, grams: np.ndarray, targets: np.ndarray, floor: np.ndarray, columns: np.ndarray
) -> None:
    """Improve `columns` in place, by `_descend`."""
    _descend(1, terms, cycles, grams, targets, floor, columns, np.empty((WORK_ROWS, columns.shape[1])))
