"""The decorators that set every compile option."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba import njit, prange, types

from fastcpd.runtime import threads
from fastcpd.runtime.cache import enable_cache

# Full fastmath would assume that there are no NaNs.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled code calls. It may not allocate."""
    return njit(**_OPTIONS, _nrt=False, no_cpython_wrapper=True)(function)


def _entry_point(function: Callable[..., Any]) -> Any:
    """Compile and cache a function that Python calls. It may not allocate."""
    dispatcher = njit(**_OPTIONS, _nrt=False)(function)
    enable_cache(dispatcher)
    return dispatcher


_kernels: list["Kernel"] = []
_worker: Any = None  # each copy of `_shell` gets its own


def _shell(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _worker(int(part), parts, *args)


class Kernel:
    """A serial `worker(part, parts, *args)` under an `@njit(parallel=True)` shell.

    Call it as `kernel(parts, *args)`. Parts write to places of their own, so the result is
    the same whether they run side by side or one after another.
    """

    def __init__(self, worker: Callable[..., None]) -> None:
        self.worker = _entry_point(worker)
        # A closure over the worker would never hit the cache; a global does.
        shell = FunctionType(_shell.__code__, {**globals(), "_worker": self.worker})
        shell.__qualname__ = f"{worker.__module__}.{worker.__name__}.parallel".replace(".", "_")
        self.parallel = njit(**_OPTIONS, parallel=True)(shell)
        enable_cache(self.parallel)
        _kernels.append(self)

    def __call__(self, parts: int, *args: Any) -> None:
        if parts == 1:
            self.worker(0, 1, *args)
        elif not threads.run_in_pool(self.parallel, parts, args):
            for part in range(parts):
                self.worker(part, parts, *args)

    def bind(self, parts: int, *args: Any) -> Callable[..., None]:
        """The kernel with its first arguments fixed. On small work, Python's share is most of the cost."""
        return functools.partial(self.worker, 0, 1, *args) if parts == 1 else functools.partial(self, parts, *args)


def compile_shells() -> None:
    """Compile the parallel shell of every kernel, for the types that its worker has met."""
    for kernel in _kernels:
        for _, parts, *args in list(kernel.worker.signatures):
            kernel.parallel.compile((parts, types.StarArgTuple.from_types(args)))


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range of `count` items that falls to `part`."""
    return count * part // parts, count * (part + 1) // parts
