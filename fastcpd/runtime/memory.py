"""Arrays in the forms that kernels take."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import CACHE_LINE

_ALIGNED_FROM = 2048  # elements; aligning a smaller array costs more than it saves


def read_only(array: np.ndarray) -> np.ndarray:
    """`array` flat and read-only, so that one compiled signature serves every input."""
    flat = array.ravel()
    flat.setflags(write=False)
    return flat


@jitable
def aligned_empty(size: int, dtype: np.dtype) -> np.ndarray:
    """A flat array that starts on a cache line, unless it is small."""
    if size < _ALIGNED_FROM:
        return np.empty(size, dtype)
    buffer = np.empty(size + CACHE_LINE, dtype)
    start = -int(buffer.ctypes.data % CACHE_LINE) % CACHE_LINE // buffer.itemsize
    return buffer[start : start + size]


@jitable
def workspace_shape(parts: int, size: int) -> tuple[int, int]:
    """The shape of an array that gives each part, through `scratch_of`, `size` elements of its own."""
    return parts, size + CACHE_LINE


@jitable
def workspace(parts: int, size: int, dtype: np.dtype) -> np.ndarray:
    """An uninitialised array of `workspace_shape`."""
    return np.empty(workspace_shape(parts, size), dtype)


@intrinsic
def scratch_of(_: Any, space: Any, part: Any) -> Any:
    """The row of the workspace `space` that belongs to `part`, aligned, and in no cache line of another part's."""
    flat, itemsize = space.copy(ndim=1), space.dtype.bitwidth // 8

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        whole, number = context.make_array(space)(context, builder, args[0]), args[1].type
        width = builder.extract_value(whole.shape, 1)
        row = builder.ptrtoint(builder.gep(whole.data, [builder.mul(args[1], width)]), number)
        to_next_line = builder.and_(builder.neg(row), number(CACHE_LINE - 1))
        start = builder.inttoptr(builder.add(row, to_next_line), whole.data.type)
        size, stride = builder.sub(width, number(CACHE_LINE)), number(itemsize)
        share = context.make_array(flat)(context, builder)
        context.populate_array(share, data=start, shape=[size], strides=[stride], itemsize=stride, meminfo=None)
        return share._getvalue()

    return flat(space, types.intp), emit


def _borrowed(context: Any, builder: Any, signature: Any, array: Any) -> Any:
    if context.enable_nrt:
        context.nrt.incref(builder, signature.return_type, array)
    return array


@intrinsic
def as_input(_: Any, array: Any) -> Any:
    """`read_only` for compiled code."""
    signature = array.copy(readonly=True)(array)
    return signature, lambda context, builder, _, args: _borrowed(context, builder, signature, args[0])


@intrinsic
def readable(_: Any, values: Any, axes: Any, buffer: Any) -> Any:
    """`values` if `axes` is None, else `buffer`, read-only. Their dtypes may differ, so an `if` could not be typed."""
    signature, chosen = buffer.copy(readonly=True)(values, axes, buffer), 0 if axes == types.none else 2
    return signature, lambda context, builder, _, args: _borrowed(context, builder, signature, args[chosen])
