"""Calls between compiled functions, arranged so that LLVM works on each piece of code once.

`njit` optimises a function and turns it into machine code, then does both again inside every
caller, and three times more under a `prange`. Avoiding that halves the time to compile.
"""

import functools
import gc
import hashlib
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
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


class LeanCompiler(compiler.CompilerBase):
    """Numba's pipeline, without the passes that look for closures and array expressions. Kernels have none."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0] not in (InlineClosureLikes, NopythonRewrites)]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        """Compiling makes so many objects that looking for garbage among them would take a twentieth of its time."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _Compact(_ForLinking):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            for attribute in () if function.is_declaration else ("optsize", "noinline"):
                function.attributes.add(attribute)
        super().add_ir_module(module)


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


def helper(function: Callable[..., Any], inline: bool = False, compact: bool = False) -> Any:
    """Make `function` callable from kernels, with positional arguments. It may not allocate.

    A `compact` one is neither inlined nor unrolled, for where that would only take time to compile.
    """

    @functools.cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, OPTIONS | {"nopython": True, "_nrt": False})
        flags.no_compile = flags.no_cpython_wrapper = True
        flags.forceinline = inline
        library = (_Compact if compact else _ForLinking)(context.codegen(), function.__qualname__)
        pipeline = LeanCompiler(cpu_target.typing_context, context, library, kinds, None, flags, {})
        return pipeline.compile_extra(function)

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
