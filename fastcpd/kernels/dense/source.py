"""A dense tensor as kernels read it: flat memory, addressed by C-order position."""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp
from numpy.lib.stride_tricks import as_strided

from fastcpd.runtime.jit import helper
from fastcpd.runtime.memory import read_only
from fastcpd.runtime.simd import if_number, lanes_of, load_as, splat, store

# What is read of each cell: its value; the same with 0 for NaN; or 1, with 0 for NaN.
AS_IS, FILLED, KNOWN = range(3)


class Source(NamedTuple):
    """The tensor `scale * array`, read in place.

    `axes` is None where `values` can be used as it is. Otherwise kernels *stage* it: they copy a block
    at a time to scratch space with `read_runs`. Then `axes` holds (length, stride) pairs from the fastest
    axis to the slowest, after a first row (reading, offset of the first element).
    """

    values: np.ndarray
    axes: np.ndarray | None
    scale: float = 1.0

    @classmethod
    def of(cls, array: np.ndarray, dtype: np.dtype, scale: float = 1.0, reading: int = AS_IS) -> Source:
        """Read `array` as `dtype`. Its strides must be whole elements."""
        if array.flags.c_contiguous and array.dtype == dtype and scale == 1 and reading == AS_IS:
            return cls(read_only(array), None)
        values, origin = flat_memory(array.view(np.uint8) if array.dtype == bool else array)
        axes = merged_axes(array)
        return cls(values, np.array([(reading, origin), *reversed(axes)], np.intp), scale)

    def staged(self) -> Source:
        """The same tensor, to be copied block by block even if it could be read directly."""
        return self if self.axes is not None else self._replace(axes=np.array([(0, 0), (len(self.values), 1)], np.intp))


def flat_memory(array: np.ndarray) -> tuple[np.ndarray, int]:
    """A read-only view of the memory that `array` spans, and where its first element lies."""
    reach = [(length - 1) * stride // array.itemsize for length, stride in zip(array.shape, array.strides, strict=True)]
    lowest = array[tuple(slice(-1, None) if extent < 0 else slice(1) for extent in reach)]
    span = 1 + sum(map(abs, reach))
    return as_strided(lowest, (span,), (array.itemsize,), writeable=False), -sum(min(0, extent) for extent in reach)


def merged_axes(array: np.ndarray) -> list[tuple[int, int]]:
    """The fewest (length, stride in elements) pairs that walk `array` in C order."""
    axes: list[tuple[int, int]] = []
    for length, stride in zip(array.shape, array.strides, strict=True):
        if length > 1:
            step = stride // array.itemsize
            outer = axes.pop()[0] if axes and axes[-1][1] == length * step else 1
            axes.append((outer * length, step))
    return axes or [(1, 1)]


@helper
def _read(source: Any, offset: int, stride: int, count: int, out: np.ndarray, at: int) -> None:
    values, axes, scale = source
    step, reading = lanes_of(out), axes[0, 0]
    if count >= step:
        for i in range(0, count, step):
            start = min(i, count - step)  # the last vector overlaps the one before
            cells = load_as(out, values, offset + start * stride, stride) * scale
            if reading != AS_IS:
                cells = if_number(cells, cells if reading == FILLED else splat(out, 1))
            store(out, at + start, cells)
    else:
        for i in range(count):
            cell = values[uintp(offset + i * stride)] * scale
            out[uintp(at + i)] = cell if reading == AS_IS else if_number(cell, cell if reading == FILLED else 1.0)


@helper
def read_runs(source: Any, spacing: tuple[int, int], runs: int, count: int, target: Any) -> None:
    """Convert runs of `count` elements into `target`, (array, offset, distance between runs).

    `spacing` is the C-order position of the first run, and the distance between runs.
    """
    axes = source[1]
    first, distance = spacing
    out, out_at, out_distance = target
    origin, length, stride = axes[0, 1], axes[1, 0], axes[1, 1]
    if count == distance == out_distance:
        runs, count = 1, runs * count
    for i in range(runs):
        start, at = first + i * distance, out_at + i * out_distance
        stop = start + count
        while start < stop:
            offset, rest, run = origin, start, stop - start
            for axis in range(1, len(axes) - 1):
                offset += rest % axes[axis, 0] * axes[axis, 1]
                rest //= axes[axis, 0]
            if len(axes) > 2:
                run = min(run, length - start % length)
            _read(source, offset + rest * axes[-1, 1], stride, run, out, at)
            start += run
            at += run
