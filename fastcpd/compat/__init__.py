"""Run other libraries' solvers on our kernels. Each adapter imports its library when it is first used."""

import importlib
from types import ModuleType

__all__ = ["pyttb", "tensorly"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
