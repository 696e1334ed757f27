"""`read_tensor` and `write_tensor`: choose a file's format, and call its reader or writer."""

import contextlib
import functools
import gzip
import io
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np

from fastcpd import checks
from fastcpd.io.delimited import Head, check_points, is_text
from fastcpd.io.lines import LineError, Lines, content_of, fields, is_number
from fastcpd.io.numpy_reader import NPY_MAGIC, NPZ_MAGIC, Archive, map_npy, read_npy
from fastcpd.io.paths import DEFLATE_RATIO, checked_path, opened, replacing, starts_with
from fastcpd.io.tables import read_table
from fastcpd.io.text_reader import Options, keywords, read_frostt, read_toolbox
from fastcpd.io.text_writer import as_text
from fastcpd.models import CPModel, as_model, is_model, is_pair
from fastcpd.tensors.coo import COO, as_tensor

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_LEVEL = 6  # the gzip program's default; Python's 9 is slower, for files that are hardly smaller
_NPZ_ARRAYS = "coords", "values", "shape"
_HEAD_LINES = 100  # lines in which a header is looked for: more than any block of titles, and quick to split

Tensor = COO | CPModel | np.ndarray


def _sparse_tensor(arrays: Archive, index_base: int | None) -> COO:
    if not set(_NPZ_ARRAYS) <= set(arrays):
        raise ValueError(f"a .npz file needs the arrays {', '.join(_NPZ_ARRAYS)}, but it has {list(arrays)[:8]}")
    coords, values, shape = (arrays[name] for name in _NPZ_ARRAYS)
    if index_base and coords.size:
        coords = checks.coordinates(coords, None).astype(np.int64) - 1
    return COO(coords, values, checks.real_array(shape, "shape", 1).tolist())


def _read_text(text: TextIO, options: Options) -> tuple[Tensor, str]:
    """A file with a keyword is Tensor Toolbox text, plain numbers between spaces are FROSTT's, and the rest tables."""
    with_content = ((number, line) for number, line in enumerate(text, 1) if content_of(line))
    first_lines = dict(itertools.islice(with_content, _HEAD_LINES))
    text.seek(0)
    if not first_lines or "\0" in next(iter(first_lines.values())):
        raise ValueError("there are no numbers in it, read as UTF-8 text")
    for number, line in first_lines.items():
        if line.lower().startswith("%%matrixmarket"):
            raise LineError(number, "this is a Matrix Market file; read it with scipy.io.mmread")
        if keywords(line):
            if options.decimal == ",":
                raise ValueError("it has a Tensor Toolbox header, so a point in it can only be a decimal point")
            if options.decimal is None and any(";" in content_of(line) for line in first_lines.values()):
                check_points((at, cell) for at, line in enumerate(text, 1) for cell in fields(content_of(line)))
                text.seek(0)
            return read_toolbox(Lines(text, number), options)
        if is_number(fields(content_of(line))[0]):
            break
    head = Head.of(first_lines, options.modes if isinstance(options.modes, list) else [])
    is_spaced = head.separator == " " or (head.separator == "\t" and options.is_tns)
    has_words = head.has_names and any(map(is_text, head.rows[0]))
    is_quoted = first_lines[head.start].startswith('"')  # as R writes the numbers of its rows
    is_table = has_words or is_quoted or options.suffix in (".csv", ".tsv")
    if is_spaced and not is_table and (options.modes, options.values) == (None, None) and options.decimal != ",":
        return read_frostt(Lines(text, head.start), options)
    options.refuse("a table", "order")
    return read_table(text, head, options)


def _read(file: IO[bytes], most_bytes: int, options: Options, mapped: bool = False) -> tuple[Tensor, str]:
    if not (starts_with(file, NPY_MAGIC) or starts_with(file, NPZ_MAGIC)):
        with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
            return _read_text(text, options)
    options.refuse("a NumPy file", "modes", "values", "order", "decimal")
    if starts_with(file, NPY_MAGIC):
        return (map_npy if mapped else read_npy)(file, most_bytes), "a NumPy array"
    tensor = _sparse_tensor(Archive(file, file.seek(0, io.SEEK_END)), options.index_base)
    return tensor, f"NumPy arrays of entries, with indices from {options.index_base or 0}"


def _column_name(name: Any, argument: str) -> str:
    if not isinstance(name, str | int | np.integer) or isinstance(name, bool):
        raise TypeError(f"{argument} must name columns, by text or by number, but has {name!r}")
    return str(name)


def _options(index_base: Any, shape: Any, modes: Any, values: Any, order: Any, decimal: Any) -> Options:
    index_base = None if index_base is None else checks.integer(index_base, "index_base")
    if index_base not in (0, 1, None):
        raise ValueError(f"index_base must be 0, 1 or None, not {index_base}")
    for value, name, choices in (order, "order", ("C", "F")), (decimal, "decimal", (".", ",")):
        if value is not None:
            checks.choice(value, name, choices)
    if np.iterable(values) and not isinstance(values, str):
        values = [_column_name(name, "values") for name in checks.sequence(values, "values", "column names")]
    elif values is not None:
        values = _column_name(values, "values")
    if not (modes is None or (isinstance(modes, str) and modes == "matrix")):
        modes = [_column_name(name, "modes") for name in checks.sequence(modes, "modes", "column names, or 'matrix'")]
        if not modes or len(set(modes)) < len(modes) or values in modes:
            raise ValueError(f"modes must name one or more different columns, other than values, but is {modes}")
    return Options(index_base, None if shape is None else checks.shape(shape, least=1), modes, values, order, decimal)


def read_and_describe(path: Any, mapped: bool, **arguments: Any) -> tuple[Tensor, str]:
    """The result of `read_tensor`, which lists the `arguments`, and a line that says how the file was read."""
    checks.choice(mapped, "mapped", (True, False))
    suffix = Path(checked_path(path).name.lower().removesuffix(".gz")).suffix
    options = _options(**arguments)._replace(suffix=suffix)
    with opened(path) as (file, size):
        if starts_with(file, _GZIP_MAGIC):
            unzipped: Any = gzip.GzipFile(fileobj=file)
            tensor, how = _read(unzipped, DEFLATE_RATIO * size, options)
        else:
            tensor, how = _read(file, size, options, mapped and Path(path).is_file())
        found = tuple(map(len, tensor.factors)) if isinstance(tensor, CPModel) else tensor.shape
        if options.shape not in (None, found):
            raise ValueError(f"it has shape {found}, but shape is given as {options.shape}")
    return tensor, how


def read_tensor(
    path: str | os.PathLike[str],
    index_base: int | None = None,
    shape: Sequence[int] | None = None,
    *,
    modes: Sequence[str | int] | str | None = None,
    values: Sequence[str | int] | str | int | None = None,
    order: str | None = None,
    decimal: str | None = None,
    mapped: bool = False,
) -> Any:
    """Read a `.tns`, Tensor Toolbox or GenTen text file, a table such as a CSV file, or a `.npy` or `.npz` file.

    The content shows the format, and any file may be gzipped. A file that could be read in two ways is
    refused, and the error says which argument to pass.

    Parameters
    ----------
    path : str or path-like
        The file.
    index_base : {0, 1}, optional
        The first index. If neither this nor the header gives it, it is 0 if any index is 0, and
        otherwise 1. In a `.npz` file it is 0 by default.
    shape : sequence of int, optional
        The shape of a file with no header, which is otherwise the smallest that holds its indices.
        Any other file must have this shape.
    modes : sequence of column names, or "matrix", optional
        For a table, the column of each mode; each row is then one entry. Columns hold labels, as in
        `COO.from_frame`, unless they are named like i, j, k, or `index_base` or `shape` is given.
        "matrix" reads the table itself as a matrix. Columns without names are numbered from 0.
    values : column name, optional
        The column that holds the entries' values, in which NA and empty cells are missing. By default it is
        the one named "value" or "count"; without one, rows are counted. For a matrix, a list of its columns.
    order : {"C", "F"}, optional
        For a `matrix` file with one value on each line: "C" from pyttb, or "F" from the Tensor Toolbox.
    decimal : {".", ","}, optional
        A table's decimal mark. The other mark may then separate thousands.
    mapped : bool, default False
        Whether to memory-map a plain `.npy` file, read-only. Other formats are always loaded.

    Returns
    -------
    COO, ndarray or CPModel
        A `COO` for a list of entries, an array for a dense tensor, and a model for a `ktensor`.

    Raises
    ------
    ValueError
        If the file is malformed, ambiguous or too large for memory. For text, the message gives the line.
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
    return read_and_describe(
        path, mapped, index_base=index_base, shape=shape, modes=modes, values=values, order=order, decimal=decimal
    )[0]


def _tensor_or_cp_model(tensor: Any) -> Tensor:
    if not (is_model(tensor) or is_pair(tensor)):
        return as_tensor(tensor, 1)
    model = as_model(tensor, "tensor")
    if not isinstance(model, CPModel):
        raise TypeError("no tensor format holds a Tucker model; use save, or write to_tensor(model)")
    return model


def write_tensor(path: str | os.PathLike[str], tensor: Any) -> None:
    """Write a dense tensor, a sparse tensor or a CP model. If writing fails, an existing file is left intact.

    Parameters
    ----------
    path : str or path-like
        The suffix chooses the format: `.npy` for a dense tensor, `.npz` for a sparse one, and otherwise
        Tensor Toolbox text with one-based indices. Add `.gz` to compress any but `.npz`.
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
    compressing: Any = functools.partial(gzip.GzipFile, "", "wb", _GZIP_LEVEL, mtime=0)
    with replacing(target) as raw, compressing(raw) if zipped else contextlib.nullcontext(raw) as file:
        if isinstance(data, np.ndarray) and suffix == ".npy":
            np.save(file, data, allow_pickle=False)
        elif isinstance(data, COO) and suffix == ".npz":
            np.savez(file, coords=np.stack(data.indices, axis=1), values=data.values, shape=np.array(data.shape))
        else:
            file.writelines(piece.encode() for piece in as_text(data))
