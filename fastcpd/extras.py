"""Optional packages, imported when they are first needed."""

import importlib
from typing import Any


def optional(module: str, extra: str, user: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        message = f'{user} needs {package}; install it with: pip install "fastcpd-tensor[{extra}]"'
        raise ModuleNotFoundError(message, name=package) from error
