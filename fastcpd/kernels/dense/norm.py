"""A dense tensor's squared norm."""

from typing import Any

import numpy as np
from numba import float64, uintp

from fastcpd.kernels.dense.source import Source, read_runs
from fastcpd.runtime.jit import Kernel, inlined, share
from fastcpd.runtime.memory import readable, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, load_as, splat, total
from fastcpd.runtime.threads import parts_for

_IN_PLACE, _STAGED = 60_000, 1024  # elements of a block; one that is staged must stay in L1


@inlined
def _squared(like: np.ndarray, data: np.ndarray, at: int) -> Any:
    cells = load_as(like, data, at, 1)
    return cells * cells


@Kernel
def _squares(
    part: int, parts: int, values: np.ndarray, axes: Any, scale: float, size: int, space: np.ndarray, totals: np.ndarray
) -> None:
    """`totals[part]` = Σ x² over a share of the `size` cells of the `Source` (values, axes, scale)."""
    scratch, result = scratch_of(space, part), 0.0
    data, step = readable(values, axes, scratch), lanes_of(totals)
    first, stop = share(size, part, parts)
    while first < stop:
        start, count = first, min(_IN_PLACE if axes is None else _STAGED, stop - first)
        if axes is not None:
            read_runs((values, axes, scale), (first, 0), 1, count, (scratch, 0, 0))
            start = 0
        # Memory delivers four stretches at once faster than one.
        quarter, at = count // (4 * step) * step, start
        a = b = c = d = splat(totals, 0)
        while at < start + quarter:
            a, b = a + _squared(totals, data, at), b + _squared(totals, data, at + quarter)
            c, d = c + _squared(totals, data, at + 2 * quarter), d + _squared(totals, data, at + 3 * quarter)
            at += step
        at, rest = start + 4 * quarter, total(a + b + c + d)
        while at < start + count:
            cell = float64(data[uintp(at)])
            rest += cell * cell
            at += 1
        result += rest
        first += count
    totals[part] = result


def squared_norm(source: Source, size: int, dtype: np.dtype) -> float:
    """‖X‖² of a tensor of `size` cells, read as `dtype` and summed in float64."""
    totals = np.empty(parts_for(size / 2))
    _squares(len(totals), *source, size, workspace(len(totals), _STAGED, dtype), totals)
    return sum(totals.tolist())
