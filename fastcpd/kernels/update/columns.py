"""Block problems whose constraints couple the rows of a factor, solved one column at a time.

Everything is transposed, and in float64. `grams` has a row for each packed entry, and a column
for each row of the factor, or one for all.
"""

import numpy as np

from fastcpd.kernels.update.least_squares import SETTLED
from fastcpd.kernels.update.prox import FLOOR, NEW, OLD, WORK_ROWS, D, Z, prox
from fastcpd.kernels.update.symmetric import place
from fastcpd.kernels.update.terms import HELD
from fastcpd.runtime.jit import Kernel, helper


@helper
def _pose(grams: np.ndarray, targets: np.ndarray, columns: np.ndarray, r: int, work: np.ndarray) -> float:
    """The weights and targets of column r. Returns the largest weight."""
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
    rows, enough = columns.shape[1], 0.0
    for cycle in range(cycles):
        gain = 0.0
        for r in range(len(terms)):
            term = terms[r]
            if term.form == HELD:
                continue
            # A row that the data say nothing of is drawn, very lightly, to where it is.
            least = max(1e-13 * _pose(grams, targets, columns, r, work), 1e-140)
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
def _slopes(
    _: int, __: int, members: np.ndarray, grams: np.ndarray, targets: np.ndarray, columns: np.ndarray,
    work: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for number in range(len(members)):
        _pose(grams, targets, columns, members[number], work)
        for i in range(columns.shape[1]):
            out[number, i] = work[Z, i] - work[D, i] * work[OLD, i]


def slopes(members: np.ndarray, grams: np.ndarray, targets: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Half the descent of the loss along each of those columns."""
    out = np.empty((len(members), columns.shape[1]))
    _slopes(1, members, grams, targets, columns, np.empty((OLD + 1, columns.shape[1])), out)
    return out


def descend(
    terms: np.ndarray, cycles: int, grams: np.ndarray, targets: np.ndarray, floor: np.ndarray, columns: np.ndarray
) -> None:
    """Improve `columns` in place. A `floor` with any rows replaces the lower bounds."""
    _descend(1, terms, cycles, grams, targets, floor, columns, np.empty((WORK_ROWS, columns.shape[1])))
