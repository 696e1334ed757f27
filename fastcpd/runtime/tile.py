"""The register tile: the innermost loop of every dense product.

It is emitted as LLVM code because its shape depends on the processor, and Numba has no way
to keep a variable number of accumulators in registers.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastcpd.runtime.simd import Memory, Vector, broadcast, variable
from fastcpd.runtime.target import CACHE_LINE, KIB, REGISTERS, VECTOR_BYTES

# Rows of a tile that is 1, 2 or 3 vectors wide: as many as leave registers for the operands.
TILE_ROWS = (8, 8, 8) if REGISTERS == 32 else (6, 6, 4)
SHORT_ROWS = 4 if REGISTERS == 32 else 3  # of a second tile 3 vectors wide, for products with few rows
CURSOR_BITS = 16  # the prefetch cursor is a fixed-point number
SPARE_LINES = 8  # at the end of a list of lines, since a step fetches as many as it reads
NO_LINES = np.zeros(SPARE_LINES, np.intp)


class _Tile(NamedTuple):
    width: int  # in vectors
    height: int
    adjacent: bool = False  # whether it is whole, and its rows lie side by side
    dotted: bool = False
    fetches: int = 1  # lines that a step prefetches: as many as it may read of the tensor


@contextlib.contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM may not unroll: the tile already fills the registers, so it would spill."""
    before, (test, body, after) = builder.block, (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(count.type)
    index.add_incoming(count.type(0), before)
    builder.cbranch(builder.icmp_signed("<", index, count), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, count.type(1), flags=["nsw"]), builder.block)
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, hint)
    builder.branch(test).set_metadata("llvm.loop", identity)
    builder.position_at_end(after)


@intrinsic
def multiply_tile(_: Any, shape: Any, left: Any, right: Any, out: Any, ahead: Any) -> Any:
    """out[m, :] (+)= sum over k of left[m, k] * right[k, :], for one tile.

    shape: (rows, vectors, depth), with at most `TILE_ROWS[vectors - 1]` rows; and perhaps `dotted`.
    left:  (array, offset, row stride, depth stride), read in place, one element at a time.
    right: (array, offset, row stride), read a vector at a time.
    out:   (array, offset, row stride, whether to add).
    ahead: (array, offset, lines, cursor, rate). Step k prefetches the element at
           `offset + lines[cursor + k * rate]`, so that memory works while the tile does.

    If `dotted`, a step takes a whole vector from each row of `left`, and from each of `vectors` rows of
    `right`. Every lane of `out` then holds part of a dot product.
    """
    lanes, itemsize = Vector.of(right[0]).lanes, left[0].dtype.bitwidth // 8
    tiles = [_Tile(width, TILE_ROWS[width - 1], adjacent=True) for width in (2, 3)]  # the first that suits is used
    tiles.append(_Tile(3, SHORT_ROWS, fetches=-(-3 * VECTOR_BYTES // CACHE_LINE)))
    for width, height in enumerate(TILE_ROWS, 1):
        tiles.append(_Tile(width, height))
        if len(shape) > 3:
            tiles.append(_Tile(width, height, dotted=True, fetches=-(-height * VECTOR_BYTES // CACHE_LINE)))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def operand(kinds: Any, value: Any) -> list[Any]:
            items = [(kind, builder.extract_value(value, i)) for i, kind in enumerate(kinds)]
            return [
                Memory(context, builder, kind, item)
                if isinstance(kind, types.Array)
                else context.cast(builder, item, kind, types.intp)
                for kind, item in items
            ]

        rows, vectors, depth, *dotted = operand(shape, args[0])
        a, a_at, row_stride, depth_stride = operand(left, args[1])
        b, b_at, b_stride = operand(right, args[2])
        c, c_at, c_stride, add = operand(out, args[3])
        future, future_at, lines, cursor, rate = operand(ahead, args[4])
        number = rows.type
        zero = ir.Constant(context.get_value_type(Vector.of(right[0])), None)

        def step(start: Any, count: Any, stride: Any) -> Any:
            return builder.add(start, builder.mul(count, stride))

        def compare(value: Any, relation: str, limit: int) -> Any:
            return builder.icmp_signed(relation, value, number(limit))

        # If all steps fall in the same few sets of L1, lines fetched for a later tile would be gone by then.
        spread = compare(builder.and_(depth_stride, number(KIB // itemsize - 1)), "!=", 0)

        def suits(tile: _Tile) -> Any:
            tests = [compare(vectors, "==", tile.width), compare(rows, "==" if tile.adjacent else "<=", tile.height)]
            tests += [compare(row_stride, "==", 1), spread] if tile.adjacent else []
            tests += [compare(flag, "==", int(tile.dotted)) for flag in dotted]
            return functools.reduce(builder.and_, tests)

        def emit_tile(width: int, height: int, adjacent: bool, dots: bool, fetches: int) -> None:
            real, whole = list(map(number, range(height))), number(lanes)
            if not adjacent:  # rows past the edge compute the first row again, and store the same sums over it
                real = [builder.select(builder.icmp_signed("<", m, rows), m, number(0)) for m in real]
            starts = [step(a_at, m, number(1) if adjacent else row_stride) for m in real]
            a_step, b_step, b_across = (whole, whole, b_stride) if dots else (depth_stride, b_stride, whole)
            sums = {(m, v): variable(builder, zero.type) for m in range(height) for v in range(width)}
            for accumulator in sums.values():
                builder.store(zero, accumulator)
            with _rolled_loop(builder, depth) as k:
                place = builder.lshr(step(cursor, k, rate), number(CURSOR_BITS))
                for more in range(fetches):
                    future.prefetch(builder.add(future_at, lines.load(builder.add(place, number(more)))))
                if adjacent:  # what the tile after next will read
                    a.prefetch(builder.add(step(a_at, k, depth_stride), number(2 * CACHE_LINE // itemsize)))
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

        done = builder.append_basic_block()
        for tile in tiles:
            with builder.if_then(suits(tile)):
                emit_tile(*tile)
                builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)

    return types.void(shape, left, right, out, ahead), emit
