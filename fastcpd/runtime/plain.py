"""The functions of `internals`, on Numba's public interface alone.

Nothing is cached on disk, since Numba's own cache can mix up kernels that different processes compiled.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.extending import register_jitable

from fastcpd.runtime.target import OPTIONS


def dispatcher(function: Callable[..., Any], allocates: bool, **options: Any) -> Any:
    return njit(**OPTIONS, **options)(function)


def helper(function: Callable[..., Any], inline: bool = False, compact: bool = False) -> Any:
    return register_jitable(**OPTIONS, forceinline=inline)(function)


def by_symbol(worker: Any) -> Any:
    return worker


def listen(kind: str, report: Callable[[int], None]) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()
