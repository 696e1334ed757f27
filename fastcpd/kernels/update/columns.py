"""Minimise Σᵢ aᵢ Hᵢ aᵢᵀ - 2 mᵢ aᵢᵀ + g(A) where g couples the rows of A, or puts each on the unit simplex.

Everything is transposed, and in float64: `columns` is Aᵀ, and `targets` the MTTKRP. `grams` has a row for each
packed entry of H, and a column for each row of the factor, or one for all. `work` is the scratch space of `prox`.
"""

import numpy as np
from numba import uintp

from fastcpd.kernels.update.least_squares import SETTLED
from fastcpd.kernels.update.prox import FLOOR, NEW, OLD, WORK_ROWS, D, Z, prox
from fastcpd.kernels.update.symmetric import place
from fastcpd.kernels.update.terms import HELD
from fastcpd.runtime.jit import Kernel, helper, inlined, share
from fastcpd.runtime.memory import scratch_of, workspace_shape
from fastcpd.runtime.simd import if_above, lanes_of, load, store
from fastcpd.runtime.target import padded
from fastcpd.runtime.threads import parts_for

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


def negative_gradients(members: np.ndarray, grams: np.ndarray, targets: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Minus half the gradient of the loss, in each of the columns `members`."""
    out = np.empty((len(members), columns.shape[1]))
    _negative_gradients(1, members, grams, targets, columns, np.empty((OLD + 1, columns.shape[1])), out)
    return out


def descend(
    terms: np.ndarray, cycles: int, grams: np.ndarray, targets: np.ndarray, floor: np.ndarray, columns: np.ndarray
) -> None:
    """Improve `columns` in place, by `_descend`."""
    _descend(1, terms, cycles, grams, targets, floor, columns, np.empty((WORK_ROWS, columns.shape[1])))


_STEPS = 3  # the most for each entry; the next sweep goes on from there
_STEP_CYCLES = 10  # roughly, to start a step, and again for each entry that it scans
_TIE = 1e-6  # a step levels two gradients, and rounding must not then choose between them
_ENTRY, _DESCENT, _DIAGONAL, _TRANSFER, _GAIN, _GRAM = range(6)  # the rows of the scratch space


@inlined
def _largest(work: np.ndarray, at: int, count: int, margin: float) -> int:
    """The first entry that no later one exceeds by the margin."""
    found, limit = 0, work[uintp(at)] + margin
    for r in range(1, count):
        value = work[uintp(at + r)]
        found, limit = (r, value + margin) if value > limit else (found, limit)
    return found


@inlined
def _best_transfers(work: np.ndarray, count: int, width: int, taker: int) -> None:
    """What each entry would best give to the taker, and what that would gain."""
    descent, own = work[uintp(_DESCENT * width + taker)], work[uintp(_DIAGONAL * width + taker)]
    for c in range(0, count, lanes_of(work)):
        drop, held = descent - load(work, _DESCENT * width + c), load(work, c)
        curvature = own + load(work, _DIAGONAL * width + c) - 2.0 * load(work, (_GRAM + taker) * width + c)
        step = if_above(drop, curvature * held, held, drop / curvature)
        step = if_above(drop, 0.0, step, 0.0)
        store(work, _TRANSFER * width + c, step)
        store(work, _GAIN * width + c, step * (2.0 * drop - step * curvature))


@Kernel
def _pairwise_steps(
    part: int, parts: int, members: np.ndarray, width: int, grams: np.ndarray, descents: np.ndarray,
    columns: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """Sequential minimal optimisation: each step moves weight between the two entries of a row that gain most.

    `width` is the number of `members`, padded to whole vectors. `improve_simplex_rows` explains the rest.
    """
    work, count = scratch_of(space, part), len(members)
    first, stop = share(columns.shape[1], part, parts)
    for i in range(first, stop):
        for r in range(count):
            work[r], work[_DESCENT * width + r] = columns[members[r], i], descents[r, i]
            for s in range(count if i == first or grams.shape[1] > 1 else 0):
                work[(_GRAM + r) * width + s] = grams[place(members[r], members[s]), min(i, grams.shape[1] - 1)]
            work[_DIAGONAL * width + r] = work[(_GRAM + r) * width + r]
        enough = tie = 0.0
        for _ in range(_STEPS * count):
            taker = _largest(work, _DESCENT * width, count, tie)
            _best_transfers(work, count, width, taker)
            giver = _largest(work, _GAIN * width, count, 0.0)
            amount, gain = work[_TRANSFER * width + giver], work[_GAIN * width + giver]
            if not gain > enough:
                break
            difference = work[_DESCENT * width + taker] - work[_DESCENT * width + giver]
            enough, tie = max(enough, SETTLED * gain), _TIE * difference
            work[taker], work[giver] = work[taker] + amount, work[giver] - amount
            for c in range(0, count, lanes_of(work)):
                turn = load(work, (_GRAM + taker) * width + c) - load(work, (_GRAM + giver) * width + c)
                store(work, _DESCENT * width + c, load(work, _DESCENT * width + c) - amount * turn)
        mass = 0.0
        for r in range(count):
            mass += work[r]
        for r in range(count):
            columns[members[r], i] = work[r] / mass


def improve_simplex_rows(members: np.ndarray, grams: np.ndarray, descents: np.ndarray, columns: np.ndarray) -> None:
    """Improve the `members` of `columns` in place, each row on its simplex. `descents` is `negative_gradients`."""
    count, width = len(members), padded(len(members), columns.dtype)
    parts = parts_for(columns.shape[1] * count * (count + _STEP_CYCLES) * _STEP_CYCLES)
    space = np.zeros(workspace_shape(parts, (_GRAM + count) * width))  # the padding is computed with
    _pairwise_steps(parts, members, width, grams, descents, columns, space)
