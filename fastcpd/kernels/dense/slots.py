"""Add up the private copies of an output. With many threads, one of them alone would take as long as the product."""

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.threads import parts_for

_PIECE = 1024  # elements of the sum that stay in L1 while every slot is added
_CYCLES = 2  # for each element, which another core has written


@Kernel
def _add_slots(part: int, parts: int, slots: np.ndarray, out: np.ndarray) -> None:
    first, stop = share(len(out), part, parts)
    for start in range(first, stop, _PIECE):
        for at in range(0, len(slots), len(out)):
            for i in range(start, min(start + _PIECE, stop)):
                out[uintp(i)] = slots[uintp(at + i)] + out[uintp(i)] if at else slots[uintp(i)]


def add_slots(slots: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill the flat `out` with the sum of the `slots`, which lie end to end, always in the same order."""
    _add_slots(parts_for(_CYCLES * len(slots)), slots, out)
    return out
