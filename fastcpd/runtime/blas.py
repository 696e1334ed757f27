"""Hold BLAS to one thread, since its idle threads spin on the cores that kernels need."""

import functools
import os
import sys
import threading
from contextlib import ContextDecorator
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.lru_cache(maxsize=1)
def _libraries(_imported_modules: int) -> ThreadpoolController:
    """The search takes a millisecond, so it is repeated only after an import, which may load another BLAS."""
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas(ContextDecorator):
    """The limit is process-wide, so the first to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[int] = []  # a thread's identity, each time it has entered
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit = _libraries(len(sys.modules)).limit(limits=1)
            self._holders.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            if not self._holders:
                self._limit.restore_original_limits()

    def _forget_other_threads(self) -> None:
        """They do not exist in a forked child, so they would never leave."""
        self._lock, held = threading.Lock(), bool(self._holders)
        self._holders = [thread for thread in self._holders if thread == threading.get_ident()]
        if held and not self._holders:
            self._limit.restore_original_limits()


serial_blas = _SerialBlas()  # use as `with serial_blas:` or `@serial_blas`
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas._forget_other_threads)
