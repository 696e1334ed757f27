"""Fair measurements, and the limits of the machine."""

import functools
import os
import time
import tracemalloc

import numpy as np

TINY = bool(os.environ.get("FASTCPD_BENCH_TINY"))  # only check that every benchmark runs


def asv_params(cases, kind=lambda label: "nonneg" in label):
    """All the cases or, in a tiny run, where they differ only in kind, one of each kind."""
    return [list({kind(label): label for label in cases}.values()) if TINY else cases]


def settle():
    """Let the last library's threads stop spinning."""
    time.sleep(0 if TINY else 0.3)


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best(call, brief=False):
    """The fastest of at least three warm calls, and of as many as fit in 0.3 s.

    A `brief` timing takes 0.05 s, makes no pause first, and calls only twice what takes longer than that.
    """
    if not brief:
        settle()
    first = once(call)
    times, total = [once(call)], 0.05 if brief else 0.3
    spent, least = times[0], 1 if brief and first > total else 3
    while not TINY and (len(times) < least or spent < total):
        times.append(once(call))
        spent += times[-1]
    return min(first, *times)


def per_sweep(fit):
    """The difference between a long `fit(sweeps)` and a short one, which leaves out set-up."""
    fit(1)
    one = once(lambda: fit(1))
    if one > 1:  # long enough for one reading, and too long to repeat
        return (once(lambda: fit(3)) - one) / 2
    extra = 1 if TINY else min(100, max(6, int(0.2 / one)))
    return (best(lambda: fit(2 + extra)) - best(lambda: fit(2))) / extra


def beyond_factors(fit):
    """The peak bytes of `fit(sweeps)` beyond six copies of its factors. Kernels allocate nothing, so NumPy sees all."""
    fit(2)
    tracemalloc.start()
    factors = fit(12).model.factors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(0, peak - 6 * sum(factor.nbytes for factor in factors))


def fastest(calls):
    """The time and name of the fastest of several named calls."""
    return min((best(call), name) for name, call in calls.items())


@functools.cache
def _ones():
    return np.ones(1000 if TINY else 50_000_000)


def _bytes_per_second():
    """Measured afresh each time, since on a shared machine it moves by half within minutes."""
    data = _ones()
    half = len(data) // 2
    reads = lambda: data[:half] @ data[half:], lambda: data.reshape(-1, 1000) @ data[:1000]
    return data.nbytes / min(map(best, reads))


@functools.cache
def _flops_per_second(dtype):
    matrix = np.ones((20, 20) if TINY else (2000, 2000), dtype)
    return 2 * len(matrix) ** 3 / best(lambda: matrix @ matrix)


def roofline(tensor, rank):
    """The least time for one pass: BLAS's read bandwidth or its GEMM rate, whichever binds."""
    return max(tensor.nbytes / _bytes_per_second(), 2 * tensor.size * rank / _flops_per_second(tensor.dtype))
