"""When Numba's thread pool is worth using, and when it is safe to."""

import contextlib
import contextvars
import ctypes
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba

GRAIN = 60_000  # cycles of work that repay the waking of one more thread
_PF_FORKNOEXEC = 0x40  # a flag of Linux's processes

_workqueue = threading.Lock()
_serial = contextvars.ContextVar("serial", default=False)


def _layer() -> str | None:
    try:
        return numba.threading_layer()
    except ValueError:  # no pool has started yet
        return None


def _has_gnu_openmp() -> bool:
    """Whether the copy that Numba would use is loaded. Whether it has started threads cannot be told."""
    with contextlib.suppress(OSError):
        return hasattr(ctypes.CDLL(None), "GOMP_parallel") or bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return False


def _is_forked() -> bool:
    """Whether this process was forked and has not called `exec` since."""
    try:
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _PF_FORKNOEXEC)
    except OSError:
        return bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(allow_none=True) != "spawn"


def _note_fork() -> None:
    """A child that enters GNU OpenMP waits for ever for the threads that any library started in its parent."""
    global _inherited_openmp, _workqueue
    _inherited_openmp, _workqueue = _layer() == "omp" or _has_gnu_openmp(), threading.Lock()


_inherited_openmp = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
    if _is_forked():
        _note_fork()


def thread_count() -> int:
    """The threads that this thread may use. Asking starts the pool."""
    return 1 if _serial.get() else numba.get_num_threads()


@contextlib.contextmanager
def serial_kernels() -> Iterator[None]:
    """Keep this thread's kernels off the pool, as when it is one of many that already fill the cores."""
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)


def parts_for(cycles: float) -> int:
    """Into how many parts to cut work of about that many processor cycles."""
    if cycles < 2 * GRAIN:
        return 1
    return min(thread_count(), int(cycles // GRAIN))


def run_in_pool(wrapper: Callable[..., None], parts: int, args: tuple[Any, ...]) -> bool:
    """Call a parallel function, unless that is unsafe now. Returns whether it did."""
    layer = _layer()
    if (_inherited_openmp and layer in (None, "omp")) or numba.config.BOUNDSCHECK:  # errors under prange are lost
        return False
    if layer in ("omp", "tbb"):
        wrapper(parts, *args)
        return True
    if _workqueue.locked():  # it aborts the process if two threads enter
        return False
    with _workqueue:
        wrapper(parts, *args)
    return True
