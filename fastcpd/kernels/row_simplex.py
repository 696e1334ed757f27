"""Block problems whose rows lie on a simplex, with the arrays of `columns`.

Each step moves weight between the two entries that gain most, so a row stays on its simplex.
"""

import numpy as np

from fastcpd.kernels.least_squares import SETTLED
from fastcpd.kernels.symmetric import place
from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import scratch_of, workspace
from fastcpd.runtime.threads import parts_for

_STEPS = 3  # for each entry


@Kernel
def _trade(
    part: int, parts: int, members: np.ndarray, grams: np.ndarray, slopes: np.ndarray, columns: np.ndarray,
    space: np.ndarray,
) -> None:  # fmt: skip
    work, count = scratch_of(space, part), len(members)  # the entries, their slopes, and their Gram matrix
    first, stop = share(columns.shape[1], part, parts)
    for i in range(first, stop):
        for r in range(count):
            work[r], work[count + r] = columns[members[r], i], slopes[r, i]
            for s in range(count if i == first or grams.shape[1] > 1 else 0):
                work[(2 + r) * count + s] = grams[place(members[r], members[s]), min(i, grams.shape[1] - 1)]
        enough = tie = 0.0  # a trade levels two slopes, and rounding must not choose between them
        for _ in range(_STEPS * count):
            taker, giver, amount, best = 0, 0, 0.0, enough
            for r in range(count):
                taker = r if work[count + r] > work[count + taker] + tie else taker
            for r in range(count):
                drop = work[count + taker] - work[count + r]
                if drop > 0 and work[r] > 0:
                    curvature = work[(2 + taker) * count + taker] + work[(2 + r) * count + r]
                    curvature = max(curvature - 2 * work[(2 + taker) * count + r], 0.0)
                    step = min(drop / curvature, work[r])
                    gain = step * (2 * drop - step * curvature)
                    if gain > best:
                        giver, amount, best = r, step, gain
            if not amount:
                break
            enough, tie = max(enough, SETTLED * best), 1e-6 * (work[count + taker] - work[count + giver])
            work[taker], work[giver] = work[taker] + amount, work[giver] - amount
            for r in range(count):
                work[count + r] -= amount * (work[(2 + taker) * count + r] - work[(2 + giver) * count + r])
        mass = 0.0
        for r in range(count):
            mass += work[r]
        for r in range(count):
            columns[members[r], i] = work[r] / mass


def trade(members: np.ndarray, grams: np.ndarray, slopes: np.ndarray, columns: np.ndarray) -> None:
    """Improve the `members` of `columns` in place. `slopes` is half their descent at the start."""
    count = len(members)
    parts = parts_for(columns.shape[1] * count * count * 40)
    _trade(parts, members, grams, slopes, columns, workspace(parts, (2 + count) * count, columns.dtype))
