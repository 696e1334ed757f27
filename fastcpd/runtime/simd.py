"""A vector value for Numba kernels: several floats held in registers.

LLVM maps a vector onto whatever the processor has (SSE, AVX2, AVX-512, NEON). Offsets count
elements of a C-contiguous array, and are checked only under `NUMBA_BOUNDSCHECK=1`. Arithmetic and
comparisons take floats and vectors alike, so that one formula can serve both.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastcpd.runtime.jit import inlined
from fastcpd.runtime.target import VECTOR_BYTES

_I32 = ir.IntType(32)
SQUARE = 8  # the side of a block that is transposed in registers


class Vector(types.Type):
    """The Numba type of `lanes` floats."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}x{lanes})")

    @classmethod
    def of(cls, array: Any, registers: int = 1) -> Vector:
        """As many of the elements of `array` as fill that many registers."""
        return cls(array.dtype, registers * VECTOR_BYTES * 8 // array.dtype.bitwidth)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def variable(builder: Any, kind: Any) -> Any:
    """Emit a local variable. LLVM keeps it in registers only if it is made on entry to the function."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


class Memory:
    """Emits accesses to one array."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any) -> None:
        self._context, self._builder = context, builder
        self._array = context.make_array(array_type)(context, builder, array)
        self.size = self._array.nitems

    def _address(self, offset: Any, lanes: int | None) -> Any:
        builder = self._builder
        if config.BOUNDSCHECK:
            for index in (offset, builder.add(offset, offset.type((lanes or 1) - 1))):
                with builder.if_then(builder.icmp_unsigned(">=", index, self.size), likely=False):
                    self._context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
        address = builder.gep(self._array.data, [offset])
        return builder.bitcast(address, ir.VectorType(address.type.pointee, lanes).as_pointer()) if lanes else address

    def load(self, offset: Any, lanes: int | None = None) -> Any:
        return self._builder.load(self._address(offset, lanes), align=1)

    def gather(self, offset: Any, stride: Any, lanes: int) -> Any:
        """`load`, of elements `stride` apart."""
        builder = self._builder
        result = variable(builder, ir.VectorType(self._array.data.type.pointee, lanes))
        with builder.if_else(builder.icmp_signed("==", stride, stride.type(1))) as (adjacent, apart):
            with adjacent:
                builder.store(self.load(offset, lanes), result)
            with apart:
                value = ir.Constant(result.type.pointee, ir.Undefined)
                for lane in range(lanes):
                    element = self.load(builder.add(offset, builder.mul(stride, stride.type(lane))))
                    value = builder.insert_element(value, element, _I32(lane))
                builder.store(value, result)
        return builder.load(result)

    def store(self, offset: Any, vector: Any) -> None:
        self._builder.store(vector, self._address(offset, vector.type.count), align=1)

    def prefetch(self, offset: Any) -> None:
        """A hint only: an offset past the end is harmless."""
        builder, byte = self._builder, ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _I32, _I32, _I32])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        address = builder.bitcast(builder.gep(self._array.data, [offset]), byte)
        builder.call(hint, [address, _I32(0), _I32(3), _I32(1)])


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Emit `value` in every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, lanes), None))


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """How many elements of `array` one register holds, as a constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector.of(array).lanes)


def vector_makers(registers: int) -> tuple[Any, Any]:
    """`load(array, offset)` and `splat(like, value)` for vectors that many registers long."""

    def load(_: Any, array: Any, offset: Any) -> Any:
        vector = Vector.of(array, registers)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return Memory(context, builder, array, args[0]).load(args[1], vector.lanes)

        return vector(array, types.intp), emit

    def splat(_: Any, like: Any, value: Any) -> Any:
        vector = Vector.of(like, registers)
        return vector(like, like.dtype), lambda _, builder, __, args: broadcast(builder, args[1], vector.lanes)

    return intrinsic(load), intrinsic(splat)


load, splat = vector_makers(1)


@intrinsic
def load_as(_: Any, like: Any, array: Any, offset: Any, stride: Any) -> Any:
    """`load` of elements `stride` apart, converting integers or narrower floats to the dtype of `like`."""
    vector = Vector.of(like)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = Memory(context, builder, array, args[1]).gather(args[2], args[3], vector.lanes)
        if array.dtype == like.dtype:
            return value
        kind = "fpext" if isinstance(array.dtype, types.Float) else "sitofp" if array.dtype.signed else "uitofp"
        return getattr(builder, kind)(value, context.get_value_type(vector))

    return vector(like, array, types.intp, types.intp), emit


@intrinsic
def load_row(_: Any, array: Any, offset: Any) -> Any:
    """`load`, from rows that are not padded: lanes past the end of `array` repeat its last element."""
    vector = Vector.of(array)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        memory, at = Memory(context, builder, array, args[0]), args[1]
        last = builder.sub(memory.size, at.type(1))
        result = variable(builder, context.get_value_type(vector))
        fits = builder.icmp_signed("<=", builder.add(at, at.type(vector.lanes)), memory.size)
        with builder.if_else(fits, likely=True) as (whole, clipped):
            with whole:
                builder.store(memory.load(at, vector.lanes), result)
            with clipped:
                value = broadcast(builder, memory.load(at), vector.lanes)
                for lane in range(1, vector.lanes):
                    place = builder.add(at, at.type(lane))
                    place = builder.select(builder.icmp_signed("<", place, last), place, last)
                    value = builder.insert_element(value, memory.load(place), _I32(lane))
                builder.store(value, result)
        return builder.load(result)

    return vector(array, types.intp), emit


@intrinsic
def first_lanes(_: Any, vector: Any, count: Any) -> Any:
    """`vector`, with zeros from lane `count` on."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(_I32, vector.lanes), list(range(vector.lanes)))
        kept = builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(args[1], _I32), vector.lanes))
        return builder.select(kept, args[0], ir.Constant(args[0].type, None))

    return vector(vector, types.intp), emit


@intrinsic
def transpose_square(_: Any, source: Any, read: Any, read_stride: Any, out: Any, write: Any, write_stride: Any) -> Any:
    """out[write + j * write_stride + i] = source[read + i * read_stride + j], for i and j below SQUARE."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def offsets(start: Any, stride: Any) -> list[Any]:
            return [builder.add(start, builder.mul(stride, stride.type(i))) for i in range(SQUARE)]

        rows = [Memory(context, builder, source, args[0]).load(at, SQUARE) for at in offsets(*args[1:3])]
        side = SQUARE // 2
        while side:  # swap the off-diagonal blocks of each size
            upper = [lane + SQUARE - side if lane & side else lane for lane in range(SQUARE)]
            picks = [ir.Constant(ir.VectorType(_I32, SQUARE), [lane + shift for lane in upper]) for shift in (0, side)]
            for i in range(SQUARE):
                if not i & side:
                    rows[i], rows[i + side] = (builder.shuffle_vector(rows[i], rows[i + side], pick) for pick in picks)
            side //= 2
        for at, row in zip(offsets(*args[4:6]), rows, strict=True):
            Memory(context, builder, out, args[3]).store(at, row)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to `array`, from `offset` on."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        Memory(context, builder, array, args[0]).store(args[1], args[2])

    return types.void(array, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch the cache line of an element."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        Memory(context, builder, array, args[0]).prefetch(args[1])

    return types.void(array, types.intp), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, added by halves."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            picks = (ir.Constant(ir.VectorType(_I32, half), list(range(at, at + half))) for at in (0, half))
            value = builder.fadd(*[builder.shuffle_vector(value, value, pick) for pick in picks])
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), emit


def _widest(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), types.float64)


def _widened(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, as values of the result's type."""
    result = signature.return_type

    def widen(kind: Any, value: Any) -> Any:
        if kind == result:
            return value
        number = context.cast(builder, value, kind, getattr(result, "dtype", result))
        return broadcast(builder, number, result.lanes) if isinstance(result, Vector) else number

    return list(map(widen, signature.args, args, strict=True))


@intrinsic
def if_above(_: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` where x > limit, and `otherwise` elsewhere, NaN included."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _widened(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _widest(x, limit, then, otherwise)(x, limit, then, otherwise), emit


@inlined
def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, brought within `low` and `high`."""
    return if_above(low, x, low, if_above(x, high, high, x))


@intrinsic
def if_number(_: Any, x: Any, then: Any) -> Any:
    """`then` where x is not NaN, and 0 where it is."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, chosen = _widened(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("ord", value, value), chosen, ir.Constant(chosen.type, None))

    return _widest(x, then)(x, then), emit


@intrinsic
def root(_: Any, x: Any) -> Any:
    """The square root of float64 values."""
    name = f"llvm.sqrt.v{x.lanes}f64" if isinstance(x, Vector) else "llvm.sqrt.f64"

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), args)

    return x(x), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @type_callable(operation)
    def typer(_: Any) -> Any:
        def result(x: Any, y: Any) -> Any:
            widest = _widest(x, y)
            fitting = all(kind == widest or isinstance(kind, types.Number) for kind in (x, y))
            return widest if fitting and isinstance(widest, Vector) else None

        return result

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_widened(context, builder, signature, args), flags=("contract",))

    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(operation, *kinds)(emit)


for _operation, _instruction in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.isub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define(_operation, _instruction)
