"""Open a path. Every fault in a file that is read names it, and a failed write leaves the old file intact."""

import contextlib
import csv
import gzip
import io
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

DEFLATE_RATIO = 1032  # the highest compression ratio that gzip and zip can reach


class DamageError(ValueError):
    """The file is truncated or corrupt."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"it is truncated, or is damaged: {cause}")


def checked_path(path: Any) -> Path:
    """`path` as a `Path`. A number is refused, since `open` would take it for a file descriptor."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {type(path).__name__}")
    return Path(path)


@contextlib.contextmanager
def opened(path: Any) -> Iterator[tuple[IO[bytes], int]]:
    """The open file and its size. A pipe is read into memory, so that one can seek in it."""
    with checked_path(path).open("rb") as source:
        file = source if source.seekable() else io.BytesIO(source.read())
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        try:
            yield file, size
        except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile) as error:
            raise ValueError(f"{path}: {DamageError(str(error) or 'it ends early')}") from None
        except (ValueError, TypeError, csv.Error) as error:
            raise ValueError(f"{path}: {error}") from None


def starts_with(file: IO[bytes], magic: bytes) -> bool:
    """Whether `file` begins with `magic`. It must be at its start, and is left there."""
    found = file.read(len(magic))
    file.seek(0)
    return found == magic


def writable_target(path: Path) -> Path:
    """The file that `path` resolves to, after checking that it may be written."""
    target = path.resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"{path} is not a file that may be written")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    return target


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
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
