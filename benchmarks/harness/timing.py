"""Timings in which both sides get the same number of tries, and the limits of the machine.

A trial is a function without arguments that does the work once and returns the seconds that count.
"""

import functools
import os
import time
import tracemalloc
from typing import NamedTuple

import numba
import numpy as np

TINY = bool(os.environ.get("FASTCPD_BENCH_TINY"))  # only check that every benchmark runs

PAUSE = 0.3  # seconds, by which the idle threads of BLAS and OpenMP have stopped spinning
BUDGET = 0.15  # seconds that the fastest peer's tries should fill
FEWEST_TRIES, MOST_TRIES = 2, 200
LONG_CALL = 1.0  # seconds, beside which a cold cache or a slow wake-up is small
OUTCLASSED = 4  # a peer this many times slower than another is so by more than noise
COLD_START = 0.02  # seconds that a first call may lose to imports and cold caches


class Timing(NamedTuple):
    seconds: float  # ours
    peer: str  # the fastest
    speedup: float

    def row(self):
        return {"ms": 1e3 * self.seconds, "peer": self.peer, "speedup": self.speedup}


def settle():
    """Let the last library's threads stop spinning."""
    time.sleep(0 if TINY else PAUSE)


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def timed(call):
    """The trial that times the whole of `call()`."""
    return functools.partial(once, call)


def on_threads(count, trial):
    """The same trial, with Numba limited to `count` threads."""

    def limited():
        before = numba.get_num_threads()
        numba.set_num_threads(count)
        try:
            return trial()
        finally:
            numba.set_num_threads(before)

    return limited


def _fill(trial, budget):
    """The results of as many tries as fit in `budget` seconds."""
    deadline, times = time.perf_counter() + budget, [trial()]
    while not TINY and len(times) < MOST_TRIES and (len(times) < FEWEST_TRIES or time.perf_counter() < deadline):
        times.append(trial())
    return times


def _least(trial, tries, hopeless=np.inf):
    """The least of `tries` results, or of the first few if they are all above `hopeless`."""
    least = np.inf
    for count in range(1, tries + 1):
        least = min(least, trial())
        if count == FEWEST_TRIES and least > hopeless:
            break
    return least


def _has_own_threads(peer):
    return peer.startswith("GenTen")  # the other peers share NumPy's BLAS


def fastest_peer(peers, *, budget=BUDGET, pause=settle):
    """The name and least time of the fastest of some named trials, and the number of tries that it had.

    Each peer's first call warms it up, and rules it out if it is outclassed. If the best first call is a long one,
    it is that peer's only try.
    """
    pause()
    first, durations = {}, {}
    for name, trial in peers.items():
        started = time.perf_counter()
        first[name] = trial()
        durations[name] = time.perf_counter() - started
    leader, *others = sorted(first, key=first.get)
    if TINY or durations[leader] >= LONG_CALL:
        return leader, first[leader], 1

    least, tries, last = {}, 0, list(peers)[-1]
    for name in [leader, *(name for name in others if first[name] <= OUTCLASSED * first[leader] + COLD_START)]:
        if _has_own_threads(name) != _has_own_threads(last):
            pause()
        if name == leader:
            times = _fill(peers[name], budget)
            least[name], tries = min(times), len(times)
        else:
            least[name] = _least(peers[name], tries, OUTCLASSED * min(least.values()))
        last = name
    name = min(least, key=least.get)
    return name, least[name], tries


def compare(ours, peers, *, budget=BUDGET, pause=settle):
    """Our trial against the fastest of the peers' named trials. Each side's time is the least of as many tries."""
    peer, theirs, tries = fastest_peer(peers, budget=budget, pause=pause)
    pause()
    ours()  # compiles, and warms up
    seconds = _least(ours, tries)
    return Timing(seconds, peer, theirs / seconds)


def compare_calls(ours, peers, **options):
    """`compare`, for functions that are timed whole."""
    return compare(timed(ours), {name: timed(call) for name, call in peers.items()}, **options)


def least_times(*trials, tries=3):
    """The least time of each trial, after a warm-up call, where none is a peer with threads that would spin."""
    settle()
    times = [[trial() for _ in range(2 if TINY else 1 + tries)] for trial in trials]
    return [min(each[1:]) for each in times]


def beyond_factors(fit):
    """The peak bytes of `fit(sweeps)` beyond six copies of its factors. Kernels allocate nothing, so NumPy sees all."""
    fit(2)
    tracemalloc.start()
    factors = fit(12).model.factors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(0, peak - 6 * sum(factor.nbytes for factor in factors))


@functools.cache
def _ones():
    return np.ones(1000 if TINY else 50_000_000)


def _bytes_per_second():
    """Measured afresh each time, since on a shared machine it moves by half within minutes."""
    data = _ones()
    half = len(data) // 2
    reads = lambda: data[:half] @ data[half:], lambda: data.reshape(-1, 1000) @ data[:1000]
    return data.nbytes / min(least_times(*map(timed, reads), tries=10))


@functools.cache
def _flops_per_second(dtype):
    matrix = np.ones((20, 20) if TINY else (2000, 2000), dtype)
    return 2 * len(matrix) ** 3 / least_times(timed(lambda: matrix @ matrix))[0]


def roofline(tensor, rank):
    """The least time for one pass: max(bytes / BLAS's read bandwidth, 2 · size · rank / its GEMM rate)."""
    return max(tensor.nbytes / _bytes_per_second(), 2 * tensor.size * rank / _flops_per_second(tensor.dtype))
