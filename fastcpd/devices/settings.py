"""What the standard leaves to each library: the precision of products, the current device, and compiling."""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_CUPY_DEFAULT = 1  # the compute type that multiplies in the arrays' own precision


class _Override:
    """A setting of the whole process, changed while any thread needs that."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> None:
        self._read, self._write, self._value = read, write, value
        self._lock, self._users, self._before = threading.Lock(), 0, None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = self._read()
                self._write(self._value)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._write(self._before)


@functools.cache
def _without_tf32(backend: str) -> _Override:
    """For CuPy, or for a back end of PyTorch."""
    if backend == "cupy":
        linalg = importlib.import_module("cupy._core._routines_linalg")
        return _Override(
            lambda: linalg.get_compute_type("f"), lambda to: linalg.set_compute_type("f", to), _CUPY_DEFAULT
        )
    matmul = getattr(sys.modules["torch"].backends, backend).matmul

    def write(precision: str) -> None:
        matmul.fp32_precision = "none"  # to inherit it. Set outright, it would ignore later changes to its parent
        if matmul.fp32_precision != precision:
            matmul.fp32_precision = precision

    return _Override(lambda: matmul.fp32_precision, write, "ieee")


def _contexts(library: str, place: Any) -> list[Any]:
    if library == "torch":
        torch, kind = sys.modules["torch"], place.type
        return [
            _without_tf32("cuda" if kind == "cuda" else "mkldnn"),
            *([torch.cuda.device(place)] if kind == "cuda" else []),
            *([torch.autocast(kind, enabled=False)] if torch.is_autocast_enabled(kind) else []),
        ]
    if library == "jax":
        jax = sys.modules["jax"]
        return [jax.default_matmul_precision("highest"), jax.enable_x64(True)]
    return [place, _without_tf32("cupy")] if library == "cupy" else []


def _is_out_of_memory(error: Exception) -> bool:
    return type(error).__name__ == "OutOfMemoryError" or "RESOURCE_EXHAUSTED" in str(error)


@contextlib.contextmanager
def full_precision(library: str, place: Any) -> Iterator[None]:
    """The context for all work on a device. Products there keep every digit, whatever the user has set."""
    try:
        with contextlib.ExitStack() as stack:
            for context in _contexts(library, place):
                stack.enter_context(context)
            yield
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        raise MemoryError(
            f"{place} has too little free memory. Beside the tensor and the result, fastcpd needs up to half of "
            "the tensor's size there: free other arrays, or use float32"
        ) from error


@functools.cache
def compiled(library: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(arrays, *constants)`. Unless it is compiled, JAX copies an array to reshape or transpose it."""
    if library != "jax":
        return function
    return sys.modules["jax"].jit(function, static_argnums=range(1, function.__code__.co_argcount))
