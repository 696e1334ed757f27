"""`read_tensor` and `write_tensor`: which format a file has, or is to get."""

import contextlib
import gzip
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastcpd import checks
from fastcpd.io.numpy_reader import NPY_MAGIC, NPZ_MAGIC, Archive, map_npy, read_npy
from fastcpd.io.paths import checked_path, replacing
from fastcpd.io.reading import DEFLATE_RATIO, opened, starts_with
from fastcpd.io.text_reader import read_text
from fastcpd.io.text_writer import as_text
from fastcpd.models import CPModel, as_model, is_model, is_pair
from fastcpd.tensors.coo import COO, as_tensor

_GZIP_MAGIC = b"\x1f\x8b"
_NPZ_ARRAYS = "coords", "values", "shape"


def _sparse_tensor(arrays: Archive, index_base: int | None) -> COO:
    if not set(_NPZ_ARRAYS) <= set(arrays):
        raise ValueError(f"a .npz file needs the arrays {', '.join(_NPZ_ARRAYS)}, but it has {list(arrays)[:8]}")
    coords, values, shape = (arrays[name] for name in _NPZ_ARRAYS)
    if index_base and coords.size:
        coords = checks.coordinates(coords, None).astype(np.int64) - 1
    return COO(coords, values, checks.real_array(shape, "shape", 1).tolist())


def _read(
    file: IO[bytes], most_bytes: int, index_base: int | None, shape: tuple[int, ...] | None
) -> COO | CPModel | np.ndarray:
    if starts_with(file, NPY_MAGIC):
        return read_npy(file, most_bytes)
    if starts_with(file, NPZ_MAGIC):
        return _sparse_tensor(Archive(file, file.seek(0, io.SEEK_END)), index_base)
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        return read_text(text, index_base, shape)


def read_tensor(
    path: str | os.PathLike[str],
    index_base: int | None = None,
    shape: Sequence[int] | None = None,
    *,
    mapped: bool = False,
) -> Any:
    """Read a `.tns`, Tensor Toolbox or GenTen text file, or a `.npy` or `.npz` file.

    The format is told from the content, and any of them may be gzipped.

    Parameters
    ----------
    path : str or path-like
        The file.
    index_base : {0, 1}, optional
        The first index. By default a text file's header may say; else it is 0 if any index
        is 0, and otherwise 1. In a `.npz` file it is 0 by default.
    shape : sequence of int, optional
        For a file with no header, whose largest indices otherwise set the shape. Any other
        file must have this shape.
    mapped : bool, default False
        Whether to map a plain `.npy` file, read-only, and not load it. Other formats are loaded.

    Returns
    -------
    COO, ndarray or CPModel
        A `COO` for a list of entries, an array for a dense tensor, and a model for a `ktensor`.

    Raises
    ------
    ValueError
        If the file is malformed, damaged or too large for memory. For text, the message gives the line.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "x.tns")
    ...     _ = path.write_text("1 1 0.5\\n2 3 4\\n")
    ...     tensor = fc.read_tensor(path)
    >>> tensor.to_dense()
    array([[0.5, 0. , 0. ],
           [0. , 0. , 4. ]])
    """
    index_base = None if index_base is None else checks.integer(index_base, "index_base")
    if index_base not in (0, 1, None):
        raise ValueError(f"index_base must be 0, 1 or None, not {index_base}")
    checks.choice(mapped, "mapped", (True, False))
    lengths = None if shape is None else checks.shape(shape, least=1)
    with opened(path) as (file, size):
        if starts_with(file, _GZIP_MAGIC):
            unzipped: Any = gzip.GzipFile(fileobj=file)
            tensor = _read(unzipped, DEFLATE_RATIO * size, index_base, lengths)
        elif mapped and starts_with(file, NPY_MAGIC) and Path(path).is_file():
            tensor = map_npy(file, size)
        else:
            tensor = _read(file, size, index_base, lengths)
        found = tuple(map(len, tensor.factors)) if isinstance(tensor, CPModel) else tensor.shape
        if lengths not in (None, found):
            raise ValueError(f"it has shape {found}, but shape is given as {lengths}")
    return tensor


def _tensor_or_cp_model(tensor: Any) -> COO | CPModel | np.ndarray:
    if not (is_model(tensor) or is_pair(tensor)):
        return as_tensor(tensor, 1)
    model = as_model(tensor, "tensor")
    if not isinstance(model, CPModel):
        raise TypeError("no tensor format holds a Tucker model; use save, or write to_tensor(model)")
    return model


def write_tensor(path: str | os.PathLike[str], tensor: Any) -> None:
    """Write a dense tensor, a sparse tensor or a CP model. A failed write leaves an old file whole.

    Parameters
    ----------
    path : str or path-like
        A name that ends in `.npy` takes a dense tensor, and `.npz` a sparse one. Any other gets
        Tensor Toolbox text, with a header and one-based. A last `.gz` compresses all but `.npz`.
    tensor : array_like, sparse tensor or CPModel
        What to write. Labels are not written.

    Raises
    ------
    ValueError
        If the format that the name asks for cannot hold `tensor`.
    TypeError
        If `tensor` is not real, or is a Tucker model.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "x.tns")
    ...     fc.write_tensor(path, fc.COO([[0, 2]], [0.5], shape=(2, 3)))
    ...     print(path.read_text(), end="")
    sptensor indices-start-at-one
    2
    2 3
    1
    1 3 0.5
    """
    target, data = checked_path(path), _tensor_or_cp_model(tensor)
    zipped = target.suffix.lower() == ".gz"
    suffix = Path(target.stem if zipped else target.name).suffix.lower()
    if zipped and suffix == ".npz":
        raise ValueError(f"{path}: a .npz file is an archive already, and cannot be gzipped")
    if not isinstance(data, {".npy": np.ndarray, ".npz": COO}.get(suffix, object)):
        raise ValueError(f"{path}: .npy holds a dense tensor and .npz a sparse one; text (.tns) holds these and models")
    with (
        replacing(target) as raw,
        gzip.GzipFile("", "wb", compresslevel=6, fileobj=raw, mtime=0)
        if zipped
        else contextlib.nullcontext(raw) as file,
    ):
        if isinstance(data, np.ndarray) and suffix == ".npy":
            np.save(file, data, allow_pickle=False)
        elif isinstance(data, COO) and suffix == ".npz":
            np.savez(file, coords=np.stack(data._indices, axis=1), values=data.values, shape=np.array(data.shape))
        else:
            file.writelines(piece.encode() for piece in as_text(data))
