"""Read a table as a tensor: its rows as entries, or its cells as a matrix."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastcpd.io.delimited import LISTED, SEPARATORS, VALUE_NAME, Head, Table, is_missing, is_text
from fastcpd.io.lines import LineError, is_number
from fastcpd.io.text_reader import Options, from_indices
from fastcpd.tensors.coo import COO, with_labels
from fastcpd.tensors.frames import summable

_INDEX_NAME = re.compile(r"[i-m]|(i|ind|idx|index|sub|mode|dim|axis)[ _]?\d+|col|column", re.IGNORECASE)
# What pandas, R, Spark and databases call a column that only numbers the rows.
_ROW_NAME = re.compile(r"|Unnamed: [\d.]+|(?i:id|index|row[ _.]?(id|names?|number))|level_0|X(\.1)?|\.\.\.1|_c0")
_CODE = re.compile(r"0\d|\d{19}")  # digits that a number would not keep: leading zeros, or more than int64 holds
_TOTALS = "total", "totals", "grand total"
_CHANCE = 2  # so few numbers are often consecutive, or evenly spaced, by chance


def _names_indices(table: Table, place: int) -> bool:
    """Whether a column's name says that it holds indices. Alone, "row" may mean the table's own row."""
    names = [name.lower() for name in table.names]
    return bool(_INDEX_NAME.fullmatch(names[place]) or (names[place] == "row" and {"col", "column"} & {*names}))


def _counts_rows(cells: np.ndarray) -> bool:
    """Whether the cells are 0, 1, 2, … or 1, 2, 3, …"""
    may_count = len(cells) > _CHANCE and cells[0] in ("0", "1")
    return may_count and all(cell == str(row) for row, cell in enumerate(cells, int(cells[0])))


def _has_fractions(table: Table, place: int) -> bool:
    if is_text(table.columns[place][0]):
        return False
    numbers = table.numbers(place)
    return bool((numbers > np.floor(numbers)).any())


def _is_mode(table: Table, place: int) -> bool:
    """Whether a column is a mode beyond doubt: it is no measurement, and does not number the rows."""
    cells = table.columns[place]
    repeats = not _ROW_NAME.fullmatch(table.names[place]) and len(set(cells.tolist())) < len(cells)
    return (not table.has_names or _names_indices(table, place) or repeats) and not _has_fractions(table, place)


def _evident_layout(table: Table, value: int | None, options: Options) -> tuple[list[int], int]:
    """The columns of the modes and of the values, where `modes` is not given. Any doubt is an error."""
    places, last = range(len(table.names)), len(table.names) - 1
    named = [place for place in places if VALUE_NAME.fullmatch(table.names[place])]
    evident, value = value is not None, value if value is not None else named[-1] if named else last
    modes = [place for place in places if place != value]
    if not table.has_names:  # whole numbers alone may as well be a matrix of counts, or a log of events
        evident |= options.is_tns or options.shape is not None or options.index_base is not None
        evident = evident or (_has_fractions(table, value) and not _counts_rows(table.columns[0]))
    elif all(_names_indices(table, place) for place in modes):
        evident = evident or bool(named) or _has_fractions(table, value)
    else:
        evident |= named == [last] and len(table.names[last]) > 1  # "v" may only end a row of letters
    if evident and modes and all(_is_mode(table, place) for place in modes):
        return modes, value
    names = table.names if table.has_names else list(places)
    kept = [names[place] for place in places if place != value and not _ROW_NAME.fullmatch(table.names[place])]
    raise ValueError(
        f"it is a table, and its columns {names[:LISTED]} do not show which are modes. For an entry in each row, pass "
        f"modes and values, such as modes={kept[:LISTED]} with values={names[value]!r}. To count the rows, pass only "
        "modes. For a matrix, pass modes='matrix'"
    )


def _labels(table: Table, place: int) -> tuple[np.ndarray, np.ndarray]:
    """The index of each row in a mode, and the mode's sorted labels: numbers if all of them are, and else text."""
    cells = [unicodedata.normalize("NFC", cell) for cell in table.columns[place].tolist()]  # é has two encodings
    distinct = sorted(set(cells))
    if garbled := next((label for label in distinct if "\N{REPLACEMENT CHARACTER}" in label), None):
        raise LineError(table.lines[cells.index(garbled)], f"{garbled[:40]!r} is not UTF-8 text; save the file as that")
    numeric = not any(map(is_text, distinct)) if table.decimal else all(map(is_number, distinct))
    if numeric and not any(map(_CODE.match, distinct)):
        table.check_points([place])
        labels, indices = np.unique(table.numbers(place), return_inverse=True)
    else:
        index_of = {label: index for index, label in enumerate(distinct)}
        labels, indices = np.array(distinct, object), np.fromiter(map(index_of.get, cells), np.int64, len(cells))
    labels.setflags(write=False)
    return indices, labels


def _entries(table: Table, options: Options) -> tuple[COO, str]:
    """The sparse tensor to which each row adds one entry, and how the columns were used."""
    if isinstance(options.values, list):
        raise ValueError("values must be the name of one column, unless modes is 'matrix'")
    value = None if options.values is None else table.place(options.values)
    if options.modes is None:
        modes, value = _evident_layout(table, value, options)
    else:
        modes = list(map(table.place, options.modes))
        named = [name for name in table.names if VALUE_NAME.fullmatch(name) and name not in options.modes]
        if value is None and len(named) > 1:
            raise ValueError(f"pass values to choose among the columns {named}")
        value = table.place(named[0]) if value is None and named else value
    for place in modes:
        if (blank := is_missing(table.columns[place])).any():
            raise LineError(table.lines[blank.argmax()], f"column {table.names[place]!r} is a mode, but has no label")
    table.check_points([] if value is None else [value])
    values = np.ones(len(table.lines)) if value is None else table.numbers(value).astype(np.float64)

    names = [table.names[place] for place in modes]
    may_index = options.modes is None or not table.has_names or all(_names_indices(table, place) for place in modes)
    has_text = any(all(map(is_text, table.columns[place])) for place in modes)
    if options.index_base is not None or options.shape is not None or (may_index and not has_text):
        table.check_points(modes)
        coords = np.transpose([table.numbers(place) for place in modes])
        if len(options.shape or modes) != len(modes):
            raise ValueError(f"it has the modes {names}, but shape is given as {options.shape}")
        tensor, how = from_indices(coords, summable(coords, values), options, table.lines)
    else:
        indices, labels = zip(*(_labels(table, place) for place in modes), strict=True)
        coords, how = np.transpose(indices), "labels"
        tensor = with_labels(COO(coords, summable(coords, values)), dict(zip(names, labels, strict=True)))
    source = "rows counted" if value is None else f"values in {table.names[value]!r}"
    merged = f", {len(values)} rows summed into {tensor.nnz} cells" * (value is not None and tensor.nnz < len(values))
    return tensor, f"{how} in {', '.join(map(repr, names))}; {source}{merged}; absent cells are 0"


def _is_monotone(numbers: Any) -> bool:
    steps = np.diff(np.array(numbers, float))
    return bool((steps > 0).all() or (steps < 0).all())


def _is_axis(table: Table) -> bool:
    """Whether the numbers in the first line are an axis, such as wavelengths or years, and not a row of the matrix."""
    corner, *names = table.names
    steps, first = np.diff(np.array(names, float)), table.columns[0]
    is_even = len(names) > _CHANCE and np.allclose(steps, steps[0])
    has_row_axis = _is_monotone(first) if all(map(is_number, first)) else not corner
    return _is_monotone(names) and (is_even or has_row_axis)


def _matrix(table: Table, options: Options, head: Head) -> tuple[np.ndarray, str]:
    """The table's numbers, without the names of its rows and columns, and what was left out."""
    places, first = list(range(len(table.names))), table.columns[0]
    if inner := [number for number in table.empty_rows if table.lines[0] < number < table.lines[-1]]:
        raise LineError(inner[0], "this row is empty; remove it, or write NA in its cells")
    has_axes = len(places) > 1 and not is_number(table.names[0]) and all(map(is_number, table.names[1:]))
    has_row_names = head.quotes_rows or (
        table.has_names and (has_axes or _ROW_NAME.fullmatch(table.names[0]) or all(map(is_text, first)))
    )
    if options.values is not None:
        places = list(map(table.place, options.values if isinstance(options.values, list) else [options.values]))
    elif has_axes and not _is_axis(table):
        raise LineError(head.start, "this may be a row or the column names; if it is the names, list them in values")
    elif has_row_names and len(places) > 1:
        del places[0]
    elif table.has_names and _counts_rows(first):
        raise ValueError(f"column {table.names[0]!r} may only number the rows; list the matrix's columns in values")
    if words := [table.names[place] for place in places if all(map(is_text, table.columns[place]))]:
        raise ValueError(f"column {words[0]!r} holds no numbers; list the matrix's columns in values")
    table.check_points(places)
    matrix = np.stack([table.numbers(place) for place in places], axis=1, dtype=np.float64)
    skipped = [repr(name) for place, name in enumerate(table.names) if place not in places]
    names = "below a line of names" if table.has_names else "with no line of names"
    return matrix, f"a matrix {names}" + f", without the columns {', '.join(skipped)}" * bool(skipped)


def read_table(file: Iterable[str], head: Head, options: Options) -> tuple[COO | np.ndarray, str]:
    """The tensor in a table whose first rows are `head`, and a description of how it was read."""
    has_names, (first, *others) = head.has_names, head.rows
    if len(first) > 1 and first == list(map(str, range(len(first)))) and options.index_base is None:  # pandas' default
        has_names = options.modes == "matrix" and any("." in cell for row in others for cell in row)
        if not has_names:
            raise LineError(head.start, "these may be column numbers; remove them, or give index_base=0 to keep them")
    table = Table(file, head, has_names, options.decimal)
    if table.columns[0][-1].lower() in _TOTALS and (table.columns[0] == table.columns[0][-1]).sum() == 1:
        raise LineError(table.lines[-1], "this row seems to total the others; remove it, or give it another label")
    tensor, how = _matrix(table, options, head) if options.modes == "matrix" else _entries(table, options)
    return tensor, f"a table separated by {SEPARATORS[head.separator]}: {how}"
