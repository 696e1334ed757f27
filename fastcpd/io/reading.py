"""Open a file that may be damaged, so that every fault in it is a ValueError with its name."""

import contextlib
import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from fastcpd.io.paths import checked_path

DEFLATE_RATIO = 1032  # the highest compression ratio that gzip and zip can reach


class DamageError(ValueError):
    """The file is truncated or corrupt."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"it is truncated, or is damaged: {cause}")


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
