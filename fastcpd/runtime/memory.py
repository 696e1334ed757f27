"""Arrays in the forms that kernels take."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, imputils
from numba.extending import intrinsic

from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import CACHE_LINE


def read_only(array: np.ndarray) -> np.ndarray:
    """`array` flat and read-only, so that one compiled signature serves every input."""
    flat = array.ravel()
    flat.setflags(write=False)
    return flat


@jitable
def aligned_empty(size: int, dtype: np.dtype) -> np.ndarray:
    """A flat array that starts on a cache line, unless it is too small to repay the trouble."""
    if size < 2048:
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
    """An array of that shape."""
    return np.empty(workspace_shape(parts, size), dtype)


@intrinsic
def scratch_of(_: Any, space: Any, part: Any) -> Any:
    """The part's share of a workspace. It starts on a cache line, and shares none."""
    flat, itemsize = space.copy(ndim=1), space.dtype.bitwidth // 8

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        whole, number = context.make_array(space)(context, builder, args[0]), args[1].type
        width = cgutils.unpack_tuple(builder, whole.shape)[1]
        row = builder.gep(whole.data, [builder.mul(args[1], width)])
        start = cgutils.pointer_add(
            builder, row, builder.and_(builder.neg(builder.ptrtoint(row, number)), number(CACHE_LINE - 1))
        )
        size, stride = builder.sub(width, number(CACHE_LINE)), number(itemsize)
        share = context.make_array(flat)(context, builder)
        context.populate_array(share, data=start, shape=[size], strides=[stride], itemsize=stride, meminfo=None)
        return share._getvalue()

    return flat(space, types.intp), emit


@intrinsic
def as_input(_: Any, array: Any) -> Any:
    """`read_only` for compiled code."""
    signature = array.copy(readonly=True)(array)
    return signature, lambda context, builder, _, args: imputils.impl_ret_borrowed(context, builder, array, args[0])
