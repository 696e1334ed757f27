"""Forks, threads, signals and settings: each needs a process of its own."""

import ctypes.util
import os
import platform
import signal

import pytest
from support import finish, python_output, start_python

pytestmark = pytest.mark.process
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

FITS = """
import numpy as np

def fit(seed):
    import fastcpd as fc
    tensor = np.random.default_rng(seed).random((90, 80, 70))
    return fc.cp(tensor, 4, constraints=fc.NonNegative(), tol=0, max_iter=10).objective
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


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
@pytest.mark.parametrize("before", ["import fastcpd", ""])
def test_a_fork_after_another_library_ran_openmp(before):
    script = f"""
import ctypes, os, signal
{before}
ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
else:
    signal.alarm(200)
print(fit(0), flush=True)
"""
    child, parent = python_output("-c", FITS + script, NUMBA_NUM_THREADS=2).split()
    assert child == parent


@posix
def test_a_child_that_inherits_no_openmp_keeps_its_threads():
    script = """
import os
from fastcpd.runtime import threads
if not os.fork():
    print(threads.run_in_pool(lambda parts: None, threads.thread_count(), ()))
else:
    os.wait()
"""
    assert python_output("-c", script) == "True\n"


def test_fits_from_a_thread_pool(layer):
    script = """
import concurrent.futures, fastcpd
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(list(pool.map(fit, range(12))) == [fit(seed) for seed in range(12)])
"""
    assert python_output("-c", FITS + script, **layer) == "True\n"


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
            fc.cp(fc.to_tensor(fc.cp(tensor, 3, tol=0, max_iter=2)), 3)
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
    assert python_output("-c", script) == "['array_api_compat', 'fastcpd']\n"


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


@posix
@pytest.mark.parametrize("place", ["_object_compiled_hook", "install_registry"])
def test_ctrl_c_while_compiling_leaves_a_working_process(tmp_path, place):
    """LLVM calls the first back from C, where an exception is lost. The second sets up Numba, only once."""
    script = f"""
import signal, sys, numpy as np, fastcpd as fc
def interrupt(frame, *_):
    if frame.f_code.co_name == "{place}":
        sys.setprofile(None), signal.raise_signal(signal.SIGINT)
a = np.arange(300.0)
signal.signal(signal.SIGINT, signal.default_int_handler), sys.setprofile(interrupt)
try:
    fc.outer([a, a])
except KeyboardInterrupt:
    print(np.array_equal(fc.outer([a, a]), np.outer(a, a)), signal.getsignal(2) is signal.default_int_handler)
"""
    done = finish(start_python("-c", script, NUMBA_CACHE_DIR=tmp_path))
    assert (done.stdout, done.stderr) == ("True True\n", "")


@pytest.mark.parametrize("call", ["fc.cp(np.ones((3, 4, 5)), 2)", "fc.kernels.gram_matrix(np.eye(2))", "fc.warmup()"])
def test_without_a_compiler_the_import_works_and_a_call_names_the_setting(call):
    done = finish(start_python("-c", f"import numpy as np, fastcpd as fc; print(1); {call}", NUMBA_DISABLE_JIT=1))
    assert done.stdout == "1\n"
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: NUMBA_DISABLE_JIT is set")


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="names x86 processors")
@pytest.mark.parametrize(
    ("name", "features", "width"),
    [("x86-64-v3", "", 32), ("x86-64-v4", "", 64), ("generic", "+avx2,+fma", 32), ("znver4", "-avx", 16)],
)
def test_the_vector_width_follows_what_a_name_or_feature_implies(name, features, width):
    script = "from fastcpd.runtime import target; print(target.VECTOR_BYTES)"
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "FASTCPD_VECTOR_BYTES": ""}
    assert int(python_output("-c", script, **settings)) == width


def test_memory_is_checked_without_sysconf_and_against_a_quota():
    script = """
import os, types, numpy as np, proclimits, pytest
vars(os).pop("sysconf", None)
import fastcpd as fc
with pytest.raises(ValueError, match="needs 8,000,000 GB"):
    fc.outer([np.ones(10**5)] * 3)
proclimits.get_memory_budget = lambda: types.SimpleNamespace(limit=5 * 10**8)
fc.checks.memory_limit.cache_clear()
with pytest.raises(ValueError, match="needs 0.8 GB, but this machine has 0.5 GB"):
    fc.outer([np.ones(10**4)] * 2)
"""
    python_output("-c", script)


def test_bounds_checks_cover_vector_accesses(tmp_path):
    script = """
import numpy as np
from fastcpd.kernels.dense.costs import Run
from fastcpd.kernels.dense.mttkrp import fused
from fastcpd.kernels.dense.source import Source
short = Source.of(np.ones(9 * 8 - 1), np.dtype(float))
fused(short, Run((9, 8), 1, 2, 2, np.dtype(float)), 0).contract(short, [np.ones((9, 2)), np.ones((8, 2))])
"""
    assert "IndexError" in finish(start_python("-c", script, NUMBA_BOUNDSCHECK=1)).stderr
