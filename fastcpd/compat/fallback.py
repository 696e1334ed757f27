"""Which calls an adapter takes, and which it leaves to the library that it adapts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd import checks

SMALLEST = 1 << 15  # elements below which calling a kernel costs more than it saves
LOW_OVERHEAD = 4  # times `SMALLEST`, for mode products and norms, which the libraries start more quickly


class Declined(Exception):
    """The library's own code should take this call."""


def require(condition: object) -> None:
    """Decline the call unless `condition` holds."""
    if not condition:
        raise Declined


def is_small(tensor: Any, times: int = 1) -> bool:
    """Whether `tensor` has fewer than `times * SMALLEST` elements, or is no NumPy array."""
    return not isinstance(tensor, np.ndarray) or tensor.size < times * SMALLEST


def require_large(size: int) -> None:
    """Decline a result of so few elements that the library is quicker."""
    require(size >= SMALLEST)


def require_plain(*arrays: Any) -> None:
    """Require nonempty real NumPy arrays, for which our kernels and NumPy give results of the same dtype."""
    for array in arrays:
        require(type(array) in (np.ndarray, np.memmap) and array.size and array.dtype.kind in "fiub")
    require(np.result_type(*arrays) == checks.working_dtype(*arrays))


def require_mode(mode: Any, order: int, lowest: int = 0) -> None:
    """Require an integer from `lowest` up to, but not including, `order`."""
    require((type(mode) is int or isinstance(mode, np.integer)) and lowest <= mode < order)


def require_operands(shape: tuple[int, ...], operands: dict[Any, np.ndarray], transpose: Any) -> None:
    """Require, for each of one or more modes, a vector or a matrix that can multiply a tensor along it."""
    require(operands)
    for mode, operand in operands.items():
        require_mode(mode, len(shape))
        require(operand.ndim in (1, 2) and operand.shape[0 if transpose else -1] == shape[mode])


def mttkrp_factors(shape: tuple[int, ...], factors: Any, mode: Any) -> list[np.ndarray]:
    """The factors of an MTTKRP, which must fit `shape`. The unused one is replaced by another of them."""
    require_mode(mode, len(shape))
    require(isinstance(factors, list | tuple | np.ndarray) and len(factors) == len(shape) > 1)
    used = [factors[other - 1 if other == mode else other] for other in range(len(shape))]
    for other, factor in enumerate(used):
        require(isinstance(factor, np.ndarray) and factor.ndim == 2 and factor.shape[1] == used[0].shape[1])
        require(other == mode or len(factor) == shape[other])
    return used


def instead_of(theirs: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate our replacement of the function `theirs`, which is called if ours declines.

    Ours declines by raising `Declined`, or by returning None, which spares a tiny call the cost of an exception.
    Any other exception is a fault of ours, and reaches the caller.
    """

    def decorate(ours: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(ours)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                result = ours(*args, **kwargs)
            except Declined:
                result = None
            return theirs(*args, **kwargs) if result is None else result

        return call

    return decorate
