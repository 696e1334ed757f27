"""A cluster of two one-thread workers on loopback, and fits on it.

Dask is imported where it is used, since asv starts a process for each figure that it only looks up.
"""

import contextlib
import time

import numpy as np

import fastcpd as fc

from .data import shape_of
from .timing import TINY


@contextlib.contextmanager
def two_workers(memory_limit=None):
    """In a tiny run they are threads, which start at once."""
    from distributed import Client, LocalCluster

    nowhere = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    size = {"n_workers": 2, "threads_per_worker": 1, "processes": not TINY, "memory_limit": memory_limit}
    with LocalCluster(host="127.0.0.1", protocol="tcp://", **size, **nowhere) as cluster, Client(cluster) as client:
        yield client


def random_array(shape, grid):
    """Lazy, from texts such as "630x630x630" and "2x2x2", the number of chunks along each mode."""
    import dask.array as da

    lengths = shape_of(shape)
    chunks = [
        -(-length // min(int(count), 2 if TINY else length))
        for length, count in zip(lengths, grid.split("x"), strict=True)
    ]
    return da.random.default_rng(0).random(lengths, chunks=tuple(chunks))


def persisted(array):
    from distributed import wait

    array = array.persist()
    wait(array)
    return array


def start_for(tensor, rank):
    rng = np.random.default_rng(0)
    return fc.CPModel(np.ones(rank), [rng.random((length, rank)) for length in tensor.shape])


def per_sweep_of(tensor, rank, sweeps, meter=time.perf_counter, window=None):
    """How far `meter` moves in a sweep, and the fit: over all sweeps after the first, or the least in a `window`."""
    readings, sweeps = [], 2 if TINY else sweeps
    fit = fc.cp(
        tensor, rank, init=start_for(tensor, rank), tol=0, max_iter=sweeps, progress=False,
        callback=lambda _: readings.append(meter()),
    )  # fmt: skip
    window = min(window or sweeps, sweeps - 1)
    return np.subtract(readings[window:], readings[:-window]).min(axis=0) / window, fit


def distance(fit, other):
    """The largest difference between two fits' weights or factors, as a share of the largest entry."""
    ours, theirs = ([each.model.weights, *each.model.factors] for each in (fit, other))
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True))
