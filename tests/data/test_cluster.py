"""Fits on a cluster of worker processes, and what goes wrong there."""

import contextlib
import gc
import os
import signal
import threading
import time

import dask.array as da
import numpy as np
import pytest
import sparse
import zarr
from distributed import Client, LocalCluster, wait
from support import assert_same_fit, planted

import fastcpd as fc

pytestmark = pytest.mark.process

X, CHUNKS = planted((30, 22, 14), 3, noise=0.1), ((9, 21), (22,), (3, 5, 6))
KNOWN = np.random.default_rng(0).random(X.shape) < 0.8
COUNTS = np.random.default_rng(0).poisson(np.abs(X)).astype(float)
SWEEPS = {"tol": 0, "max_iter": 10}


@pytest.fixture(scope="module")
def client():
    nowhere = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **nowhere) as cluster,
        Client(cluster) as client,
    ):
        yield client


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def task_states(client):
    return client.run_on_scheduler(lambda dask_scheduler: [task.state for task in dask_scheduler.tasks.values()])


@pytest.mark.parametrize(
    ("tensor", "kind", "options"),
    [
        (X, np.asarray, {"constraints": fc.NonNegative(), "init": "svd"}),
        (X, np.asarray, {"observed": KNOWN}),
        (COUNTS, sparse.COO, {"loss": "poisson"}),
    ],
    ids=["dense", "masked", "sparse counts"],
)
def test_iterates_equal_those_in_memory_and_nothing_is_left_behind(client, tensor, kind, options):
    chunked = da.from_array(tensor, CHUNKS).map_blocks(kind).persist()
    assert_same_fit(fc.cp(chunked, 3, **options, **SWEEPS), fc.cp(tensor, 3, **options, **SWEEPS))
    gc.collect()
    eventually(lambda: task_states(client).count("memory") == chunked.npartitions)


def test_a_lazy_view_of_persisted_chunks_is_fitted_and_filled(client):
    tensor, gappy = da.where(KNOWN, da.from_array(X, CHUNKS).persist(), np.nan), np.where(KNOWN, X, np.nan)
    found, expected = (fc.cp(x, 3, tol=0, max_iter=2) for x in (tensor, gappy))
    assert_same_fit(found, expected)
    for given in tensor, tensor.persist():
        np.testing.assert_allclose(fc.impute(found, given).compute(), fc.impute(expected, gappy), 1e-9, equal_nan=False)


def test_workers_keep_their_partial_products_and_start_no_threads(client):
    def plans():
        import numba  # noqa: PLC0415

        from fastcpd.storage.tree import DimensionTree  # noqa: PLC0415

        trees = [thing for thing in gc.get_objects() if isinstance(thing, DimensionTree)]
        return sum(bool(tree._folds) for tree in trees), numba.np.ufunc.parallel._is_initialized

    tensor, seen = da.random.default_rng(0).random((200, 100, 100), chunks=100).persist(), []
    fc.cp(tensor, 8, tol=0, max_iter=2, callback=lambda _: seen.append(client.run(plans)))
    kept, pools = zip(*seen[-1].values(), strict=True)
    assert sum(kept) >= 2
    assert not any(pools)


def test_a_killed_worker_costs_only_time(client):
    tensor = da.from_array(X, CHUNKS).persist()
    wait(tensor)
    holder = next(iter(client.who_has(tensor).values()))[0]
    victim = client.run(os.getpid)[holder]

    def kill_during_the_next_sweep(state):
        if state.n_iter == 4:
            threading.Timer(0.01, os.kill, (victim, signal.SIGKILL)).start()

    assert_same_fit(fc.cp(tensor, 3, callback=kill_during_the_next_sweep, **SWEEPS), fc.cp(X, 3, **SWEEPS))
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()


def test_an_unreadable_chunk_raises_its_own_error(client, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(10, 22, 14))
    tensor = da.from_zarr(tmp_path / "x.zarr")
    assert_same_fit(fc.cp(tensor, 3, **SWEEPS), fc.cp(X, 3, **SWEEPS))
    (tmp_path / "x.zarr/c/1/0/0").write_bytes(b"garbled")
    with pytest.raises(RuntimeError, match="Zstd decompression error"):
        fc.cp(tensor, 3)


def test_ctrl_c_leaves_no_work(client, tmp_path):
    fitter = os.getpid()

    def slow(block, block_id=None):
        (tmp_path / str(block_id)).touch()
        if len(list(tmp_path.iterdir())) >= 3:
            with contextlib.suppress(FileExistsError):  # only the first to get here
                (tmp_path / "interrupted").mkdir()
                os.kill(fitter, signal.SIGINT)
        time.sleep(0.1)
        return block

    tensor = da.ones((200, 5, 5), chunks=(2, 5, 5)).map_blocks(slow, meta=X)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            fc.cp(tensor, 2)
    finally:
        signal.signal(signal.SIGINT, handler)
    eventually(lambda: set(task_states(client)) <= {"memory", "released"})
    assert caught.traceback  # is still held, as in a notebook
    assert len(list(tmp_path.iterdir())) < 20
