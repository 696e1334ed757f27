"""A dense tensor's squared norm."""

from typing import Any

import numpy as np
from numba import float64, uintp

from fastcpd.kernels.source import Source, read_runs, readable
from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, load_as, prefetch, splat, total
from fastcpd.runtime.threads import parts_for

_BLOCK, _AHEAD = 512, 1024  # elements


@Kernel
def _squares(
    part: int, parts: int, values: np.ndarray, axes: Any, scale: float, size: int, space: np.ndarray, totals: np.ndarray
) -> None:
    scratch, result = scratch_of(space, part), 0.0
    data, step = readable(values, axes, scratch), lanes_of(totals)
    first, stop = share(size, part, parts)
    while first < stop:
        start, count = first, min(_BLOCK, stop - first)
        if axes is not None:
            read_runs((values, axes, scale), (first, 0), 1, count, (scratch, 0, 0))
            start = 0
        end, even, odd = start + count, splat(totals, 0), splat(totals, 0)
        while start + 2 * step <= end:
            prefetch(data, start + _AHEAD)
            a, b = load_as(totals, data, start), load_as(totals, data, start + step)
            even, odd, start = even + a * a, odd + b * b, start + 2 * step
        while start < end:
            result += float64(data[uintp(start)]) ** 2
            start += 1
        result += total(even + odd)
        first += count
    totals[part] = result


def squared_norm(source: Source, size: int, dtype: np.dtype) -> float:
    """Of a tensor of `size` cells, read as `dtype` and summed in float64."""
    totals = np.empty(parts_for(size / 2))
    _squares(len(totals), *source, size, workspace(len(totals), _BLOCK, dtype), totals)
    return sum(totals.tolist())
