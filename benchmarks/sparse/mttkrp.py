"""The sparse MTTKRP: beside a kernel that is written for one case alone, and at each rank.

That kernel is for three modes, rank 16 and two threads. Its rows are renumbered beforehand, and its factors and
output are aligned and never copied.
"""

import numpy as np
from numba import intp, njit, prange, uintp

import fastcpd as fc
from fastcpd.runtime.memory import aligned_empty
from fastcpd.runtime.simd import prefetch, store, vector_makers
from fastcpd.runtime.target import VECTOR_BYTES

from ..harness import sparse_data
from ..harness.suite import Suite, figure
from ..harness.timing import least_times, timed

RANKS = 5, 8, 9, 12, 17, 20, 33, 50, 100
TRIES = 9  # a call takes tens of milliseconds, and ratios near 1 need many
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


def _specialised_calls(coords, values, shape):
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


def _all_modes(tensor, factors):
    """A trial of `fc.mttkrp`. Each result is freed before the next is made."""
    return timed(lambda: [len(fc.mttkrp(tensor, factors, mode)) for mode in range(tensor.ndim)])


class SparseMttkrp(Suite):
    """All three modes at rank 16, as a multiple of the specialised kernel's time."""

    cases = "sotu_trigrams r16", "12092x9184x28818:5M r16", "200000x150000x1000:3M r16", "6000x240000x1200:20M r16"
    track_ratio = figure("ratio")

    def measure(self, label):
        case = sparse_data.load(label)
        calls = _specialised_calls(case.coords, case.values, case.shape)
        trials = _all_modes(case.tensor(), case.factors()), timed(lambda: [call() for call in calls])
        ours, specialised = least_times(*trials, tries=TRIES)
        return {"ms": 1e3 * ours, "ratio": ours / specialised}


class SparseRanks(Suite):
    """The time for each component, as a multiple of that at rank 16."""

    cases = tuple(f"{name} r16" for name in (*sparse_data.REAL, "200000x150000x1000:3M", "183x24x1140x1717:3M"))
    track_worst_from_rank_8 = figure(lambda row: max(row[f"r{rank}"] for rank in RANKS if rank >= 8))

    def measure(self, label):
        case = sparse_data.load(label)
        tensor = case.tensor()
        usual, *times = least_times(*(_all_modes(tensor, case.factors(rank)) for rank in (16, *RANKS)), tries=TRIES)
        return {f"r{rank}": seconds / rank / (usual / 16) for rank, seconds in zip(RANKS, times, strict=True)}
