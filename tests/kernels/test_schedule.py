"""Work splits evenly over 16 threads, whatever the shape."""

import math
import types

import numpy as np
import pytest

from benchmarks.harness.data import shape_of
from benchmarks.survey.drawn import draw
from fastcpd.kernels.dense import mode_product, mttkrp, reconstruct
from fastcpd.kernels.dense.costs import best_fused_run
from fastcpd.kernels.dense.schedule import schedule
from fastcpd.kernels.sparse.mttkrp import even_cuts

THREADS = 16
AWKWARD = [
    ((2, 2, 2_000_000), 3), ((2_000_000, 2, 2), 40), ((2, 2_000_000, 2), 8), ((17, 600_000), 20), ((600_000, 17), 300),
    ((1, 17, 1, 500_000), 5), ((15,) * 6, 100), ((800, 9000), 300),
]  # fmt: skip
DRAWN = [draw("split", "large", number, 0).split()[1:3] for number in range(200)]
PROBLEMS = AWKWARD + [(shape_of(shape), int(rank[1:])) for shape, rank in DRAWN]
FLOAT64 = np.dtype(np.float64)


def efficiency(shares):
    """The share of 16 threads' time that is used."""
    assert len(shares) <= THREADS
    return sum(shares) / (THREADS * max(shares))


def work_of(plan):
    tasks = plan.tasks
    columns = plan.chunks[tasks["stop_chunk"]] - plan.chunks[tasks["first_chunk"]]
    return (tasks["rows"] * tasks["segments"] * (tasks["depth_stop"] - tasks["depth_start"]) * columns).tolist()


def dense_mttkrp(shape, rank):
    for axis in range(len(shape)):
        run = best_fused_run(shape, rank, FLOAT64, axis)
        yield work_of(mttkrp.ttv_schedule(run.job, THREADS, 8, run, axis))


def mode_dot(shape, rank):
    for axis in range(len(shape)):
        job, _ = mode_product.job_and_cost(shape, axis, rank, FLOAT64)
        yield work_of(schedule(job, THREADS, 8))


def to_tensor(shape, rank):
    grids, chunks, *_ = reconstruct._plan(shape, rank, FLOAT64, 8, THREADS)[-1]
    grids = [types.SimpleNamespace(**dict(zip(grids.dtype.names, grid, strict=True))) for grid in grids.tolist()]
    assert [0, *(grid.stop for grid in grids)] == [*(grid.first for grid in grids), grids[0].blocks]
    locate, chunks = reconstruct.locate.py_func, chunks.tolist()
    yield [sum(math.prod(locate(grid, chunks, i)[1::2]) for i in range(grid.first, grid.stop)) for grid in grids]


@pytest.mark.parametrize("kernel", [dense_mttkrp, mode_dot, to_tensor])
def test_dense_work_splits_evenly(kernel):
    worst = min((efficiency(shares), problem) for problem in PROBLEMS for shares in kernel(*problem))
    assert worst[0] > 0.9, worst


@pytest.mark.parametrize("counts", [[10**6], [10**6, 1, 1], [1] * 10**5 + [10**6], [0, 0, 5 * 10**5, 0, 5 * 10**5]])
def test_sparse_work_splits_evenly(counts):
    rows, entries = np.diff(even_cuts(np.cumsum([0, *counts]), THREADS), axis=0).T
    assert efficiency(entries + 4 * rows) > 0.99
