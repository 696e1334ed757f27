"""Optional packages, imported when they are first needed."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from typing import Any


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


@contextlib.contextmanager
def importing(package: str, oldest: str, user: str) -> Iterator[None]:
    """Wrap imports from `package`, so that if it is absent or older than `oldest`, the error says what `user` needs."""
    try:
        version = importlib.import_module(package).__version__
        if _release(version) < _release(oldest):
            raise ImportError(f"version {version} is installed")
        yield
    except ImportError as error:
        message = f'{user} needs {package} {oldest} or later ({error}); run: pip install "{package}>={oldest}"'
        raise type(error)(message, name=package) from error


def optional(module: str, extra: str, user: str) -> Any:
    """Import `module`. If it is absent, the error says that `user` needs it, and which `extra` installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        message = f'{user} needs {package}; install it with: pip install "fastcpd-tensor[{extra}]"'
        raise ModuleNotFoundError(message, name=package) from error
