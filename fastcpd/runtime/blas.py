"""Hold BLAS to one thread, since its idle threads spin on the cores that kernels need."""

import functools
import os
import sys
import threading
from contextlib import ContextDecorator
from typing import Any


@functools.lru_cache(maxsize=1)
def _libraries(_imported_modules: int) -> Any:
    """The search takes a millisecond, so it is repeated only after an import, which may load another BLAS."""
    from threadpoolctl import ThreadpoolController  # noqa: PLC0415 - importing it sets an environment variable

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas(ContextDecorator):
    """The first thread to enter sets the limit, and lifts it when it has left as often as it entered.

    Other threads change nothing meanwhile. Limits that overlap would restore each other's values, and
    threadpoolctl ignores a thread that tries to lift another's.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owner, self._depth = 0, 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._limit = _libraries(len(sys.modules)).limit(limits=1).__enter__()
                self._owner = threading.get_ident()
            self._depth += self._owner == threading.get_ident()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._depth and self._owner == threading.get_ident():
                self._depth -= 1
                if not self._depth:
                    self._limit.__exit__(None, None, None)

    def _after_fork(self) -> None:
        """An owner that the child did not inherit would never leave."""
        self._lock = threading.Lock()
        if self._depth and self._owner != threading.get_ident():
            self._depth = 0
            self._limit.restore_original_limits()


serial_blas = _SerialBlas()  # use as `with serial_blas:` or `@serial_blas`
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas._after_fork)
