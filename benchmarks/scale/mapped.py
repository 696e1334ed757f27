"""A sweep on a mapped file in the page cache, beside the same array in memory; and the fit's private memory.

Each fit has a fresh process, whose private memory includes Python, NumPy and Numba.
"""

import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import fastcpd as fc

from ..harness.data import shape_of
from ..harness.suite import Suite, figure
from ..harness.timing import TINY
from .sweeps import per_sweep_of


def _write(path, shape, dtype, options):
    file = np.lib.format.open_memmap(path, "w+", dtype, shape, "F" in options)
    rng, slices = np.random.default_rng(0), file.T if "F" in options else file
    pool = 100 * rng.random(2 * slices[0].size)
    pool[rng.random(len(pool)) < 0.1 * ("NaN" in options)] = np.nan
    pool = pool.astype(dtype)
    for each in slices:
        each.ravel()[:] = pool[rng.integers(each.size) :][: each.size]
    file.flush()


def _fit(path, rank, sweeps, mapped):
    """Seconds a sweep, and the peak of private memory from the checks and the default start on."""
    tensor, done, peak = np.load(path, mmap_mode="r" if mapped else None), threading.Event(), [0]

    def watch():
        while not done.wait(0.01):
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    seconds = per_sweep_of(tensor, rank, sweeps)[0]
    if mapped:
        threading.Thread(target=watch, daemon=True).start()
        fc.cp(tensor, rank, tol=0, max_iter=2, progress=False)
        done.set()
    return seconds, peak[0]


def _apart(*arguments):
    if TINY:
        return _fit(*arguments)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_fit, *arguments).result()


class ScaleMapped(Suite):
    cases = (
        "794x794x794 r32 f8", "1000x1000x1000 r32 f4 F", "1260x1260x1260 r16 u2",
        "794x794x794 r32 >f8", "630x630x630 r8 f8 NaN",
    )  # fmt: skip
    track_share_of_memory_speed = figure("share of in-memory speed")
    track_private_share_of_file = figure(lambda row: row["private MB"] / row["GB"] / 1e3)

    def measure(self, label):
        shape, rank, dtype, *options = label.split()
        rank, sweeps = 2 if TINY else int(rank[1:]), 3 if "NaN" in options or ">" in dtype else 7
        with tempfile.TemporaryDirectory() as folder:
            _write(path := Path(folder) / "tensor.npy", shape_of(shape), dtype, options)
            in_memory, _ = _apart(path, rank, sweeps, False)
            seconds, private = _apart(path, rank, sweeps, True)
            size = path.stat().st_size
        return {
            "GB": size / 1e9,
            "in memory ms": 1e3 * in_memory,
            "mapped ms": 1e3 * seconds,
            "share of in-memory speed": in_memory / seconds,
            "private MB": private / 1e6,
        }
