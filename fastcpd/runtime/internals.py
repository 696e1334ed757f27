"""Faster compiling and a safe disk cache, built on Numba's internals. No other module imports those.

Importing this raises if they are not as expected, and `plain` then takes its place.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import itertools
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import config, types
from numba.core import base, caching, codegen, compiler, event, funcdesc, serialize
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import intrinsic

from fastcpd.runtime.target import OPTIONS, VECTOR_BYTES

_LOCATORS = caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator

# What is overridden or called below, with its parameters.
for _function, _parameters in [
    (base.BaseContext.add_linking_libs, "self libs"),
    (base.BaseContext.call_internal, "self builder fndesc sig args"),
    (base.BaseContext.mangler, "self name types abi_tags uid"),
    (caching.IndexDataCacheFile, "cache_path filename_base source_stamp"),
    (caching.NullCache.load_overload, "self sig target_context"),
    (caching.NullCache.save_overload, "self sig cres"),
    *((_locator, "py_func py_file") for _locator in _LOCATORS),
    (caching.FunctionCache, "py_func"),
    (codegen.JITCodeLibrary, "codegen name"),
    (codegen.JITCodeLibrary._finalize_final_module, "self"),
    (codegen.JITCodeLibrary._optimize_final_module, "self"),
    (codegen.JITCodeLibrary._optimize_functions, "self ll_module"),
    (codegen.JITCodeLibrary.add_ir_module, "self ir_module"),
    (compiler.CompileResult._reduce, "self"),
    (compiler.CompilerBase, "typingctx targetctx library args return_type flags locals"),
    (compiler.CompilerBase.compile_extra, "self func"),
    (compiler.DefaultPassBuilder.define_nopython_pipeline, "state name"),
    (cpu_target.options.parse_as_flags, "flags options"),
    (event.install_listener, "kind listener"),
    (funcdesc.default_mangler, "name argtypes abi_tags uid"),
    (serialize.dumps, "obj"),
]:
    if list(inspect.signature(_function).parameters) != _parameters.split():
        raise ImportError(f"the parameters of {_function.__qualname__} have changed")
_rebuild = compiler.CompileResult._rebuild
if not all(hasattr(compiler.Flags, flag) for flag in ("forceinline", "no_compile", "no_cpython_wrapper", "nrt")):
    raise ImportError("the compiler's flags have changed")


def _digest(*chunks: bytes) -> str:
    return hashlib.sha256(b"".join(chunks)).hexdigest()[:24]


# Numba watches only the file that defines a function, but ours take code from each other's.
_FILES = [path for layer in ("runtime", "kernels") for path in (Path(__file__).parents[1] / layer).rglob("*.py")]
_SOURCES = _digest(*map(Path.read_bytes, sorted(_FILES)))


def _identity(function: Any, kinds: Any) -> str:
    """A hash of all that decides the code of a module-level `function` for these argument types."""
    settings = _SOURCES, VECTOR_BYTES, bool(config.BOUNDSCHECK), numba.__version__, sys.implementation.cache_tag
    return _digest(repr((function.__module__, function.__qualname__, *map(str, kinds), settings)).encode())


class _HelperLibrary(codegen.JITCodeLibrary):
    """Code that is only linked into its callers.

    `njit` would optimise it and make machine code, and then do both again in each caller, which doubles the time.
    """

    compact = False

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            for attribute in ("optsize", "noinline") if self.compact and not function.is_declaration else ():
                function.attributes.add(attribute)
        super().add_ir_module(module)

    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):
    """Code that exports only the symbols that hold its name, which is an `_identity`.

    Numba tells functions apart by counters and addresses that each process assigns in its own order. If code
    cached by two processes exported such names, one function could be taken for another.
    """

    def _finalize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not (function.is_declaration or self.name in function.name or function.name.startswith("NRT_")):
                function.linkage = "internal"  # Numba finds NRT's by name, to prune reference counts
        for variable in self._final_module.global_variables:
            if "NumbaEnv" in variable.name and self.name not in variable.name:
                variable.name, variable.linkage = "", "internal"  # only a call from Python reads one
        super()._finalize_final_module()


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        if not self.state.flags.nrt:  # code that cannot allocate has no closures or array expressions to look for
            manager.passes = [each for each in manager.passes if each[0] not in (InlineClosureLikes, NopythonRewrites)]
            manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        state, collecting = self.state, gc.isenabled()
        if state.library is None:  # it is not a helper
            identity, own_name = _identity(function, state.args), f"{function.__module__}.{function.__qualname__}"

            def mangler(name: str, kinds: Any, **tags: Any) -> str:
                own = name.endswith(own_name)
                return funcdesc.default_mangler(name, () if own else kinds, **{"uid": identity} if own else tags)

            state.targetctx.mangler, state.library = mangler, _KernelLibrary(state.targetctx.codegen(), identity)
            state.library.enable_object_caching()
        gc.disable()  # looking for garbage among the compiler's many objects would take a twentieth of its time
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


@functools.cache
def _cache_folders() -> list[str]:
    """Numba's cache folders in its order, up to the first that is writable. Numba itself reads only that one."""
    usual = [locator(_digest, __file__).get_cache_path() for locator in _LOCATORS[0 if config.CACHE_DIR else 1 :]]
    try:
        writable = caching.FunctionCache(_digest).cache_path
    except RuntimeError:
        return usual
    return [*itertools.takewhile(lambda folder: folder != writable, usual), writable]


class _Cache(caching.NullCache):
    """A pair of files for each signature, with a checksum.

    Under Numba's shared index, two processes that compile different signatures at once both claim data file 1.
    """

    def __init__(self, function: Any) -> None:
        self._function = function

    def _files(self, kinds: Any, context: Any) -> list[Any]:
        tag = _digest(repr((_identity(self._function, kinds), context.codegen().magic_tuple())).encode())
        name = f"{self._function.__qualname__}-{tag}"
        return [caching.IndexDataCacheFile(folder, name, _SOURCES) for folder in _cache_folders()]

    def load_overload(self, kinds: Any, context: Any) -> Any:
        context.refresh()
        for file in self._files(kinds, context):
            try:
                checksum, code = file.load(kinds)
                parts = pickle.loads(code) if checksum == _digest(code) else None
            except Exception:  # missing or damaged, and unpickling may raise anything
                continue
            if parts:
                return _rebuild(context, *parts)
        return None

    def save_overload(self, kinds: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        file, code = self._files(kinds, result.target_context)[-1], serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):  # a full or read-only disk only costs the next process a compile
            file.flush()  # `save` would read a damaged index
            file.save(kinds, (_digest(code), code))


def dispatcher(function: Callable[..., Any], allocates: bool, **options: Any) -> Any:
    """`njit` for a module-level function, cached on disk."""
    options |= {"_nrt": allocates, "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
    compiled = numba.njit(**OPTIONS, **options)(function)
    if _FILES:  # in an archive there are none, and a change would go unseen
        compiled._cache = _Cache(function)
    return compiled


def _without_literals(kind: Any) -> Any:
    """Each literal value would cost a compile of its own."""
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_without_literals, kind)), getattr(kind, "instance_class", None))
    return types.unliteral(kind)


def _caller(name: str, compiled: Callable[[tuple[Any, ...]], Any], link: bool) -> Any:
    """An intrinsic that calls `compiled(argument types)`, and may `link` a copy of that into the caller."""

    def call(_: Any, *args: Any) -> Any:
        kinds = tuple(map(_without_literals, args))
        callee = compiled(kinds)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            context.add_linking_libs([callee.library] if link else [])
            items = [builder.extract_value(*values, i) for i in range(len(kinds))]
            return context.call_internal(builder, callee.fndesc, callee.signature, items)

        return callee.signature.return_type(types.StarArgTuple.from_types(kinds)), emit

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
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _HelperLibrary(context.codegen(), function.__qualname__)
        flags.forceinline, library.compact = inline, compact
        return _Compiler(cpu_target.typing_context, context, library, kinds, None, flags, {}).compile_extra(function)

    call = _caller(function.__name__, compiled, link=True)
    call.py_func = function
    return call


def by_symbol(worker: Any) -> Any:
    """A call to the loaded machine code of a dispatcher. Under `prange`, a copy would be optimised three more times."""
    return _caller(worker.__name__, lambda kinds: worker.overloads[kinds], link=False)


class _Listener(event.Listener):
    def __init__(self, report: Callable[[int], None]) -> None:
        self._report = report

    def on_start(self, _: Any) -> None:
        self._report(1)

    def on_end(self, _: Any) -> None:
        self._report(-1)


def listen(kind: str, report: Callable[[int], None]) -> contextlib.AbstractContextManager[Any]:
    """Within the block, call `report(1)` when one of Numba's events of that kind starts, and `report(-1)` after."""
    return event.install_listener(kind, _Listener(report))
