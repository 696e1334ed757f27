"""Read FROSTT and SPLATT `.tns` files, and the text formats of Tensor Toolbox, pyttb and GenTen."""

import math
import re
from typing import TextIO

import numpy as np

from fastcpd import checks
from fastcpd.io.lines import LineError, Lines, fields, is_number, separator_of
from fastcpd.models import CPModel
from fastcpd.tensors.coo import COO

_KINDS = ("sptensor", "tensor", "matrix", "facmatrix", "ktensor")
_BASES = {"indices-start-at-one": 1, "indices-start-at-zero": 0}
_VALUE_NAMES = {"value", "values", "val", "vals", "count", "counts"}


def _header_numbers(lines: Lines, what: str, count: int = 1, least: int = 1) -> tuple[int, ...]:
    """A line of the header."""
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
    table = lines.table(width, -(-count // width))
    if len(table) * width != count:
        found = "the file ends after" if len(table) * width < count else "there are"
        raise LineError(lines.number, f"{found} {len(table) * width} values, but the header promises {count}")
    return np.concatenate([chunk["values"] for chunk in table.chunks], axis=None)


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


def _entries(lines: Lines, order: int, count: int | None, shape: tuple[int, ...] | None, base: int | None) -> COO:
    table = lines.table(order + 1, math.inf if count is None else count, indices=order)
    if count is not None and len(table) < count:
        raise LineError(lines.number, f"the file ends after {len(table)} entries, but the header promises {count}")
    if not len(table):
        return COO([], [], shape)
    coords = np.concatenate([chunk["indices"].T for chunk in table.chunks], axis=1).T
    values = np.concatenate([chunk["values"] for chunk in table.chunks], axis=None)
    table.chunks.clear()

    base = int(coords.all()) if base is None else base
    # An index that was read as a float is exact only below 2^53.
    longest = checks.LONGEST_MODE - 1 if coords.dtype.kind == "i" else 2**53 - 1
    row = checks.first_bad_row(coords, [min(length, longest) for length in shape or [longest] * order], base)
    if row is not None:
        wanted = f"an index into shape {shape}" if shape else "an index"
        found = " ".join(f"{index:.17g}" if isinstance(index, float) else str(index) for index in coords[row].tolist())
        raise LineError(table.line_of(row), f"{found} is not {wanted}, counting from {base}")
    coords -= base
    return COO(coords, values, shape)


def _check_column_names(names: list[str], number: int, count: int) -> None:
    """Refuse names that show the `count` columns to be other than indices and then a value."""
    if not names[0]:
        raise LineError(number, "the first column has no name; if it only numbers the rows, remove it")
    if len(names) > count:
        raise LineError(number, f"there are {len(names)} column names, over rows of {count} numbers")
    of_values = [name for name in names if name.lower() in _VALUE_NAMES]
    if len(names) == count and of_values and names[-1] not in of_values:
        raise LineError(number, f"the values must be the last column; move {of_values[0]!r} there, or rename it")


def _check_titles(titles: list[tuple[str, int]], row: str) -> None:
    """Refuse a line above the first `row` if it shows that the entries would be misread, or may be one of them."""
    count, separator, has_tabs = len(fields(row)), separator_of(row), "\t" in row
    for title, number in titles:
        names = fields(title)
        if title.lower().startswith("%%matrixmarket"):
            raise LineError(number, "this is a Matrix Market file; read it with scipy.io.mmread")
        if len(names) == count and is_number(names[-1]):
            raise LineError(number, f"{names[0][:40]!r} is not a number")
        if separator and separator_of(title) == separator:
            _check_column_names(names, number, count)
        elif has_tabs and "\t" in title:
            names = re.split(r"\t+", title)
            # The tab after an empty first name is white space, and was stripped.
            _check_column_names(["", *names] if len(names) == count - 1 else names, number, count)


def _keywords(lines: Lines) -> list[str]:
    """The words of the header's first line, or none. Titles and column names are passed over."""
    titles: list[tuple[str, int]] = []
    while content := lines.peek():
        words = content.lower().replace(",", " ").replace(";", " ").split()
        if words and words[0] in _KINDS and (len(words) == 1 or words[1].startswith("indices-")):
            lines.take("the header")
            return words
        if 2 * sum(map(is_number, words)) >= len(words) or is_number(words[0]):
            _check_titles(titles, content)
            return []
        titles.append((lines.take("a title"), lines.number))
    raise ValueError("there are no numbers in it, read as UTF-8 text")


def _headerless(lines: Lines, shape: tuple[int, ...] | None, base: int | None) -> COO:
    first = fields(lines.peek())
    if len(first) < 2:
        raise LineError(lines.number + 1, f"expected indices and a value, or one of {', '.join(_KINDS)}")
    if base is None and separator_of(lines.peek()) and first == [str(column) for column in range(len(first))]:
        raise LineError(lines.number + 1, "these may be column numbers; remove them, or give index_base=0 to keep them")
    return _entries(lines, len(shape) if shape else len(first) - 1, None, shape, base)


def read_text(file: TextIO, index_base: int | None, shape: tuple[int, ...] | None) -> COO | CPModel | np.ndarray:
    """The tensor in `file`. `shape` is for a file with no header."""
    lines = Lines(file)
    tensor: COO | CPModel | np.ndarray
    match _keywords(lines):
        case []:
            tensor = _headerless(lines, shape, index_base)
        case ["sptensor", *marker]:
            if marker and marker[0] not in _BASES:
                raise LineError(lines.number, f"expected {' or '.join(_BASES)}, but found {marker[0][:40]!r}")
            base = _BASES[marker[0]] if marker and index_base is None else index_base
            shape, (count,) = _shape(lines), _header_numbers(lines, "the number of entries", least=0)
            tensor = _entries(lines, len(shape), count, shape, base)
        case ["ktensor", *_]:
            tensor = _ktensor(lines)
        case [kind, *_]:
            shape = _shape(lines)
            tensor = _values(lines, math.prod(shape)).reshape(shape, order="F" if kind == "tensor" else "C")
    if lines.peek():
        raise LineError(lines.number + 1, "the file goes on past all that its header promises")
    lines.check_points()
    return tensor
