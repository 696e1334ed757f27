"""Read the tensor formats of text: FROSTT and SPLATT `.tns`, and those of Tensor Toolbox, pyttb and GenTen."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.io.lines import LineError, Lines, content_of, fields, is_number
from fastcpd.models import CPModel
from fastcpd.tensors.coo import COO

_KINDS = ("sptensor", "tensor", "matrix", "facmatrix", "ktensor")
_BASES = {"indices-start-at-one": 1, "indices-start-at-zero": 0}
_EXACT_IN_FLOAT = 2**53 - 1  # a larger index that was written as a float may have been rounded


class Options(NamedTuple):
    """The checked arguments of `read_tensor`, and the suffix of the file's name, without any .gz."""

    index_base: int | None = None
    shape: tuple[int, ...] | None = None
    modes: list[str] | str | None = None
    values: list[str] | str | None = None
    order: Any = None
    decimal: str | None = None
    suffix: str = ".txt"

    @property
    def is_tns(self) -> bool:
        return self.suffix in (".tns", "")  # a pipe has no suffix

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse those of the options `names` that were given, since they mean nothing for a file of this `kind`."""
        if given := [name for name in names if getattr(self, name) is not None]:
            raise ValueError(f"it is {kind}, to which {' and '.join(given)} cannot apply")


def keywords(line: str) -> list[str]:
    """The words of a line such as "sptensor", which starts a header. Any other line has none."""
    words = content_of(line).lower().replace(",", " ").replace(";", " ").split()
    return words if words and words[0] in _KINDS and (len(words) == 1 or words[1].startswith("indices-")) else []


def _header_numbers(lines: Lines, what: str, count: int = 1, least: int = 1) -> tuple[int, ...]:
    """A line of the header that holds `count` whole numbers, each at least `least`."""
    content = lines.take(what)
    row = fields(content)
    if len(row) == count and all(is_number(field) and float(field).is_integer() for field in row):
        numbers = tuple(int(field) if field.isdigit() else int(float(field)) for field in row)
        if least <= min(numbers) and max(numbers) <= checks.LONGEST_MODE:
            return numbers
    wanted = f"{count} whole numbers" if count > 1 else "a whole number"
    raise LineError(lines.number, f"expected {what}, {wanted} from {least}, but found {content[:60]!r}")


def _shape(lines: Lines) -> tuple[int, ...]:
    return _header_numbers(lines, "the shape", *_header_numbers(lines, "the number of modes"))


def _values(lines: Lines, count: int) -> np.ndarray:
    """`count` numbers, with as many on each line as on the first."""
    width = len(fields(lines.peek())) or 1
    chunks, _ = lines.rows(width, -(-count // width))
    if (found := sum(map(len, chunks)) * width) != count:
        problem = "the file ends after" if found < count else "there are"
        raise LineError(lines.number, f"{problem} {found} values, but the header promises {count}")
    return np.concatenate([chunk["values"] for chunk in chunks], axis=None)


def _ktensor(lines: Lines) -> CPModel:
    shape, (rank,) = _shape(lines), _header_numbers(lines, "the rank")
    weights, factors = _values(lines, rank), []
    for mode, length in enumerate(shape):
        if lines.take(f"factor {mode}").lower() not in ("matrix", "facmatrix"):
            raise LineError(lines.number, f"expected the word 'matrix', which starts factor {mode}")
        if (found := _shape(lines)) != (length, rank):
            raise LineError(lines.number, f"factor {mode} has shape {found}, but the header needs {(length, rank)}")
        factors.append(_values(lines, length * rank).reshape(length, rank))
    return CPModel(weights, factors)


def _matrix(lines: Lines, order: Any) -> tuple[np.ndarray, str]:
    """Unless each line holds one row, the file does not show the order of its values."""
    shape = _shape(lines)
    if len(shape) == 2 and len(fields(lines.peek())) == shape[1] > 1:
        if order == "F" and shape[0] > 1:
            raise LineError(lines.number + 1, "each line holds a row, but order='F' means column by column")
        order = "C"
    values = _values(lines, math.prod(shape))
    if order is None and max(shape) < len(values):
        raise ValueError(
            "the order of the matrix's values is not shown: pass order='F' if the Tensor Toolbox wrote it "
            "(column by column), or order='C' if pyttb did (row by row)"
        )
    return values.reshape(shape, order=order), "column by column" if order == "F" else "row by row"


def from_indices(coords: np.ndarray, values: np.ndarray, options: Options, lines: Iterable[int]) -> tuple[COO, str]:
    """A tensor from indices as a file has them, and where they start. `coords` is overwritten."""
    shape, base = options.shape, int(coords.all()) if options.index_base is None else options.index_base
    longest = checks.LONGEST_MODE - 1 if coords.dtype.kind == "i" else _EXACT_IN_FLOAT
    row = checks.first_bad_row(coords, [min(length, longest) for length in shape or [longest] * len(coords.T)], base)
    if row is not None:
        wanted = f"an index into shape {shape}" if shape else "an index"
        found = " ".join(f"{index:.17g}" if isinstance(index, float) else str(index) for index in coords[row].tolist())
        raise LineError(next(itertools.islice(lines, row, None)), f"{found} is not {wanted}, counting from {base}")
    coords -= base
    return COO(coords, values, shape), f"indices from {base}"


def _entries(lines: Lines, order: int, count: int | None, options: Options) -> tuple[COO, str]:
    """`count` lines, or all that are left, each with `order` indices and a value."""
    chunks, line_numbers = lines.rows(order + 1, math.inf if count is None else count, indices=order)
    if (found := sum(map(len, chunks))) < (count or 0):
        raise LineError(lines.number, f"the file ends after {found} entries, but the header promises {count}")
    if not found:
        return COO([], [], options.shape), "no entries"
    coords = np.concatenate([chunk["indices"].T for chunk in chunks], axis=1).T
    values = np.concatenate([chunk["values"] for chunk in chunks], axis=None)
    del chunks  # sorting needs the memory
    return from_indices(coords, values, options, line_numbers)


def read_frostt(lines: Lines, options: Options) -> tuple[COO, str]:
    """The tensor in a file with no header, and a description of how it was read."""
    options.refuse("a list of entries", "order")
    width = len(fields(lines.peek()))
    if width < 2:
        raise LineError(lines.number + 1, f"expected indices and a value, or one of {', '.join(_KINDS)}")
    tensor, how = _entries(lines, len(options.shape) if options.shape else width - 1, None, options)
    return tensor, f"FROSTT entries: on each line, {tensor.ndim} {how} and a value"


def read_toolbox(lines: Lines, options: Options) -> tuple[COO | CPModel | np.ndarray, str]:
    """The tensor in a file whose next line starts a header, and a description of how it was read."""
    kind, *marker = keywords(lines.take("the header"))
    options.refuse(f"a {kind} file", "modes", "values", *(() if kind.endswith("matrix") else ("order",)))
    tensor: COO | CPModel | np.ndarray
    if kind == "sptensor":
        if marker and marker[0] not in _BASES:
            raise LineError(lines.number, f"expected {' or '.join(_BASES)}, but found {marker[0][:40]!r}")
        base = _BASES[marker[0]] if marker and options.index_base is None else options.index_base
        shape, (count,) = _shape(lines), _header_numbers(lines, "the number of entries", least=0)
        tensor, how = _entries(lines, len(shape), count, Options(base, shape))
    elif kind == "ktensor":
        tensor, how = _ktensor(lines), "a CP model"
    elif kind == "tensor":
        shape = _shape(lines)
        tensor, how = _values(lines, math.prod(shape)).reshape(shape, order="F"), "first index fastest"
    else:  # only GenTen writes a facmatrix, and always row by row
        tensor, how = _matrix(lines, options.order or ("C" if kind == "facmatrix" else None))
    if lines.peek():
        raise LineError(lines.number + 1, "the file goes on past all that its header promises")
    return tensor, f"Tensor Toolbox {kind}: {how}"
