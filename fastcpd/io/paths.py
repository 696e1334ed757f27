"""Check paths, and write files atomically, so that a failed write leaves the old file intact."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO


def checked_path(path: Any) -> Path:
    """`path` as a `Path`. A number is refused, since `open` would take it for a file descriptor."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {type(path).__name__}")
    return Path(path)


def writable_target(path: Path) -> Path:
    """The file that `path` resolves to, after checking that it may be written."""
    target = path.resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"{path} is not a file that may be written")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    return target


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A temporary file that replaces `path` once it is complete."""
    target = writable_target(path)
    draft = target.with_name(f".fastcpd-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
