"""Kernels: serial workers under parallel shells."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from numba import intp, njit, prange, types
from numba.extending import overload

from fastcpd.runtime import threads
from fastcpd.runtime.cache import enable_cache
from fastcpd.runtime.linking import OPTIONS, LeanCompiler, by_name, helper, publish

_Result = TypeVar("_Result")

_kernels: list["Kernel"] = []
inlined = functools.partial(helper, inline=True)
compact = functools.partial(helper, compact=True)
_worker: Any = None  # each copy of `_shell` gets its own


def _shell(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _worker(intp(part), parts, *args)


class Kernel:
    """A serial `worker(part, parts, *args)` under an `@njit(parallel=True)` shell.

    Call it as `kernel(parts, *args)`. Parts write to places of their own, so the result is
    the same whether they run side by side or one after another.
    """

    def __init__(self, worker: Callable[..., None]) -> None:
        self.worker = njit(**OPTIONS, nogil=True, _nrt=False, pipeline_class=LeanCompiler)(worker)
        enable_cache(self.worker)
        # A closure over the worker would never hit the cache; a global does.
        shell = FunctionType(_shell.__code__, {**globals(), "_worker": by_name(self.worker)})
        shell.__qualname__ = f"{worker.__module__}.{worker.__name__}.parallel".replace(".", "_")
        self.parallel = njit(**OPTIONS, nogil=True, parallel=True)(shell)
        enable_cache(self.parallel)
        self._compile_shell, self.parallel.compile = self.parallel.compile, self._compile_both
        _kernels.append(self)

    def _compile_both(self, signature: tuple[Any, Any]) -> Any:
        parts, args = signature
        publish(self.worker, (types.intp, parts, *args))
        return self._compile_shell(signature)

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
            kernel.parallel.compile((parts, types.Tuple(args)))


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function that may allocate, and that users' compiled code may call."""
    dispatcher = njit(**OPTIONS, nogil=True)(function)
    enable_cache(dispatcher)
    return dispatcher


def jitable(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Let entry points call a plain function. If it has a memo, they go without."""
    overload(function, jit_options=OPTIONS, strict=False)(lambda *_: inspect.unwrap(function))
    return function


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range of `count` items that falls to `part`."""
    return count * part // parts, count * (part + 1) // parts
