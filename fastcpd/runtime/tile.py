"""The register tile: the innermost loop of every dense product.

It is emitted as LLVM code because its shape depends on the processor, and Numba has no way
to keep a variable number of accumulators in registers.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcpd.runtime.simd import Memory, Vector, broadcast
from fastcpd.runtime.target import CACHE_LINE, REGISTERS, VECTOR_BYTES

# Rows of a tile that is 1, 2 or 3 vectors wide: as many as leave registers for the operands.
TILE_ROWS = (8, 8, 8) if REGISTERS == 32 else (8, 6, 4)
SHORT_ROWS = 4 if REGISTERS == 32 else 3  # of a second tile 3 vectors wide, for products with few rows
CURSOR_BITS = 16  # the prefetch cursor is a fixed-point number
SPARE_LINES = 8  # at the end of a list of lines, since a step fetches as many as it reads
NO_LINES = np.zeros(SPARE_LINES, np.intp)


@contextlib.contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM may not unroll: the tile already fills the registers, so it would spill."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        body = builder.block
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, hint)
    body.terminator.set_metadata("llvm.loop", identity)


@intrinsic
def multiply_tile(_: Any, shape: Any, left: Any, right: Any, out: Any, ahead: Any) -> Any:
    """out[m, :] (+)= sum over k of left[m, k] * right[k, :], for one tile.

    shape: (rows, vectors, depth), with at most `TILE_ROWS[vectors - 1]` rows; and perhaps `dotted`.
    left:  (array, offset, row stride, depth stride), read in place, one element at a time.
    right: (array, offset, row stride), read a vector at a time.
    out:   (array, offset, row stride, whether to add).
    ahead: (array, offset, lines, cursor, pace). Step k prefetches the element at
           `offset + lines[cursor + k * pace]`, so that memory works while the tile does.

    If `dotted`, a step takes a whole vector from each row of `left`, and from each of `vectors` rows of
    `right`. Every lane of `out` then holds part of a dot product.
    """
    lanes, itemsize = Vector.of(right[0]).lanes, left[0].dtype.bitwidth // 8
    shapes = list(enumerate(TILE_ROWS, 1))
    tiles = [(*each, False) for each in [(3, SHORT_ROWS), *shapes]]
    tiles += [(*each, True) for each in shapes if len(shape) > 3]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def unpack(kinds: Any, value: Any) -> list[Any]:
            return [
                Memory(context, builder, kind, item)
                if isinstance(kind, types.Array)
                else context.cast(builder, item, kind, types.intp)
                for kind, item in zip(kinds, cgutils.unpack_tuple(builder, value), strict=True)
            ]

        rows, vectors, depth, *dotted = unpack(shape, args[0])
        a, a_at, row_stride, depth_stride = unpack(left, args[1])
        b, b_at, b_stride = unpack(right, args[2])
        c, c_at, c_stride, add = unpack(out, args[3])
        future, future_at, lines, cursor, pace = unpack(ahead, args[4])
        number = rows.type
        zero = ir.Constant(context.get_value_type(Vector.of(right[0])), None)

        def step(start: Any, count: Any, stride: Any) -> Any:
            return builder.add(start, builder.mul(count, stride))

        # Where rows lie side by side, the tile after next reads two lines on. If all steps fall in
        # the same few sets of L1, those lines would be gone again by then.
        crowded = builder.icmp_signed("==", builder.and_(depth_stride, number(1024 // itemsize - 1)), number(0))
        near = builder.add(a_at, builder.select(crowded, number(0), number(2 * CACHE_LINE // itemsize)))

        def emit_tile(width: int, height: int, dots: bool) -> None:
            # Rows past the edge compute the first row again, and store the same sums over it.
            real = [builder.select(builder.icmp_signed("<", m, rows), m, number(0)) for m in map(number, range(height))]
            starts = [step(a_at, m, row_stride) for m in real]
            whole = number(lanes)
            fetches = -(-(height if dots else 3 if height == SHORT_ROWS else 1) * VECTOR_BYTES // CACHE_LINE)
            a_step, b_step, b_across = (whole, whole, b_stride) if dots else (depth_stride, b_stride, whole)
            sums = {(m, v): cgutils.alloca_once_value(builder, zero) for m in range(height) for v in range(width)}
            with _rolled_loop(builder, depth) as k:
                place = builder.lshr(step(cursor, k, pace), number(CURSOR_BITS))
                for more in range(fetches):
                    future.prefetch(builder.add(future_at, lines.load(builder.add(place, number(more)))))
                if width > 1 and fetches == 1:  # the narrowest tile has no load to spare
                    a.prefetch(step(near, k, depth_stride))
                factors = [b.load(step(step(b_at, k, b_step), number(v), b_across), lanes) for v in range(width)]
                for m, start in enumerate(starts):
                    at = step(start, k, a_step)
                    value = a.load(at, lanes) if dots else broadcast(builder, a.load(at), lanes)
                    for v, factor in enumerate(factors):
                        term = builder.fmul(value, factor, flags=("contract",))
                        builder.store(builder.fadd(builder.load(sums[m, v]), term, flags=("contract",)), sums[m, v])
            places = {(m, v): builder.add(step(c_at, real[m], c_stride), number(v * lanes)) for m, v in sums}
            with builder.if_then(builder.icmp_signed("!=", add, number(0))):
                for cell, place in places.items():
                    builder.store(builder.fadd(builder.load(sums[cell]), c.load(place, lanes)), sums[cell])
            for cell, place in places.items():
                c.store(place, builder.load(sums[cell]))

        short = builder.and_(
            builder.icmp_signed("==", vectors, number(3)), builder.icmp_signed("<=", rows, number(SHORT_ROWS))
        )
        chosen = builder.select(short, number(0), vectors)
        if dotted:
            chosen = builder.select(builder.trunc(*dotted, ir.IntType(1)), builder.add(vectors, number(3)), chosen)
        for index, tile in enumerate(tiles):
            with builder.if_then(builder.icmp_signed("==", chosen, number(index))):
                emit_tile(*tile)

    return types.void(shape, left, right, out, ahead), emit
