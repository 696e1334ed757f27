"""The decorators that compile kernels, the functions that they call, and those that users call."""

import contextlib
import functools
import inspect
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from numba import config, intp, prange, types
from numba.extending import overload

from fastcpd.runtime import threads
from fastcpd.runtime.target import OPTIONS

try:
    from fastcpd.runtime import internals as compiler
except Exception as error:  # a warning could be turned into an error, so this is logged
    logging.getLogger("fastcpd").warning("fastcpd cannot cache its kernels with this version of Numba: %r", error)
    from fastcpd.runtime import plain as compiler  # type: ignore[no-redef]


helper = compiler.helper
inlined = functools.partial(helper, inline=True)
compact = functools.partial(helper, compact=True)
KERNELS: list[Kernel] = []
_worker: Any = None  # each copy of `_parallel_wrapper` gets its own


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C until the block ends. Inside LLVM's callbacks it would be lost, and leave Numba broken."""
    handler, received = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


def _dispatcher(function: Callable[..., Any], worker: Any = None, **options: Any) -> Any:
    """Compile `function` on its first call with each signature, after the `worker` if it is a parallel wrapper."""

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, but fastcpd's kernels exist only as compiled code; unset it")

    def compile_whole(signature: Any) -> Any:
        with _interrupts_deferred():
            if worker:
                worker.compile((intp, signature[0], *signature[1]))
            return type(dispatcher).compile(dispatcher, signature)

    if config.DISABLE_JIT:
        return functools.wraps(function)(refuse)
    dispatcher = compiler.dispatcher(function, nogil=True, **options)
    dispatcher.compile = compile_whole
    return dispatcher


def _parallel_wrapper(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _worker(intp(part), parts, *args)


class Kernel:
    """A serial `worker(part, parts, *args)`, which may not allocate, under an `@njit(parallel=True)` wrapper.

    `kernel(parts, *args)` runs the worker for each `part` from 0 to `parts - 1`. Parts write to places of
    their own, so the result is the same whether they run side by side or one after another.
    """

    def __init__(self, worker: Callable[..., None]) -> None:
        self.worker = _dispatcher(worker, allocates=False)
        wrapper = FunctionType(_parallel_wrapper.__code__, {**globals(), "_worker": compiler.by_symbol(self.worker)})
        wrapper.__qualname__ = f"{worker.__module__}.{worker.__name__}.parallel".replace(".", "_")
        self.parallel = _dispatcher(wrapper, self.worker, allocates=True, parallel=True)
        KERNELS.append(self)

    def __call__(self, parts: int, *args: Any) -> None:
        if parts == 1:
            self.worker(0, 1, *args)
        elif not threads.run_in_pool(self.parallel, parts, args):
            for part in range(parts):
                self.worker(part, parts, *args)

    def bind(self, parts: int, *args: Any) -> Callable[..., None]:
        """The kernel with its first arguments fixed. On small work, Python's share is most of the cost."""
        return functools.partial(self.worker, 0, 1, *args) if parts == 1 else functools.partial(self, parts, *args)


def compile_parallel_wrappers() -> None:
    """Compile the parallel wrapper of every kernel, for the types that its worker has met."""
    for kernel in KERNELS:
        for _, parts, *args in list(kernel.worker.signatures):
            kernel.parallel.compile((parts, types.Tuple(args)))


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function that may allocate, and that users' compiled code may call."""
    dispatcher = _dispatcher(function, allocates=True)
    # Both are pickled by name, since pickling them by value would take in every function that they call.
    dispatcher.__reduce_ex__, function.__qualname__ = lambda _: function.__name__, f"{function.__name__}.py_func"
    return dispatcher


def jitable[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Let entry points call a Python function too. They skip any `lru_cache` on it."""
    register = overload(function, jit_options=OPTIONS | {"no_cfunc_wrapper": True}, strict=False)
    register(lambda *_: inspect.unwrap(function))
    return function


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of the items, out of `count`, that fall to `part`."""
    return count * part // parts, count * (part + 1) // parts


@jitable
def even_step(length: int, most: int, multiple: int = 1) -> int:
    """The step that cuts `length` into equal pieces of about `most`, rounded up to a multiple."""
    step = -(-length // -(-length // max(most, 1)))
    return min(length, step + -step % multiple)
