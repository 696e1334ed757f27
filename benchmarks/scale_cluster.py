"""A sweep on two one-thread workers, beside the fit in memory on all cores and ALS on `dask.array.einsum`.

A case is a shape, a rank, and the number of chunks along each mode.
"""

import functools
import math
import time

import numpy as np
import psutil

from .clusters import distance, per_sweep_of, persisted, random_array, start_for, two_workers
from .timing import TINY, once
from .tracking import Tracked, figure

CASES = ["630x630x630 r32 2x1x1", "630x630x630 r32 2x2x2", "630x630x630 r32 4x4x4", "315x315x315 r32 2x2x2"]
_WINDOW = 2  # sweeps, after which the dimension tree repeats


def _einsum_sweep(tensor, factors, optimize):
    import dask.array as da

    modes = "ijkl"[: tensor.ndim]
    for mode, letter in enumerate(modes):
        others = [*factors[:mode], *factors[mode + 1 :]]
        formula = ",".join([modes, *(f"{other}r" for other in modes if other != letter)]) + f"->{letter}r"
        product = da.einsum(formula, tensor, *others, optimize=optimize).compute()
        factors[mode] = np.linalg.solve(math.prod(other.T @ other for other in others), product.T).T


def _loopback_bytes():
    return sum(nic.bytes_sent for name, nic in psutil.net_io_counters(pernic=True).items() if name.startswith("lo"))


def measure(label):
    shape, rank, grid = label.split()
    lazy, rank = random_array(shape, grid), 2 if TINY else int(rank[1:])
    in_memory, expected = per_sweep_of(lazy.compute(), rank, 10, window=_WINDOW)
    with two_workers():
        tensor = persisted(lazy)
        (seconds, sent), fit = per_sweep_of(
            tensor, rank, 10, lambda: np.array([time.perf_counter(), _loopback_bytes()]), _WINDOW
        )
        sweep = functools.partial(_einsum_sweep, tensor, start_for(tensor, rank).factors, "optimal")
        einsum = min(once(sweep) for _ in range(1 if TINY else 3))
    return {
        "GB": tensor.nbytes / 1e9,
        "in memory ms": 1e3 * in_memory,
        "cluster ms": 1e3 * seconds,
        "share of in-memory speed": in_memory / seconds,
        "speedup on einsum": einsum / seconds,
        "MB sent": sent / 1e6,
        "sent / (chunks' rows)": sent / (8 * rank * tensor.ndim * tensor.npartitions * sum(tensor.chunksize)),
        "difference / 1e-9": 1e9 * distance(fit, expected),
    }


class Cluster(Tracked, cases=CASES, measure=measure):
    track_share_of_memory_speed = figure("share of in-memory speed")
    track_speedup_over_einsum = figure("speedup on einsum")
    track_bytes_sent_over_factor_rows = figure("sent / (chunks' rows)")
    track_difference_over_1e9 = figure("difference / 1e-9")
