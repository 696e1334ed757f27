"""The cells of a table of delimited text, such as a CSV file. Python's `csv` module parses them."""

import array
import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.io.lines import CHUNK, LineError, is_number

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
SEPARATORS = {";": "semicolons", ",": "commas", "\t": "tabs", "|": "bars", " ": "spaces"}
VALUE_NAME = re.compile(r"v|vals?|values?|counts?", re.IGNORECASE)
LISTED = 30  # column names in an error message
_VOTERS = 5  # the last lines of the head choose the separator: they are below any titles, and outvote a footer
_TEXT = np.dtypes.StringDType()
# A label may contain # or //, as "Apt # 4" does. So within a line, a comment follows a cell that is a number.
_TRAILING_COMMENT = {mark: re.compile(rf'([{mark}] *+[\d.eE+-]++) ++(#|//) [^"\n]*+$') for mark in SEPARATORS}
_SPACED_NUMBERS = re.compile(r"\s*+[\d.]++ ++[+-]?\d")
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d*)?") for mark in ".,"}


def is_text(cell: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return cell not in _MISSING and not is_number(cell.replace(",", ""))


def is_missing(cells: np.ndarray) -> np.ndarray:
    """Which cells are empty, or NA in one of its spellings."""
    return np.isin(cells, np.array(_MISSING, _TEXT))


def check_points(cells: Iterable[tuple[int, str]]) -> None:
    """Refuse numbers, each with its line, if every point in them could separate thousands, as in 6.730."""
    doubtful = None
    for number, cell in cells:
        if _THOUSANDS["."].fullmatch(cell):
            doubtful = doubtful or (number, cell)
        elif "." in cell:
            return
    if doubtful:
        number, cell = doubtful
        hint = "pass decimal='.' if points are decimal points, or decimal=',' if they separate thousands"
        raise LineError(number, f"{cell!r} may mean {cell.replace('.', '')}; {hint}")


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    lines = (_TRAILING_COMMENT[separator].sub(r"\1", line) if "#" in line or "//" in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(lines: Iterable[str]) -> str:
    """The mark that most of the last lines hold. Tabs and then semicolons come first, as commas may be decimal."""
    # Quoted text, comments and lines such as "1 2 3,5" say nothing about it.
    bare = ["" if _SPACED_NUMBERS.match(line) else re.sub(r'"[^"]*+"|\s(#|//) .*', "_", line).strip() for line in lines]
    last = [re.sub(r"(?<=[,;])\t", "", line) for line in bare[-_VOTERS:]]  # a tab after a comma only aligns
    common = [mark for mark in "\t;,|" if 2 * sum(mark in line for line in last) > len(last)]
    return max(common, key=lambda mark: sum(mark in line for line in bare), default=" ")


def _trimmed(row: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    return row[: max((place + 1 for place, cell in enumerate(row) if cell.strip()), default=0)]


class Head(NamedTuple):
    """The first rows of a table, and the number of the line that the first is on. Titles above it are left out."""

    separator: str
    start: int
    rows: list[list[str]]
    quotes_rows: bool  # whether each row starts with a whole number that alone is in quotes, as R numbers its rows

    @classmethod
    def of(cls, lines: dict[int, str], names: Sequence[str]) -> Head:
        """Find the table among a file's first `lines`, by number. If a line holds all of `names`, it starts there."""
        separator = _separator(lines.values())
        rows = [[cell.strip() for cell in next(_reader([line], separator))] for line in lines.values()]
        width = statistics.mode(len(_trimmed(row)) for row in reversed(rows))

        # R writes no name above its row names, which never repeat.
        firsts = [row[0] for row in rows if len(row) == width > 0]
        fewest = width - (width > 2 and (separator != " " or len(set(firsts)) == len(firsts)))

        def is_title(row: list[str]) -> bool:
            fits = len(row) >= fewest and (separator != " " or len(row) <= width)
            return not (fits or not row or is_number(row[0]) or 2 * sum(map(is_number, row)) >= len(row))

        starts = [place for place, row in enumerate(rows) if not is_title(_trimmed(row))]
        named = (place for place in starts if names and not all(map(is_number, names)) and {*names} <= {*rows[place]})
        first = next(named, starts[0])
        body = [line.strip() for line in lines.values()][first + 1 :]
        quotes_rows = bool(body) and all(re.fullmatch(r'"\d+"[^"]+', line) for line in body)
        return cls(separator, list(lines)[first], rows[first:], quotes_rows)

    @property
    def has_names(self) -> bool:
        """Whether the first row holds column names: it has a word, or an empty cell above the names of the rows."""
        first = self.rows[0]
        if is_number(first[0]):  # a row with a bad cell is likelier than names that start with a number
            return bool(VALUE_NAME.fullmatch(first[-1]))
        return not first[0] or any(map(is_text, first))


class Table:
    """A table's columns of text. Without names in the file, they are named "0", "1" and so on."""

    def __init__(self, file: Iterable[str], head: Head, has_names: bool, decimal: str | None) -> None:
        self.separator, self.has_names, self.decimal = head.separator, has_names, decimal
        self.lines = array.array("q")  # the line number of each row
        self.empty_rows: list[int] = []  # the line numbers of rows that hold only separators
        widest = max(len(_trimmed(row)) for row in head.rows)
        self.names = _trimmed(head.rows[0]) if has_names else list(map(str, range(min(widest, len(head.rows[0])))))
        has_row_names = widest > len(self.names) and all(len(row) > len(self.names) for row in head.rows[1:])
        if has_names and has_row_names:
            self.names.insert(0, "")
        rows, chunks = self._rows(file, head), []
        while chunk := list(itertools.islice(rows, CHUNK)):
            chunks.append(np.strings.strip(np.array(chunk, _TEXT)))
        if not chunks:
            raise LineError(head.start, "there are no numbers below this line")
        self.columns = [np.concatenate([chunk[:, place] for chunk in chunks]) for place in range(len(self.names))]
        if has_names and has_row_names and len(set(self.columns[0].tolist())) < len(self.lines):  # R's never repeat
            raise LineError(self.lines[0], f"there are more cells than the {len(self.names) - 1} column names")

    def _rows(self, file: Iterable[str], head: Head) -> Iterator[list[str]]:
        width = len(self.names)
        reader = _reader(itertools.islice(file, head.start - 1, None), self.separator, strict=True)
        try:
            for row in itertools.islice(reader, int(self.has_names), None):
                number = head.start - 1 + reader.line_num
                if not "".join(row).strip():
                    self.empty_rows += [number] * (len(row) == width > 1)
                elif row[0].startswith(("#", "//")) and (len(row) < width or row[0].split()[0] in ("#", "//")):
                    continue
                elif len(row) != width and not len(_trimmed(row)) <= width < len(row):
                    raise LineError(number, f"there are {len(row)} cells, where {width} were expected")
                elif self.has_names and row == head.rows[0]:
                    raise LineError(number, "the column names are repeated here")
                else:
                    self.lines.append(number)
                    yield row[:width]
        except csv.Error as error:
            raise LineError(head.start - 1 + reader.line_num, f"a quote is out of place: {error}") from None

    def place(self, name: str) -> int:
        """The position of the column with this name."""
        if (found := self.names.count(name)) != 1:
            raise ValueError(f"it has {found or 'no'} columns named {name!r}; its columns are {self.names[:LISTED]}")
        return self.names.index(name)

    def numbers(self, place: int) -> np.ndarray:
        """A column as int64 if all its cells are written as integers, and else as float64 with NaN where missing."""
        cells = self.columns[place]
        if self.decimal:
            thousands = "," if self.decimal == "." else "."
            for row in np.flatnonzero(np.strings.find(cells, thousands) >= 0).tolist():
                if not _THOUSANDS[thousands].fullmatch(cells[row]):
                    raise LineError(self.lines[row], f"{cells[row]!r:.40} is no number with decimal={self.decimal!r}")
            cells = np.strings.replace(np.strings.replace(cells, thousands, ""), ",", ".")
        if np.strings.find(cells, "_").max() < 0:  # NumPy, like Python, would read 1_0 as 10
            for dtype in np.int64, np.float64:
                with contextlib.suppress(ValueError, OverflowError):
                    return cells.astype(dtype)
            with contextlib.suppress(ValueError):
                return np.where(is_missing(cells), "nan", cells).astype(np.float64)
        row = next(row for row, cell in enumerate(cells) if not (is_number(cell) or cell in _MISSING))
        hint = "" if is_text(cells[row].replace(".", "")) else "; pass decimal=',' or decimal='.'"
        raise LineError(self.lines[row], f"{cells[row]!r:.40} in column {self.names[place]!r} is not a number{hint}")

    def check_points(self, places: Iterable[int]) -> None:
        """Refuse columns of numbers such as 6.730 among tabs or semicolons, as spreadsheets in Europe write 6730."""
        if self.decimal is None and self.separator in "\t;":
            columns = (zip(self.lines, self.columns[place], strict=True) for place in places)
            check_points(itertools.chain.from_iterable(columns))
