"""`read_tensor` and `write_tensor`."""

import contextlib
import gzip
import io
import os
import secrets
import shutil
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fastcpd import checks
from fastcpd.io.text_reader import read_text
from fastcpd.io.text_writer import as_text
from fastcpd.models import CPModel, as_model
from fastcpd.tensors.coo import COO, as_tensor

# What a cut or garbled file raises. NumPy parses the header of a .npy file as Python.
DAMAGE = EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile, SyntaxError, tokenize.TokenError
_NPZ_ARRAYS = "coords", "values", "shape"


def checked_path(path: Any) -> Path:
    """Refuse anything but a name: `open` would take a number for a descriptor."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {type(path).__name__}")
    return Path(path)


def _read_npy(file: Any, mapped: bool) -> np.ndarray:
    try:
        if mapped:
            return np.lib.format.open_memmap(file.name, "r")
        array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"it is not a .npy file of numbers, or is damaged: {error}") from None
    file.read(1)  # gzip checks its sum only on reaching the end
    return array


def _read(file: Any, index_base: int | None, shape: tuple[int, ...] | None, mapped: bool) -> COO | CPModel | np.ndarray:
    """The format is told from the first bytes, whatever the file is called."""
    start = file.peek(6)
    if start.startswith(b"\x1f\x8b"):
        with gzip.GzipFile(fileobj=file) as unzipped:
            return _read(unzipped, index_base, shape, False)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_npy(file, mapped)
    if start.startswith(b"PK\x03\x04"):
        with np.load(file, allow_pickle=False) as arrays:
            if not set(_NPZ_ARRAYS) <= set(arrays):
                raise ValueError(f"a .npz file needs the arrays {', '.join(_NPZ_ARRAYS)}, but it has {list(arrays)}")
            coords = arrays["coords"]
            return COO(coords - np.int64(1) if index_base else coords, arrays["values"], arrays["shape"])
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        return read_text(text, index_base, shape)


def read_tensor(
    path: str | os.PathLike[str],
    index_base: int | None = None,
    shape: Sequence[int] | None = None,
    *,
    mapped: bool = False,
) -> Any:
    """Read a `.tns`, Tensor Toolbox or GenTen text file, plain or gzipped, or a `.npy` or `.npz` file.

    Parameters
    ----------
    path : str or path
    index_base : {0, 1}, optional
        The first index. By default a text file's header may say; else it is 0 if any index
        is 0, and otherwise 1.
    shape : sequence of int, optional
        For a file with no header, whose largest indices otherwise set the shape.
    mapped : bool
        Whether to map a plain `.npy` file, read-only, and not load it. Other formats are loaded.

    Returns
    -------
    COO, ndarray or CPModel
    """
    if index_base is not None and checks.integer(index_base, "index_base") not in (0, 1):
        raise ValueError(f"index_base must be 0, 1 or None, not {index_base}")
    lengths = None if shape is None else checks.shape(shape, least=1)
    with checked_path(path).open("rb") as file:
        try:
            tensor = _read(file, index_base, lengths, mapped and checked_path(path).is_file())
        except DAMAGE as error:
            raise ValueError(f"{path}: it is truncated, or is damaged: {error}") from None
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from None
    found = tuple(map(len, tensor.factors)) if isinstance(tensor, CPModel) else tensor.shape
    if lengths not in (None, found):
        raise ValueError(f"{path}: it has shape {found}, but shape is given as {lengths}")
    return tensor


def writable_target(path: Path) -> Path:
    """The file that `path` leads to, which may be written."""
    target = path.resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"{path} is not a file that may be written")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    return target


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole."""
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


def _writable(tensor: Any) -> COO | CPModel | np.ndarray:
    is_pair = isinstance(tensor, tuple) and len(tensor) == 2 and isinstance(tensor[1], list)
    if not (is_pair or hasattr(tensor, "factors") or hasattr(tensor, "factor_matrices")):
        return as_tensor(tensor, 1)
    model = as_model(tensor, "tensor")
    if not isinstance(model, CPModel):
        raise TypeError("no format holds a Tucker model; write to_tensor(model) instead")
    return model


def write_tensor(path: str | os.PathLike[str], tensor: Any) -> None:
    """Write a dense tensor, a sparse tensor or a CP model. A failed write leaves an old file whole.

    A name that ends in `.npy` takes a dense tensor, and `.npz` a sparse one. Any other gets
    Tensor Toolbox text, with a header and one-based. A last `.gz` compresses all but `.npz`.
    """
    target, data = checked_path(path), _writable(tensor)
    zipped = target.suffix.lower() == ".gz"
    suffix = Path(target.stem if zipped else target.name).suffix.lower()
    if zipped and suffix == ".npz":
        raise ValueError(f"{path}: a .npz file is an archive already, and cannot be gzipped")
    if not isinstance(data, {".npy": np.ndarray, ".npz": COO}.get(suffix, object)):
        raise ValueError(f"{path}: .npy holds a dense tensor and .npz a sparse one; text (.tns) holds these and models")
    with (
        replacing(target) as raw,
        gzip.GzipFile("", "wb", 6, raw, 0) if zipped else contextlib.nullcontext(raw) as file,
    ):
        if isinstance(data, np.ndarray) and suffix == ".npy":
            np.save(file, data, allow_pickle=False)
        elif isinstance(data, COO) and suffix == ".npz":
            np.savez(file, coords=np.stack(data._indices, axis=1), values=data.values, shape=np.array(data.shape))
        else:
            file.writelines(piece.encode() for piece in as_text(data))
