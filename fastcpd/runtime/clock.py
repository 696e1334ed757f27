"""Time spent working, told apart from time spent compiling."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from fastcpd.runtime.jit import compiler


class Stopwatch:
    """Runs from its creation, except while its thread waits for Numba to compile or load a kernel."""

    def __init__(self) -> None:
        self._started, self._thread = time.perf_counter(), threading.get_ident()
        self._depth, self._paused_at, self.compiling = 0, 0.0, 0.0

    def _nest(self, change: int) -> None:
        if threading.get_ident() == self._thread:
            now = time.perf_counter()
            self.compiling += now - self._paused_at if self._depth else 0
            self._depth, self._paused_at = self._depth + change, now

    @property
    def working(self) -> float:
        return time.perf_counter() - self._started - self.compiling


@contextlib.contextmanager
def stopwatch() -> Iterator[Stopwatch]:
    """Time the `with` block."""
    clock = Stopwatch()
    with compiler.listen("numba:compiler_lock", clock._nest):
        yield clock


def on_first_compile(announce: Callable[[], None]) -> contextlib.AbstractContextManager[object]:
    """Call `announce` if the `with` block needs a kernel that is not in the cache."""
    pending = [announce]
    return compiler.listen("numba:compile", lambda _: pending.pop()() if pending else None)
