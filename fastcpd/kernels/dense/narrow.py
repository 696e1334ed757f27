"""Products with a narrow panel: one that has too few columns to fill its vectors.

Vectors then run along the tensor's memory, across a block's rows or down its depth. The tile sums
in scratch space. The end of the sum, where its vectors could overrun the tensor, is added as the
block is written out. The panel is stored transposed, each row padded with junk to whole vectors.
"""

from typing import Any

import numpy as np
from numba import uintp

from fastcpd.kernels.dense.copying import Place, copy_tile
from fastcpd.kernels.dense.panel import multiply_block
from fastcpd.runtime.jit import Kernel, compact, helper, share
from fastcpd.runtime.simd import first_lanes, lanes_of, load, load_row, splat, store, total


@helper
def pack_narrow(matrix: Place, depth: int, columns: int, part: int, parts: int, out: np.ndarray, at: int) -> None:
    """Write one part's share of the panel to `out[at:]`."""
    values, start, down, across = matrix
    first, stop = share(depth, part, parts)
    target = out, at + first, depth + -depth % lanes_of(out), 1
    copy_tile((values, start + first * down, across, down), target, columns, stop - first)


@Kernel
def narrow_kernel(
    part: int, parts: int, matrix: np.ndarray, down: int, across: int, depth: int, columns: int, out: np.ndarray
) -> None:
    pack_narrow((matrix, 0, down, across), depth, columns, part, parts, out, 0)


@compact
def _finish(task: Any, rest: Any, panel: Any, rows: int, out: Any, scratch: np.ndarray) -> None:
    """`rest` is (array, offset, stride, depth). `panel` and `out` are (array, offset, row stride)."""
    data, start, stride, count = rest
    weights, weights_at, weights_stride = panel
    target, target_at, target_stride = out
    rank, lanes = task.rank, lanes_of(scratch)
    if rank % lanes:  # junk in the padding could overflow in later sums
        for i in range(rows):
            store(target, target_at + i * target_stride + rank - rank % lanes, splat(scratch, 0))
    for r in range(rank):
        if task.inner == 1:
            last = load_row(weights, weights_at + r * weights_stride) if count else splat(scratch, 0)
            for i in range(rows):
                sums = load(scratch, task.sums_at + (i * rank + r) * lanes)
                if count:
                    sums += first_lanes(load_row(data, start + i * stride) * last, count)
                target[uintp(target_at + i * target_stride + r)] = total(sums)
        else:
            weight, at = weights[uintp(weights_at + r * weights_stride)], task.sums_at + r * (rows + -rows % lanes)
            for i in range(rows):
                value = scratch[uintp(at + i)] + weight * data[uintp(start + i)]
                target[uintp(target_at + i * target_stride + r)] = value


@helper
def multiply_narrow(task: Any, piece: Any, cells: Any, panel: Any, out: Any, ahead: Any, scratch: np.ndarray) -> None:
    """Add one piece of the depth, (first, length, the block's rows), and after the last write the block to `out`.

    `cells` is (array, offset, stride between runs of memory). `panel` is (array, offset, its depth).
    """
    (k, count, rows), (data, start, stride), (weights, at, depth) = piece, cells, panel
    rank, lanes, add, ends = task.rank, lanes_of(scratch), k > task.depth_start, k + count == task.depth_stop
    wide, deep = rows + -rows % lanes, depth + -depth % lanes
    if task.inner == 1:
        done, shape = count - count % lanes, (rows, rank * lanes, count // lanes, True)
        left, right = (data, start, stride, 1), (weights, at, deep // lanes, 0, deep)
    else:
        done, shape = count - ends, (rank, wide, count - ends, False)
        left, right = (weights, at, deep, 1), (data, start, 1, 0, stride)
    multiply_block(shape, left, right, (scratch, task.sums_at, shape[1], add), ahead)
    if ends:
        rest = data, start + done * (1 if task.inner == 1 else stride), stride, count - done
        _finish(task, rest, (weights, at + done, deep), rows, out, scratch)
