"""Which calls an adapter takes, and which it leaves to the library that it stands in for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd import checks

# Elements below which a call to a kernel costs more than it saves. The libraries' own mode products
# and norms are leaner than their other functions, so those need four times as many.
SMALLEST = 1 << 15


class Declined(Exception):
    """The library's own code should take this call."""


def require(condition: object) -> None:
    """Decline the call unless `condition` holds."""
    if not condition:
        raise Declined


def is_small(tensor: Any, times: int = 1) -> bool:
    """Whether `tensor` is no array of at least `times * SMALLEST` elements."""
    return not isinstance(tensor, np.ndarray) or tensor.size < times * SMALLEST


def require_large(size: int) -> None:
    """Decline a result of so few elements that the library is quicker."""
    require(size >= SMALLEST)


def require_plain(*arrays: Any) -> None:
    """Decline all but real NumPy arrays, from which kernels and NumPy make results of one dtype."""
    for array in arrays:
        require(type(array) in (np.ndarray, np.memmap))
    require(np.result_type(*arrays) == checks.working_dtype(*arrays))


def instead_of(theirs: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a stand-in. If it declines or refuses its arguments, `theirs` gives its own answer or error.

    It may also decline by returning None, which spares a tiny fit the cost of an exception.
    """

    def decorate(ours: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(ours)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                result = ours(*args, **kwargs)
            except (Declined, TypeError, ValueError):
                result = None
            return theirs(*args, **kwargs) if result is None else result

        return call

    return decorate
