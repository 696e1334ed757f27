"""The disk cache, and the fallback that does without it."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import finish, python_output, start_python

import fastcpd as fc

pytestmark = pytest.mark.process
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

TOUR = Path(__file__).with_name("tour.py")
ONE_SIGNATURE = {"_count", "_descend", "_negative_gradients", "_pairwise_steps"}  # every other kernel must be on a tour
PRODUCT = """
import sys, numpy as np, fastcpd as fc
from fastcpd.runtime.clock import on_first_compile
a = np.arange(1500, dtype=sys.argv[1])
with on_first_compile(lambda: print("compiled")):
    assert np.array_equal(fc.outer([a, a]), np.outer(a, a))
"""


def tour(*arguments, **environment):
    return json.loads(python_output(TOUR, *arguments, NUMBA_NUM_THREADS=2, PYTHONHASHSEED=0, **environment))


def test_kernels_cached_by_different_processes(tmp_path):
    """Each process makes the same calls with other types, so Numba's counters give those the same numbers."""
    tours = "sparse:3:f8", "sparse:4:f8", "sparse:3:f4", "dense:3:f8", "dense:3:f4", "newton:3:f8", "newton:3:f4"
    apart = [tour(each, NUMBA_CACHE_DIR=tmp_path) for each in tours]
    together = tour(*reversed(tours), NUMBA_CACHE_DIR=tmp_path)
    assert not together["compiled"]
    assert together["results"] == {name: result for run in apart for name, result in run["results"].items()}
    counts = [(name.split()[0], len(found)) for name, found in together["symbols"].items()]
    counts.remove(("_iterate", 0))  # it never runs in parallel
    assert {name for name, count in counts if count < 2} == ONE_SIGNATURE
    symbols = [symbol for kernel in together["symbols"].values() for own in kernel.values() for symbol in own]
    assert {symbol for symbol in symbols if symbols.count(symbol) > 1} <= {"NRT_incref", "NRT_decref"}


def test_symbols_do_not_depend_on_the_order_of_compiling(tmp_path):
    forwards = tour("outer:2:f4", "outer:2:f8", NUMBA_CACHE_DIR=tmp_path / "a")
    assert forwards == tour("outer:2:f8", "outer:2:f4", NUMBA_CACHE_DIR=tmp_path / "b")


def test_several_cold_processes_at_once(tmp_path):
    def all_at_once():
        processes = [start_python("-c", PRODUCT, dtype, NUMBA_CACHE_DIR=tmp_path) for dtype in ("f4", "f8") * 2]
        return [(done.returncode, done.stdout) for done in map(finish, processes)]

    cold = all_at_once()
    assert {code for code, _ in cold} == {0}
    assert (0, "compiled\n") in cold
    assert all_at_once() == [(0, "")] * 4


def flip_a_bit(content):
    return content[:2000] + bytes([content[2000] ^ 1]) + content[2001:]


@pytest.mark.parametrize(
    ("pattern", "damage"), [("*.nbi", lambda _: b""), ("*.nbc", lambda content: content[:500]), ("*.nbc", flip_a_bit)]
)
def test_a_damaged_file_is_replaced(tmp_path, pattern, damage):
    def run():
        return python_output("-c", PRODUCT, "f8", NUMBA_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=1)

    run()
    for path in tmp_path.rglob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    assert (run(), run()) == ("compiled\n", "")


@pytest.fixture
def copy():
    """A folder that any user may read, from which a copy of the package is imported."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copytree(Path(fc.__file__).parent, f"{folder}/fastcpd", ignore=shutil.ignore_patterns("__pycache__"))
        yield Path(folder)


@posix
@pytest.mark.parametrize(("cache", "home"), [("", "home"), ("", "/dev/null/nowhere"), ("cache", "home")])
def test_a_warm_cache_is_used_by_a_user_who_cannot_write_to_it(copy, cache, home):
    def run(script, dtype):
        places = {"NUMBA_CACHE_DIR": cache and copy / cache, "XDG_CACHE_HOME": copy / home, "HOME": copy / home}
        return python_output("-c", script, dtype, cwd=copy, NUMBA_NUM_THREADS=1, **places)

    assert run(PRODUCT, "f8") == "compiled\n"
    for folder in copy.rglob("*/"):
        folder.chmod(0o555)
    (copy / "home").mkdir()
    (copy / "home").chmod(0o777)
    # Root ignores permissions. Numba's lazy imports come first, since another user may be unable to read them.
    start_numba = "numba.njit(lambda: 0)(), numba.get_num_threads()"
    as_user = f"import os, numba, fastcpd; {start_numba}; os.getuid() or os.setuid(65534){PRODUCT}"
    assert run(as_user, "f8") == ""
    assert [run(as_user, "f4") for _ in range(2)] == ["compiled\n", "" if home == "home" else "compiled\n"]


def test_editing_a_helper_invalidates_its_callers(copy):
    def run():
        return python_output("-c", PRODUCT, "f8", cwd=copy, NUMBA_CACHE_DIR=copy / "cache")

    assert (run(), run()) == ("compiled\n", "")
    with (copy / "fastcpd" / "runtime" / "simd.py").open("a") as source:
        source.write("# edited\n")
    assert run() == "compiled\n"


def test_this_numba_needs_no_fallback():
    assert fc.runtime.jit.compiler.__name__ == "fastcpd.runtime.internals"


@pytest.mark.parametrize(
    "change",
    [
        "del numba.core.caching.IndexDataCacheFile",
        "del numba.core.codegen.CPUCodeLibrary._optimize_functions",
        "numba.core.compiler.CompilerBase.compile_extra = lambda self, func, more: None",
        "sys.modules['numba.core.typed_passes'] = None",
    ],
)
def test_a_changed_numba_does_not_break_the_import(change):
    script = f"import sys, numba; {change}; import fastcpd; print(fastcpd.runtime.jit.compiler.__name__)"
    done = finish(start_python("-W", "error", "-c", script))
    assert done.stdout == "fastcpd.runtime.plain\n"
    assert "cannot cache its kernels" in done.stderr


def test_the_fallback_gives_the_same_results():
    found, expected = tour("--plain", "fits:3:f8")["results"], tour("fits:3:f8")["results"]
    assert found["fits:3:f8"] == pytest.approx(expected["fits:3:f8"], rel=1e-9)
