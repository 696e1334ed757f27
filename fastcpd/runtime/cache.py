"""Numba's disk cache, made safe for kernels that span files and for processes that race."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from numba import config
from numba.core.caching import FunctionCache, IndexDataCacheFile


def _digest(*chunks: bytes) -> str:
    return hashlib.sha256(b"".join(chunks)).hexdigest()[:16]


# Numba watches only the file that defines a function, but ours inline code from each other.
_SOURCES = _digest(
    *(
        path.read_bytes()
        for layer in ("runtime", "kernels")
        for path in sorted((Path(__file__).parents[1] / layer).rglob("*.py"))
    )
)


class _FilePerSignature:
    """Gives each signature an index of its own.

    Under a shared index, two processes that compile different signatures at once both claim
    data file 1, and one of them can end up filed under the other's signature.
    """

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    def _file(self, key: Any) -> IndexDataCacheFile:
        tag = _digest(repr((key, _SOURCES, bool(config.BOUNDSCHECK))).encode())
        return IndexDataCacheFile(self._folder, f"{self._name}-{tag}", _SOURCES)

    def load(self, key: Any) -> Any:
        return self._file(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next process a compile
            self._file(key).save(key, data)


def enable_cache(dispatcher: Any) -> None:
    """Cache `dispatcher` on disk, if there is a folder to write to."""
    try:
        cache: Any = FunctionCache(dispatcher.py_func)
    except RuntimeError:
        return
    cache._cache_file = _FilePerSignature(cache.cache_path, cache._impl.filename_base)
    dispatcher._cache = cache
