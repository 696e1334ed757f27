"""Rows of numbers in a text file, and the line that each came from."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import numpy as np

_CHUNK = 1 << 15  # lines parsed at a time
# Spreadsheets and Windows C libraries spell bad values with a #, and those start no comment.
_COMMENT = re.compile(r"#(?!N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|(?:INF|IND|[QS]NAN)0*\b)|//")
_QUOTED = re.compile(r'"([^"]*)"')
# Possessive quantifiers (*+ and ++) never back up, so that a long line that does not match fails in linear time.
_NUMBER = re.compile(r"[+-]?((\d++\.?\d*+|\.\d++)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_COMMAS_ONLY = re.compile(r"[^\s,]*+(?:\s*+,\s*+[^\s,]*+)+")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


class LineError(ValueError):
    """A fault in the text of a file."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number}: {problem}")


def is_number(field: str) -> bool:
    """Whether `field` is a number, as the formats spell them."""
    return bool(_NUMBER.fullmatch(field))


def _content(line: str) -> str:
    """The line without its comment, and without the empty cells that spreadsheets leave at its end."""
    # A comma inside quotes parts nothing, so its quotes stay, to be refused.
    unquoted = _QUOTED.sub(lambda field: field[0] if "," in field[1] else field[1], _COMMENT.split(line, 1)[0])
    return unquoted.strip().rstrip(",; \t")


def separator_of(content: str) -> str | None:
    """A comma counts only if it parts every field, or "1 2 3,5" would pass for four numbers."""
    return ";" if ";" in content else "," if _COMMAS_ONLY.fullmatch(content) else None


def fields(content: str) -> list[str]:
    """The fields of a line, parted by semicolons, commas or white space."""
    return [field.strip() for field in content.split(separator_of(content))]


class Table:
    """Rows that were read together."""

    def __init__(self) -> None:
        self.chunks: list[np.ndarray] = []
        self.line_numbers: list[Sequence[int]] = []

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    def line_of(self, row: int) -> int:
        return next(itertools.islice(itertools.chain(*self.line_numbers), row, None))


class Lines:
    """A text file, read from the top. Blank lines and comments are passed over."""

    def __init__(self, file: TextIO) -> None:
        self._lines: Iterator[str] = iter(file)
        self._peeked: list[str] = []  # at most one line
        self.number = 0  # of the last line taken
        self._has_decimals = False  # a point that cannot be one between thousands
        self._doubtful_point: tuple[int, str] | None = None

    def _next_lines(self, count: int) -> list[str]:
        lines, self._peeked = self._peeked, []
        lines += itertools.islice(self._lines, count - len(lines))
        return lines

    def peek(self) -> str:
        """The next line with content, which is line `number + 1`, or "" at the end."""
        while line := self._next_lines(1):
            if content := _content(line[0]):
                self._peeked = line
                return content
            self.number += 1
        return ""

    def take(self, what: str) -> str:
        """The next line with content, which must be there."""
        content = self.peek()
        if not content:
            raise LineError(self.number, f"the file ends before {what}")
        self._next_lines(1)
        self.number += 1
        return content

    def table(self, width: int, most_rows: float, indices: int = 0) -> Table:
        """Up to `most_rows` rows of `width` numbers, as records.

        The field "indices" has the first few, as integers where they are written so, and the
        field "values" has the others.
        """
        table, separator, left = Table(), separator_of(self.peek()), most_rows
        kinds = [[("indices", kind, (indices,)), ("values", float, (width - indices,))] for kind in (np.int64, float)]
        while left and (lines := self._next_lines(int(min(left, _CHUNK)))):
            numbers: Sequence[int] = range(self.number + 1, self.number + 1 + len(lines))
            self.number += len(lines)
            rows = _parsed(lines, separator, kinds)
            if rows is None or len(rows) < len(lines):
                contents = {number: _content(line) for number, line in zip(numbers, lines, strict=True)}
                numbers = [number for number, content in contents.items() if content]
                if rows is None:
                    rows = _parsed([_tidied(number, contents[number], width) for number in numbers], None, kinds)
            if separator == ";":
                self._note_points(lines)
            table.chunks.append(rows)
            table.line_numbers.append(numbers)
            left -= len(rows)
        return table

    def _note_points(self, lines: list[str]) -> None:
        """Look at the points in the lines that were just read."""
        for number, line in enumerate(lines, self.number + 1 - len(lines)):
            if self._has_decimals:
                return
            for field in fields(_content(line)) if "." in line else ():
                if _GROUPED.fullmatch(field):
                    self._doubtful_point = self._doubtful_point or (number, field)
                elif "." in field:
                    self._has_decimals = True

    def check_points(self) -> None:
        """Spreadsheets that part fields with semicolons also write 1200 as 1.200, so that alone is not a decimal."""
        if self._doubtful_point and not self._has_decimals:
            number, field = self._doubtful_point
            raise LineError(
                number,
                f"among semicolons, {field!r} may mean {field.replace('.', '')}; "
                "remove points between thousands, or part the fields with commas",
            )


def _parsed(lines: list[str], separator: str | None, kinds: list[Any]) -> Any:
    """NumPy's reading of the lines, or None if it finds fault with them."""
    if not any(map(_content, lines)):  # NumPy would warn
        return np.empty(0, kinds[0])
    for kind in kinds:
        with contextlib.suppress(ValueError):
            return np.loadtxt(lines, kind, comments=None, delimiter=separator, ndmin=1)
    return None


def _tidied(number: int, content: str, width: int) -> str:
    """One row, checked, in the plainest spelling."""
    row = fields(content)
    for field in row:
        if not is_number(field):
            hint = "; write decimals with a point" if is_number(field.replace(",", ".")) else ""
            raise LineError(number, f"{field[:40]!r} is not a number{hint}")
    if len(row) != width:
        raise LineError(number, f"there are {len(row)} numbers, where {width} were expected")
    return " ".join(row)
