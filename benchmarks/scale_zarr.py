"""A Zarr store of four times the memory limit of two workers together, read anew for each mode."""

import tempfile

from .clusters import per_sweep_of, random_array, two_workers
from .timing import TINY, once
from .tracking import Tracked, figure

CASES = ["800x800x800 r32 5x5x5"]


def _peak_bytes(dask_worker):
    return max(dask_worker.monitor.quantities["memory"], default=0)


def measure(label):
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


class Zarr(Tracked, cases=CASES, measure=measure):
    track_share_of_workers_restarted = figure(lambda row: row["workers restarted"] / 2)
    track_peak_share_of_limit = figure(lambda row: row["peak MB"] / row["limit MB"])
