"""The problem of `columns`, with each row of the factor on the unit simplex, by sequential minimal optimisation.

Each step moves weight between the two entries that gain most, so a row stays on its simplex.
"""

import numpy as np
from numba import uintp

from fastcpd.kernels.update.least_squares import SETTLED
from fastcpd.kernels.update.symmetric import place
from fastcpd.runtime.jit import Kernel, inlined, share
from fastcpd.runtime.memory import scratch_of, workspace_shape
from fastcpd.runtime.simd import if_above, lanes_of, load, store
from fastcpd.runtime.target import padded
from fastcpd.runtime.threads import parts_for

_STEPS = 3  # the most for each entry; the next sweep goes on from there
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
    """The kernel of `trade`. `width` is the number of `members`, padded to whole vectors."""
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
            gap = work[_DESCENT * width + taker] - work[_DESCENT * width + giver]
            enough, tie = max(enough, SETTLED * gain), _TIE * gap
            work[taker], work[giver] = work[taker] + amount, work[giver] - amount
            for c in range(0, count, lanes_of(work)):
                turn = load(work, (_GRAM + taker) * width + c) - load(work, (_GRAM + giver) * width + c)
                store(work, _DESCENT * width + c, load(work, _DESCENT * width + c) - amount * turn)
        mass = 0.0
        for r in range(count):
            mass += work[r]
        for r in range(count):
            columns[members[r], i] = work[r] / mass


def trade(members: np.ndarray, grams: np.ndarray, descents: np.ndarray, columns: np.ndarray) -> None:
    """Improve the `members` of `columns` in place. `descents` is minus half their gradient at the start."""
    count, width = len(members), padded(len(members), columns.dtype)
    parts = parts_for(columns.shape[1] * count * (count + 10) * 10)
    space = np.zeros(workspace_shape(parts, (_GRAM + count) * width))  # the padding is computed with
    _pairwise_steps(parts, members, width, grams, descents, columns, space)
