"""The yardstick for the sparse MTTKRP: a kernel for three modes, rank 16 and two threads alone.

Its rows are renumbered beforehand, and its factors and output are aligned and never copied.
"""

import numpy as np
from numba import intp, njit, prange, uintp

from fastcpd.runtime.memory import aligned_empty
from fastcpd.runtime.simd import prefetch, store, vector_makers
from fastcpd.runtime.target import VECTOR_BYTES

RANK, AHEAD, THREADS = 16, 12, 2
load, splat = vector_makers(8 * RANK // VECTOR_BYTES)


@njit(parallel=True)
def _kernel(parts, starts, rows, j, k, values, b, c, out):
    for thread in prange(len(parts) - 1):
        for run in range(uintp(parts[thread]), uintp(parts[thread + 1])):
            total = splat(values, 0)
            for n in range(uintp(starts[run]), uintp(starts[run + uintp(1)])):
                next_b, next_c = intp(j[n + uintp(AHEAD)]) * RANK, intp(k[n + uintp(AHEAD)]) * RANK
                for line in range(0, RANK, 8):
                    prefetch(b, next_b + line)
                    prefetch(c, next_c + line)
                total = total + splat(values, values[n]) * load(b, intp(j[n]) * RANK) * load(c, intp(k[n]) * RANK)
            store(out, intp(rows[run]) * RANK, total)


def _aligned(rows):
    array = aligned_empty(rows * RANK, np.dtype(float))
    array[:] = 1
    return array


def mttkrp_calls(coords, values, shape):
    """A call without arguments for each mode."""
    coords = np.stack([np.argsort(np.argsort(-np.bincount(c), kind="stable"))[c] for c in coords.T], axis=1)
    calls = []
    for mode in range(3):
        short, long = sorted((other for other in range(3) if other != mode), key=shape.__getitem__)
        owner = coords[:, mode] // 8 % THREADS
        order = np.lexsort((coords[:, long], coords[:, short], coords[:, mode], owner))
        i = coords[order, mode]
        starts = np.r_[0, np.flatnonzero(np.diff(i)) + 1, len(i)]
        parts = np.searchsorted(owner[order][starts[:-1]], np.arange(THREADS + 1))
        j, k = (np.pad(coords[order, other], (0, AHEAD)).astype(np.uint32) for other in (short, long))
        index = parts, starts.astype(np.uint32), i[starts[:-1]].astype(np.uint32), j, k
        data = values[order], *(_aligned(shape[other]) for other in (short, long, mode))
        calls.append(lambda arguments=index + data: _kernel(*arguments))
    return calls
