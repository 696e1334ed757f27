"""Time spent working, told apart from time spent compiling."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event


class Stopwatch(event.TimingListener):
    """Runs from its creation, except while its thread waits for Numba to compile or load a kernel."""

    def __init__(self) -> None:
        super().__init__()
        self._started, self._thread = time.perf_counter(), threading.get_ident()
        self.compiling = 0.0

    def notify(self, happening: Any) -> None:
        if threading.get_ident() == self._thread:
            super().notify(happening)
            if self.done:
                self.compiling = self.duration

    @property
    def working(self) -> float:
        return time.perf_counter() - self._started - self.compiling


def stopwatch() -> contextlib.AbstractContextManager[Stopwatch]:
    """Time the `with` block."""
    return event.install_listener("numba:compiler_lock", Stopwatch())


@contextlib.contextmanager
def on_first_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` if the `with` block needs a kernel that is not in the cache."""
    pending = [announce]

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            if pending:
                pending.pop()()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
