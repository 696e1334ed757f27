"""The `out=` argument."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastcpd import checks

_CACHED_PERMUTATIONS = 256  # more than all those of up to five modes


@functools.lru_cache(maxsize=_CACHED_PERMUTATIONS)
def inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    """The inverse of the permutation `axes`."""
    return tuple(map(axes.index, range(len(axes))))


def write_result(
    out: Any, shape: tuple[int, ...], dtype: np.dtype, inputs: Iterable[np.ndarray],
    fill: Callable[[np.ndarray], Any], axes: tuple[int, ...] | None = None,
) -> np.ndarray:  # fmt: skip
    """Call `fill(array)` to compute a result, and return it, in `out` if that is given.

    `array` is C-contiguous, overlaps none of `inputs`, and is the result transposed by `axes`.
    """
    if out is not None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        if out.shape != shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
        if out.dtype != dtype:
            raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
        if not out.flags.writeable:
            raise ValueError("out is read-only")
        view = np.asarray(out).transpose(axes or range(len(shape)))
        if view.flags.carray and not any(np.may_share_memory(out, array) for array in inputs):
            fill(view)
            return out
    checks.room_for_array(shape, dtype, "the result")
    result = np.empty(shape if axes is None else [shape[axis] for axis in axes], dtype)
    fill(result)
    if axes is not None:
        result = result.transpose(inverse(axes))
    if out is None:
        return result
    out[...] = result
    return out
