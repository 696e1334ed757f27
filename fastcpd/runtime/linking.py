"""Calls between compiled functions, arranged so that LLVM works on each piece of code once.

`njit` optimises a function and turns it into machine code, then does both again inside every
caller, and three times more under a `prange`. Avoiding that halves the time to compile.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

# Full fastmath would assume that there are no NaNs.
OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _ForLinking(JITCodeLibrary):
    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _plain(kind: Any) -> Any:
    """The type without its literal values, each of which would cost a compile of its own."""
    return types.Tuple([_plain(item) for item in kind]) if isinstance(kind, types.BaseTuple) else types.unliteral(kind)


def _variadic(name: str, typed: Callable[[tuple[Any, ...]], tuple[Any, Callable[..., Any]]]) -> Any:
    """An intrinsic of any arguments. `typed` takes their types to a result type and an emitter."""

    def call(_: Any, *args: Any) -> Any:
        kinds = tuple(map(_plain, args))
        result, emit = typed(kinds)
        signature = result(types.StarArgTuple.from_types(kinds))
        return signature, lambda context, builder, _, values: emit(
            context, builder, cgutils.unpack_tuple(builder, *values)
        )

    call.__name__ = call.__qualname__ = name
    return intrinsic(call)


def helper(function: Callable[..., Any], inline: bool = False) -> Any:
    """Make `function` callable from kernels, with positional arguments. It may not allocate."""

    @functools.cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, OPTIONS | {"nopython": True, "_nrt": False})
        flags.no_compile = flags.no_cpython_wrapper = True
        flags.forceinline = inline
        library = _ForLinking(context.codegen(), function.__qualname__)
        return compiler.compile_extra(cpu_target.typing_context, context, function, kinds, None, flags, {}, library)

    def typed(kinds: tuple[Any, ...]) -> tuple[Any, Callable[..., Any]]:
        result = compiled(kinds)

        def emit(context: Any, builder: Any, args: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, result.signature, args)

        return result.signature.return_type, emit

    call = _variadic(function.__name__, typed)
    call.py_func = function
    return call


def _symbol(worker: Any, kinds: tuple[Any, ...]) -> str:
    return f"{worker.__module__}.{worker.__name__}.{hashlib.sha256(repr(kinds).encode()).hexdigest()[:16]}"


def publish(worker: Any, kinds: tuple[Any, ...]) -> None:
    """Compile or load the dispatcher `worker` for these types, so that `by_name` finds it."""
    worker.compile(kinds)
    result = worker.overloads[kinds]
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(_symbol(worker, kinds), address)


def by_name(worker: Any) -> Any:
    """A call to the published machine code of `worker`, which returns nothing and never raises."""

    def typed(kinds: tuple[Any, ...]) -> tuple[Any, Callable[..., Any]]:
        def emit(context: Any, builder: Any, args: Any) -> Any:
            kind = context.call_conv.get_function_type(types.none, kinds)
            function = cgutils.get_or_insert_function(builder.module, kind, _symbol(worker, kinds))
            return context.call_conv.call_function(builder, function, types.none, kinds, args)[1]

        return types.none, emit

    return _variadic(worker.__name__, typed)
