"""Operations that take floats and vectors alike, so that one formula can serve both."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from fastcpd.runtime.jit import inlined
from fastcpd.runtime.simd import Vector, broadcast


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

    return list(map(widen, signature.args, args))


@intrinsic
def if_above(_: Any, x: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` where x > limit, and `otherwise` elsewhere, NaN included."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _widened(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _widest(x, limit, then, otherwise)(x, limit, then, otherwise), emit


@inlined
def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, brought within those limits."""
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
