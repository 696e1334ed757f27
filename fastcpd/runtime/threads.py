"""When Numba's thread pool is worth using, and when it is safe to."""

import contextlib
import contextvars
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba

# Cycles of work that repay the waking of one more thread.
GRAIN = 60_000

_workqueue = threading.Lock()
_serial = contextvars.ContextVar("serial", default=False)


def _layer() -> str | None:
    try:
        return numba.threading_layer()
    except ValueError:  # no pool has started yet
        return None


def _note_fork() -> None:
    """GNU OpenMP kills a forked child that enters its parent's pool."""
    global _inherited_pool, _workqueue
    _inherited_pool = _layer() == "omp"
    _workqueue = threading.Lock()


_inherited_pool = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) != "spawn":
    _note_fork()  # first imported inside a forked worker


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


def run_in_pool(shell: Callable[..., None], parts: int, args: tuple[Any, ...]) -> bool:
    """Call a parallel function, unless that is unsafe now. Returns whether it did."""
    if _inherited_pool or numba.config.BOUNDSCHECK:  # errors under prange are lost
        return False
    if _layer() in ("omp", "tbb"):
        shell(parts, *args)
        return True
    if _workqueue.locked():  # it aborts the process if two threads enter
        return False
    with _workqueue:
        shell(parts, *args)
    return True
