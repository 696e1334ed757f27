"""What must hold of any file. Each target says whether the file was accepted, and raises only for a fault."""

import contextlib
import gzip
import io
import math
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import fastcpd as fc
from fastcpd.io import delimited, lines
from fastcpd.io.files import read_and_describe
from fastcpd.io.text_reader import Options

OPTIONS = [{}, {}, {}, {"index_base": 0}, {"index_base": 1}, {"shape": (3, 2, 4)}, {"mapped": True}]
OPTIONS += [{"modes": "matrix"}, {"modes": ["k", "i"]}, {"values": "value"}, {"decimal": ","}, {"order": "F"}]
MOST_CELLS = 10**4  # a larger model is not used, since that would slow the search


class HangError(Exception):
    pass


def _hang(*_: Any) -> None:
    raise HangError


@contextlib.contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    signal.signal(signal.SIGVTALRM, _hang)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _read(reader: Callable[..., Any], path: Path, **options: Any) -> Any:
    """The result, or None if the file is refused with an error that names it."""
    try:
        with _cpu_limit(3):
            return reader(path, **options)
    except ValueError as error:
        if not str(error).startswith(f"{path}: "):
            raise
        return None


def _options(path: Path) -> dict[str, Any]:
    return {} if path.name.startswith("seed") else OPTIONS[path.stat().st_size % len(OPTIONS)]


def _unzipped(path: Path) -> bytes:
    data = path.read_bytes()
    return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).removeprefix(b"\xef\xbb\xbf")


def _contents(tensor: Any) -> list[Any]:
    if isinstance(tensor, fc.COO):
        return [tensor.shape, tensor.coords, tensor.values]
    return [tensor[0], *tensor.factors] if isinstance(tensor, tuple) else [tensor]


def _assert_same(found: Any, expected: Any) -> None:
    assert type(found) is type(expected)
    for ours, theirs in zip(_contents(found), _contents(expected), strict=True):
        assert np.array_equal(ours, theirs, equal_nan=True)


def text(path: Path) -> bool:
    """Neither short chunks nor comments, which send lines to the slower parser, change the result."""
    options = _options(path)
    found = _read(read_and_describe, path, **dict.fromkeys(Options._fields[:-1]) | {"mapped": False} | options)
    if found is None:
        return False
    tensor, how = found
    with mock.patch.object(lines, "CHUNK", 2), mock.patch.object(delimited, "CHUNK", 2):
        _assert_same(fc.read_tensor(path, **options), tensor)
    if how.startswith("Tensor Toolbox"):
        data, path = _unzipped(path), path.with_name("commented")
        path.write_bytes(b"".join(line + b" # c\n" for line in data.splitlines()))
        _assert_same(fc.read_tensor(path, **options), tensor)
    repr(tensor)
    return True


def numpy(path: Path) -> bool:
    """The result is what NumPy finds in the file."""
    options = _options(path)
    tensor = _read(fc.read_tensor, path, **options)
    if tensor is None:
        return False
    repr(tensor)
    data = _unzipped(path)
    if data.startswith(b"\x93NUMPY"):
        array = np.load(io.BytesIO(data))
        assert (tensor.dtype, tensor.shape, tensor.tobytes()) == (array.dtype, array.shape, array.tobytes())
    elif data.startswith(b"PK\x03\x04"):
        arrays = np.load(io.BytesIO(data))
        coords = arrays["coords"].astype(np.int64) - options.get("index_base", 0)
        _assert_same(tensor, fc.COO(coords, arrays["values"], arrays["shape"]))
    return True


def load(path: Path) -> bool:
    """What is loaded can be printed, saved again and used."""
    fit = _read(fc.load, path)
    if fit is None:
        return False
    model, copy = getattr(fit, "model", fit), io.BytesIO()
    repr(fit), repr(getattr(fit, "labels", None))
    with mock.patch("fastcpd.io.fits.replacing", return_value=contextlib.nullcontext(copy)):
        fc.save("unused", fit)
    if math.prod(map(len, model.factors)) > MOST_CELLS:
        return True
    with _cpu_limit(60):  # a kernel may have to be compiled
        tensor = np.ones_like(fc.to_tensor(model))
        for call in (fc.project, fc.impute, fc.outliers, lambda fit, _: fc.to_xarray(fit)) if fit is not model else ():
            with contextlib.suppress(ValueError, TypeError):
                call(fit, tensor)
    return True


TARGETS = {"text": text, "numpy": numpy, "load": load}
