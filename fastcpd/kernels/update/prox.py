"""Weighted proximal maps: minimise Σ dᵢ aᵢ² - 2 zᵢ aᵢ + g(a) over one column a, for positive d.

Where cells are missing, each row has a weight of its own. `term` is the column's `TERM`, which describes g.
All arrays are rows of `work`: D and Z are d and z, FLOOR the lower bounds, and OLD and NEW the column.
"""

import math
from typing import Any

import numpy as np

from fastcpd.kernels.update.terms import FALLING, GROUP_LASSO, RISING, SIMPLEX, SMOOTH, TOP_K, UNIMODAL
from fastcpd.runtime.jit import helper

D, Z, FLOOR, OLD, NEW, _SPARE = range(6)
WORK_ROWS = _SPARE + 8
_START, _WEIGHT, _SUM, _GAIN = range(4)  # what `_pool` keeps of each prefix
_ROUNDING = 1e-14  # iterations end at this relative error, a few dozen roundings
_NEWTON_STEPS, _SECANT_STEPS = 100, 60  # safeguards, far above what convergence takes
_SWITCHES = 4  # for each entry: a safeguard too, since rounding could make one leave and rejoin a bound for ever


@helper
def _entrywise(term: Any, shift: float, work: np.ndarray) -> None:
    """Soft thresholding, then clipping. Here and below, `shift` is added to d."""
    for i in range(work.shape[1]):
        thresholded = work[Z, i] - min(max(work[Z, i], -term.l1 / 2), term.l1 / 2)
        work[NEW, i] = min(max(thresholded / (work[D, i] + shift), work[FLOOR, i]), term.upper)


@helper
def _pool(term: Any, shift: float, work: np.ndarray, at: int, origin: int, direction: int) -> None:
    """Pool adjacent violators from one end. Each prefix's last block and best gain go to the rows from `at`."""
    for i in range(work.shape[1]):
        cell, start = origin + direction * i, i
        weight, total = work[D, cell] + shift, work[Z, cell] - term.l1 / 2
        while start and work[at + _SUM, start - 1] * weight > total * work[at + _WEIGHT, start - 1]:
            weight, total = weight + work[at + _WEIGHT, start - 1], total + work[at + _SUM, start - 1]
            start = int(work[at + _START, start - 1])
        level = max(total / weight, term.lower)
        work[at + _START, i], work[at + _WEIGHT, i], work[at + _SUM, i] = start, weight, total
        work[at + _GAIN, i] = level * (2 * total - level * weight) + (work[at + _GAIN, start - 1] if start else 0)


@helper
def _spread(term: Any, count: int, work: np.ndarray, at: int, origin: int, direction: int) -> None:
    """Write the best rising run over a prefix that `_pool` has seen."""
    ceiling = term.upper
    while count:
        start, level = int(work[at + _START, count - 1]), work[at + _SUM, count - 1] / work[at + _WEIGHT, count - 1]
        ceiling = max(min(level, ceiling), term.lower)  # so that rounding cannot break the order
        for i in range(start, count):
            work[NEW, origin + direction * i] = ceiling
        count = start


@helper
def _rise_and_fall(term: Any, shift: float, work: np.ndarray) -> None:
    """A monotone column is a unimodal one that turns at an end."""
    rows, left, right = work.shape[1], _SPARE, _SPARE + 4
    if term.form != FALLING:
        _pool(term, shift, work, left, 0, 1)
    if term.form != RISING:
        _pool(term, shift, work, right, rows - 1, -1)
    turn = 0 if term.form == FALLING else rows
    if term.form == UNIMODAL:
        best = work[left + _GAIN, rows - 1]
        for i in range(1, rows):
            gain = work[left + _GAIN, i - 1] + work[right + _GAIN, rows - i - 1]
            if gain > best:
                turn, best = i, gain
    _spread(term, turn, work, left, 0, 1)
    _spread(term, rows - turn, work, right, rows - 1, -1)


@helper
def _kth_largest(work: np.ndarray, at: int, k: int) -> float:
    """Hoare's selection, which reorders that row."""
    low, high = 0, work.shape[1] - 1
    while low < high:
        pivot, i, j = work[at, (low + high) // 2], low, high
        while i <= j:
            while work[at, i] > pivot:
                i += 1
            while work[at, j] < pivot:
                j -= 1
            if i <= j:
                work[at, i], work[at, j] = work[at, j], work[at, i]
                i, j = i + 1, j - 1
        if k - 1 > j:
            low = i
        if k - 1 < i:
            high = j
    return work[at, k - 1]


@helper
def _top_k(term: Any, shift: float, work: np.ndarray) -> None:
    rows, gains, vacancies = work.shape[1], _SPARE, int(term.amount)
    _entrywise(term, shift, work)
    for i in range(rows):
        work[gains, i] = work[gains + 1, i] = work[NEW, i] ** 2 * (work[D, i] + shift)
    least = _kth_largest(work, gains + 1, vacancies)
    for i in range(rows):
        vacancies -= work[gains, i] > least
    for i in range(rows):
        vacancies -= work[gains, i] == least
        if not (work[gains, i] > least or (work[gains, i] == least and vacancies >= 0)):
            work[NEW, i] = 0


@helper
def _simplex(work: np.ndarray) -> None:
    """Michelot's method: raise the threshold until it drops no more entries."""
    rows, top = work.shape[1], -math.inf
    for i in range(rows):
        top = max(top, work[Z, i])
    threshold, kept, mass = -math.inf, rows + 1, 0.0
    while True:
        count, excess, give = 0, -1.0, 0.0
        for i in range(rows):
            if work[Z, i] - top > threshold:  # measured from the top, so that large targets do not cancel
                count, excess, give = count + 1, excess + (work[Z, i] - top) / work[D, i], give + 1 / work[D, i]
        if count >= kept:
            break
        threshold, kept = excess / give, count
    for i in range(rows):
        work[NEW, i] = max(work[Z, i] - top - threshold, 0.0) / work[D, i]
        mass += work[NEW, i]
    for i in range(rows):
        work[NEW, i] /= mass


@helper
def _group_lasso(term: Any, work: np.ndarray) -> None:
    """With t the norm of the result, aᵢ = t zᵢ / (t dᵢ + s/2). Newton's method finds t from below."""
    norm = 0.0
    for _ in range(_NEWTON_STEPS):
        squares = derivative = 0.0
        for i in range(work.shape[1]):
            spread = norm * work[D, i] + term.amount / 2
            direction = max(work[Z, i] - term.l1 / 2, term.lower) / spread
            work[NEW, i] = norm * direction
            squares, derivative = squares + direction**2, derivative + direction**2 * work[D, i] / spread
        if not squares > 1 + _ROUNDING:
            break
        norm += (math.sqrt(squares) - 1) * (squares / derivative)


@helper
def _solve_chain(term: Any, work: np.ndarray) -> None:
    """The tridiagonal system of the entries that are not at a bound, eliminated so that nothing cancels."""
    rows, side, weights, sums, strength = work.shape[1], _SPARE, _SPARE + 1, _SPARE + 2, term.amount
    weight = total = 0.0
    for i in range(rows):
        if work[side, i]:
            work[NEW, i] = term.lower if work[side, i] < 0 else term.upper
            weight, total = strength, strength * work[NEW, i]
        else:
            weight, total = weight + work[D, i], total + work[Z, i] - term.l1 / 2
            link = strength if i < rows - 1 else 0.0
            work[weights, i], work[sums, i] = link / (weight + link), total / (weight + link)
            weight, total = weight * work[weights, i], total * work[weights, i]
    following = 0.0
    for i in range(rows - 1, -1, -1):
        if not work[side, i]:
            work[NEW, i] = work[sums, i] + work[weights, i] * following
        following = work[NEW, i]


@helper
def _switch_sides(term: Any, work: np.ndarray, side: int) -> bool:
    """Hold the entries that cross the lower (-1) or upper (1) bound, and free those that pull away from it."""
    rows, changed, bound = work.shape[1], False, term.lower if side < 0 else term.upper
    for i in range(rows):
        value = work[NEW, i]
        if work[_SPARE, i] == side:
            bend = (work[NEW, max(i - 1, 0)] - value) + (work[NEW, min(i + 1, rows - 1)] - value)
            target = work[Z, i] - term.l1 / 2
            if side * (target - work[D, i] * value + term.amount * bend) < -_ROUNDING * abs(target):
                work[_SPARE, i], changed = 0, True
        elif side * (value - bound) > 0:
            work[_SPARE, i], changed = side, True
    return changed


@helper
def _smooth(term: Any, work: np.ndarray) -> None:
    """Policy iteration from the old column's active set. With one bound settled before the other, it is finite."""
    rows = work.shape[1]
    for i in range(rows):
        work[_SPARE, i] = -1 if work[OLD, i] <= term.lower else 1 if work[OLD, i] >= term.upper else 0
    for _ in range(_SWITCHES * rows + _NEWTON_STEPS):
        _solve_chain(term, work)
        if not (_switch_sides(term, work, -1) or _switch_sides(term, work, 1)):
            break
    for i in range(rows):
        work[NEW, i] = min(max(work[NEW, i], term.lower), term.upper)


@helper
def _norm(work: np.ndarray, at: int) -> float:
    squares = 0.0
    for i in range(work.shape[1]):
        squares += work[at, i] ** 2
    return math.sqrt(squares)


@helper
def _shaped(term: Any, shift: float, work: np.ndarray) -> float:
    """The prox with `shift` added to d, for the forms that may be in a ball. Returns the result's norm."""
    if term.form == TOP_K:
        _top_k(term, shift, work)
    elif RISING <= term.form <= UNIMODAL:
        _rise_and_fall(term, shift, work)
    else:
        _entrywise(term, shift, work)
    return _norm(work, NEW)


@helper
def _find_multiplier(term: Any, work: np.ndarray) -> None:
    """Shift d until the norm is 1. Its reciprocal is nearly linear in the shift, so secants find that quickly."""
    low, high = 0.0, 2 * _norm(work, Z)
    before, shift, error_before = low, high, 1 / _norm(work, NEW) - 1
    for _ in range(_SECANT_STEPS):
        error = 1 / _shaped(term, shift, work) - 1
        if abs(error) < _ROUNDING or error == error_before:
            break
        low, high = (shift, high) if error < 0 else (low, shift)
        before, shift, error_before = shift, shift - error * (shift - before) / (error - error_before), error
        if not low < shift < high:
            shift = (low + high) / 2


@helper
def _pull_into_ball(term: Any, even: bool, work: np.ndarray) -> None:
    """The minimiser of norm 1. With equal weights it is the unconstrained one, scaled."""
    if not even:
        _find_multiplier(term, work)
    norm, rise = _norm(work, NEW), 0.0
    for i in range(work.shape[1]):
        work[NEW, i] /= norm
        rise += (work[NEW, i] - work[OLD, i]) * (work[D, i] * (work[NEW, i] + work[OLD, i]) - 2 * work[Z, i])
    if rise > 0 and term.form >= TOP_K and not even:  # a set that is not convex may have no multiplier
        for i in range(work.shape[1]):
            work[NEW, i] = work[OLD, i]


@helper
def prox(term: Any, even: bool, work: np.ndarray) -> None:
    """Fill the row NEW. `even` says that all rows have one weight, and no floor but the term's."""
    if term.form == SMOOTH:
        _smooth(term, work)
    elif term.form == GROUP_LASSO:
        _group_lasso(term, work)
    elif term.form == SIMPLEX:
        _simplex(work)
    elif _shaped(term, 0.0, work) > 1 and term.in_ball:
        _pull_into_ball(term, even, work)
