"""Fits of Dask arrays, on a cluster of two one-thread workers on loopback.

A case is a shape, a rank, and the number of chunks along each mode. Dask is imported where it is used, since asv
starts a process for each figure that it only looks up.
"""

import contextlib
import functools
import math
import tempfile
import time

import numpy as np
import psutil

from ..harness.data import shape_of
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, least_times, once, timed
from .sweeps import per_sweep_of, start_for

_SWEEPS = 10
_WINDOW = 2  # sweeps, after which the dimension tree repeats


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


def distance(fit, other):
    """The largest difference between two fits' weights or factors, as a share of the largest entry."""
    ours, theirs = ([each.model.weights, *each.model.factors] for each in (fit, other))
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True))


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


class ScaleCluster(Suite):
    """A sweep on two one-thread workers, beside the fit in memory on all cores and ALS on `dask.array.einsum`."""

    cases = ("630x630x630 r32 2x1x1", "630x630x630 r32 2x2x2", "630x630x630 r32 4x4x4", "315x315x315 r32 2x2x2")
    track_share_of_memory_speed = figure("share of in-memory speed")
    track_speedup_over_einsum = figure("speedup on einsum")
    track_bytes_sent_over_factor_rows = figure("sent / (chunks' rows)")
    track_difference_over_1e9 = figure("difference / 1e-9")

    def measure(self, label):
        shape, rank, grid = label.split()
        lazy, rank = random_array(shape, grid), 2 if TINY else int(rank[1:])
        in_memory, expected = per_sweep_of(lazy.compute(), rank, _SWEEPS, window=_WINDOW)
        with two_workers():
            tensor = persisted(lazy)
            (seconds, sent), fit = per_sweep_of(
                tensor, rank, _SWEEPS, lambda: np.array([time.perf_counter(), _loopback_bytes()]), _WINDOW
            )
            sweep = functools.partial(_einsum_sweep, tensor, start_for(tensor, rank).factors, "optimal")
            [einsum] = least_times(timed(sweep), tries=(_SWEEPS - 1) // _WINDOW)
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


class ScaleOverhead(Suite):
    """What Dask adds to a sweep for each graph and each task, from chunks too small to take any time."""

    cases = ("threads", "cluster")
    track_graph_over_task = figure("tasks that cost as much as a graph")

    def measure(self, label):
        with two_workers() if label == "cluster" else contextlib.nullcontext():
            few, many = (random_array("60x60x60", grid).persist() for grid in ("2x1x1", "6x6x6"))
            least, most = (per_sweep_of(tensor, 2 if TINY else 32, 8)[0] / 3 for tensor in (few, many))
        per_task = (most - least) / (many.npartitions - few.npartitions)
        return {
            "ms a graph": 1e3 * least,
            "ms a task": 1e3 * per_task,
            "tasks that cost as much as a graph": least / per_task,
        }


def _peak_bytes(dask_worker):
    return max(dask_worker.monitor.quantities["memory"], default=0)


class ScaleZarr(Suite):
    """A Zarr store of four times the memory limit of two workers together, read anew for each mode."""

    cases = ("800x800x800 r32 5x5x5",)
    track_share_of_workers_restarted = figure(lambda row: row["workers restarted"] / 2)
    track_peak_share_of_limit = figure(lambda row: row["peak MB"] / row["limit MB"])

    def measure(self, label):
        import dask.array as da

        shape, rank, grid = label.split()
        lazy, rank = random_array(shape, grid), 2 if TINY else int(rank[1:])
        limit = 10**10 if TINY else lazy.nbytes // 8
        with tempfile.TemporaryDirectory() as folder:
            lazy.to_zarr(folder)
            with two_workers(limit) as client:
                tensor, workers = da.from_zarr(folder), set(client.nthreads())
                seconds, _ = per_sweep_of(tensor, rank, 3)
                restarted, peak = len(workers - set(client.nthreads())), max(client.run(_peak_bytes).values())
                reading = once(tensor.sum().compute)
        return {
            "GB": tensor.nbytes / 1e9,
            "limit MB": limit / 1e6,
            "peak MB": peak / 1e6,
            "workers restarted": restarted,
            "sweep s": seconds,
            "sweep / sum()": seconds / reading,
        }
