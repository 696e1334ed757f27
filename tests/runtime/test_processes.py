"""Forks, threads, caches and signals: each needs a process of its own."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support import finish, python_output, start_python

import fastcpd as fc

pytestmark = pytest.mark.process
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

FITS = """
import numpy as np

def fit(seed):
    import fastcpd as fc
    tensor = np.random.default_rng(seed).random((90, 80, 70))
    return fc.cp(tensor, 4, constraints=fc.NonNegative(), tol=0, max_iter=10).objective
"""
PRODUCT = """
import sys, numpy as np, fastcpd as fc
from fastcpd.runtime.clock import on_first_compile
a = np.arange(1500, dtype=sys.argv[1])
with on_first_compile(lambda: print("compiled")):
    assert np.array_equal(fc.outer([a, a]), np.outer(a, a))
"""


@pytest.fixture(params=["omp", "workqueue", "tbb"])
def layer(request):
    pool = "workqueue" if request.param == "workqueue" else f"{request.param}pool"
    pytest.importorskip(f"numba.np.ufunc.{pool}", exc_type=ImportError)
    return {"NUMBA_THREADING_LAYER": request.param, "NUMBA_NUM_THREADS": 3}


@posix
def test_a_forked_pool_after_a_fit(layer):
    script = """
import multiprocessing
expected = [fit(seed) for seed in range(3)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(fit, range(3)).get(200) == expected)
"""
    assert python_output("-c", FITS + script, **layer) == "True\n"


@posix
def test_a_first_import_inside_a_forked_pool(layer):
    script = """
import multiprocessing, numba
numba.get_num_threads()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fit, [0]).get(200) == fit(0))
"""
    assert python_output("-c", FITS + script, **layer) == "True\n"


def test_fits_from_a_thread_pool(layer):
    script = """
import concurrent.futures, fastcpd
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(list(pool.map(fit, range(12))) == [fit(seed) for seed in range(12)])
"""
    assert python_output("-c", FITS + script, **layer) == "True\n"


def test_several_cold_processes_at_once(tmp_path):
    def all_at_once():
        processes = [start_python("-c", PRODUCT, dtype, NUMBA_CACHE_DIR=tmp_path) for dtype in ("f4", "f8") * 2]
        return [(done.returncode, done.stdout) for done in map(finish, processes)]

    cold = all_at_once()
    assert {code for code, _ in cold} == {0}
    assert (0, "compiled\n") in cold
    assert all_at_once() == [(0, "")] * 4


@pytest.fixture
def copy(tmp_path):
    """A folder from which a copy of the package is imported."""
    shutil.copytree(Path(fc.__file__).parent, tmp_path / "fastcpd", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@posix
def test_no_writable_cache_folder(copy):
    for folder in ("kernels", "runtime"):
        (copy / "fastcpd" / folder / "__pycache__").touch()  # a file stops even root
    nowhere = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], "/dev/null/nowhere")
    for _ in range(2):
        assert python_output("-c", PRODUCT, "f8", cwd=copy, **nowhere) == "compiled\n"


def test_editing_a_helper_invalidates_its_callers(copy):
    def run():
        return python_output("-c", PRODUCT, "f8", cwd=copy, NUMBA_CACHE_DIR=copy / "cache")

    assert (run(), run()) == ("compiled\n", "")
    with (copy / "fastcpd" / "runtime" / "simd.py").open("a") as source:
        source.write("# edited\n")
    assert run() == "compiled\n"


def test_warmup_leaves_nothing_to_compile():
    script = """
import numpy as np, fastcpd as fc
from fastcpd.runtime.clock import on_first_compile
with on_first_compile(lambda: print("compiled")):
    for dtype in "f4", "f8":
        for shape in (5, 6), (70, 200, 90), (20, 21, 22, 23), (64, 16384):
            tensor = np.random.default_rng(0).random(shape, dtype)
            fc.mode_dot(tensor, tensor.ravel()[: shape[-1]], -1)
            for rank, constraints in (2, None), (33, None), (33, fc.NonNegative()):
                model = fc.cp(tensor, rank, constraints=constraints, tol=0, max_iter=2).model
            fc.mttkrp(tensor.T, model.factors[::-1], 1), fc.mode_dot(tensor, model.factors[1].T, 1)
            fc.unfold(fc.to_tensor(model), 1), fc.khatri_rao(model.factors[:2]), fc.kron([model.factors[0]] * 2)
"""
    python_output("-c", "import fastcpd; fastcpd.warmup()")
    assert python_output("-c", script) == ""


def test_importing_has_no_side_effects():
    script = """
import multiprocessing, os, sys, threading, numba, numpy
from numba.core import event
environment, before = dict(os.environ), set(sys.modules)
with event.install_recorder("numba:compile") as compiles:
    import fastcpd
assert not compiles.buffer and threading.active_count() == 1 and os.environ == environment
assert not numba.np.ufunc.parallel._is_initialized
added = {name.split(".")[0] for name in set(sys.modules) - before}
print(sorted(added - sys.stdlib_module_names - {"numba", "numpy", "llvmlite"}))
"""
    assert python_output("-c", script) == "['fastcpd']\n"


@posix
def test_ctrl_c_stops_a_fit():
    script = """
import signal, numpy as np, fastcpd as fc
signal.signal(signal.SIGINT, signal.default_int_handler)
def announce(state):
    if state.n_iter == 2:
        print("running", flush=True)
fc.cp(np.random.default_rng(0).random((90, 80, 70)), 4, tol=0, max_iter=10**9, callback=announce)
"""
    process = start_python("-c", script)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert finish(process).stderr.endswith("KeyboardInterrupt\n")


def test_bounds_checks_cover_vector_accesses(tmp_path):
    script = """
import numpy as np
from fastcpd.kernels.dense.runs import Run
from fastcpd.kernels.dense.mttkrp import fused
from fastcpd.kernels.dense.source import Source
short = Source.of(np.ones(9 * 8 - 1), np.dtype(float))
fused(short, Run((9, 8), 1, 2, 2, np.dtype(float)), 0).contract(short, [np.ones((9, 2)), np.ones((8, 2))])
"""
    assert "IndexError" in finish(start_python("-c", script, NUMBA_BOUNDSCHECK=1)).stderr
