"""Sums of squares of a dense tensor x: Σ w (x - m)², for a CP model m and weights w, and Σ x²."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float64, uintp

from fastcpd.kernels.dense.panel import multiply_block
from fastcpd.kernels.dense.reconstruct import block_arguments, locate, operands
from fastcpd.kernels.dense.source import Source, read_runs
from fastcpd.runtime.jit import Kernel, helper, inlined, share
from fastcpd.runtime.memory import readable, scratch_of, workspace
from fastcpd.runtime.simd import lanes_of, load_as, prefetch, splat, total, vector_makers
from fastcpd.runtime.target import CACHE_LINE
from fastcpd.runtime.threads import parts_for

_load_pair, _splat_pair = vector_makers(2)
_APART = CACHE_LINE // 8  # float64 values between the sums of two parts, so that they share no cache line
_COMPARE_AHEAD = 2048  # elements; at low ranks the tile has too few steps to fetch a whole block
_IN_PLACE, _STAGED = 60_000, 1024  # elements of a block of Σ x²; one that is staged must stay in L1
_CELLS_PER_SUM = 4  # of a slice, for each part, so that the parts' private sums stay smaller than the tensor


@inlined
def _squared_residual_at(data: np.ndarray, start: int, model: np.ndarray, at: int, weights_at: int, c: int) -> float:
    residual = float64(data[uintp(start + c)] - model[uintp(at + c)])
    return residual * (residual if weights_at < 0 else residual * model[uintp(weights_at + c)])


@helper
def _squared_distance(data: np.ndarray, start: int, model: np.ndarray, at: int, count: int, weights_at: int) -> float:
    """The sum over `count` cells, from `data[start]` and `model[at]`. So few are summed in the data's own precision.

    The weights start at `model[weights_at]`, and are 1 if that is negative.
    """
    step, squares, rest = 2 * lanes_of(model), _splat_pair(model, 0), 0.0
    whole = count - count % step
    for c in range(0, whole, step):
        prefetch(data, start + c + _COMPARE_AHEAD)
        difference = _load_pair(data, start + c) - _load_pair(model, at + c)
        squares += difference * (difference if weights_at < 0 else difference * _load_pair(model, weights_at + c))
    for c in range(whole, count):
        rest += _squared_residual_at(data, start, model, at, weights_at, c)
    return total(squares) + rest


@helper
def _add_to_slices(row: Any, position: int, count: int, after: int, sums: np.ndarray) -> None:
    """Add each term of that sum to `sums[p // after % len(sums)]`, where p counts the cells from `position`."""
    data, start, model, at, weights_at = row
    index, left_in_slice, done = position // after % len(sums), after - position % after, 0
    while done < count:
        if after == 1:
            run = min(count - done, len(sums) - index)
            for c in range(done, done + run):
                sums[uintp(index + c - done)] += _squared_residual_at(data, start, model, at, weights_at, c)
            index += run
        else:
            run, weighted = min(count - done, left_in_slice), weights_at if weights_at < 0 else weights_at + done
            sums[uintp(index)] += _squared_distance(data, start + done, model, at + done, run, weighted)
            index, left_in_slice = index + 1, after
        done, index = done + run, 0 if index == len(sums) else index


@Kernel
def _compare(
    part: int, parts: int, grids: np.ndarray, chunks: np.ndarray, lines: np.ndarray, lead_modes: np.ndarray,
    trail_modes: np.ndarray, leading: np.ndarray, trailing: np.ndarray, space: np.ndarray, values: np.ndarray,
    axes: Any, scale: float, weights: Any, weight_axes: Any, after: Any, totals: np.ndarray,
) -> None:  # fmt: skip
    """Write the part's sum to `totals[part]` or, given the stride `after` of a mode, a row of sums by slice.

    `values`, `axes` and `scale` are the `Source` of x. `weights` and `weight_axes` are that of w, or None.
    The other arguments are those of `block_arguments`.
    """
    grid, scratch, held = grids[part], scratch_of(space, part), -1
    model = grid, chunks, (leading, lead_modes), (trailing, trail_modes)
    data, result = readable(values, axes, scratch), 0.0
    for number in range(grid.first, grid.stop):
        row, rows, column, stride, span = block = locate(grid, chunks, number)
        (left, right), held = operands(model, block, held, scratch), span
        at, columns = row * grid.length + column, min(stride, grid.length - column)
        multiply_block((rows, stride, grid.rank), left, right, (scratch, 0, stride, False), (values, at, lines))
        for i in range(rows):
            start = at + i * grid.length
            if axes is not None:
                read_runs((values, axes, scale), (start, 0), 1, columns, (scratch, grid.spare_at, 0))
                start = grid.spare_at
            if weights is not None:
                staged = scratch, grid.spare_at + columns, 0
                read_runs((weights, weight_axes, 1.0), (at + i * grid.length, 0), 1, columns, staged)
            weights_at = -1 if weights is None else grid.spare_at + columns
            if after is None:
                result += _squared_distance(data, start, scratch, i * stride, columns, weights_at)
            else:
                cells = data, start, scratch, i * stride, weights_at
                _add_to_slices(cells, at + i * grid.length, columns, after, totals[part, : totals.shape[1] - _APART])
    if after is None:
        totals[part] = result


def _compared(source: Source, weights: Source | None) -> tuple[Any, ...]:
    return *source, *(weights.staged()[:2] if weights else (None, None))


def squared_residual(source: Source, weights: Source | None, factors: Sequence[np.ndarray]) -> float:
    """The sum over all cells, in float64."""
    arguments = block_arguments(factors, source.values.itemsize)
    totals = np.empty(arguments[0])
    _compare(*arguments, *_compared(source, weights), None, totals)
    return sum(totals.tolist())


def slice_residuals(source: Source, weights: Source | None, factors: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """The sum over each slice along `axis`."""
    length, after = len(factors[axis]), math.prod(map(len, factors[axis + 1 :]))
    cells = after * math.prod(map(len, factors[:axis]))
    arguments = block_arguments(factors, source.values.itemsize, 1 + cells // _CELLS_PER_SUM)
    totals = np.zeros((arguments[0], length + _APART))
    _compare(*arguments, *_compared(source, weights), after, totals)
    return totals[:, :length].sum(axis=0)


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
