"""Rows of numbers in a text file, and the line that each came from."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

CHUNK = 1 << 15  # lines parsed in one call: enough to hide its overhead, and only a few MB of text
# Spreadsheets and Windows C libraries write bad values with a #, which then starts no comment.
_COMMENT = re.compile(r"#(?!N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|(?:INF|IND|[QS]NAN)0*\b)|//")
_QUOTED = re.compile(r'"([^"]*)"')
# Possessive quantifiers (*+ and ++) never backtrack, so a long line that does not match fails in linear time.
_NUMBER = re.compile(r"[+-]?((\d++\.?\d*+|\.\d++)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_COMMAS_ONLY = re.compile(r"[^\s,]*+(?:\s*+,\s*+[^\s,]*+)+")


class LineError(ValueError):
    """A fault in the text of a file."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number}: {problem}")


def is_number(field: str) -> bool:
    """Whether `field` is a decimal number, inf or nan."""
    return bool(_NUMBER.fullmatch(field))


def content_of(line: str) -> str:
    """The line without its comment, its quotes, and the empty cells that spreadsheets leave at its end."""
    # "1,234" keeps its quotes, so that it is refused and not read as two numbers.
    unquoted = _QUOTED.sub(lambda field: field[0] if "," in field[1] else field[1], _COMMENT.split(line, 1)[0])
    return unquoted.strip().rstrip(",; \t")


def _separator(content: str) -> str | None:
    """None means white space. A comma counts only if it separates all fields, or "1 2 3,5" would be four numbers."""
    return ";" if ";" in content else "," if _COMMAS_ONLY.fullmatch(content) else None


def fields(content: str) -> list[str]:
    """The fields of a line, separated by semicolons, commas or white space."""
    return [field.strip() for field in content.split(_separator(content))]


class Lines:
    """A text file, read on from line `start`. Blank lines and comments are skipped."""

    def __init__(self, file: Iterable[str], start: int) -> None:
        self._lines: Iterator[str] = iter(file)
        self._peeked: list[str] = []  # at most one line
        self.number = len(self._next_lines(start - 1))  # of the last line taken

    def _next_lines(self, count: int) -> list[str]:
        lines, self._peeked = self._peeked, []
        lines += itertools.islice(self._lines, count - len(lines))
        return lines

    def peek(self) -> str:
        """The next line with content, which is line `number + 1`, or "" at the end."""
        while line := self._next_lines(1):
            if content := content_of(line[0]):
                self._peeked = line
                return content
            self.number += 1
        return ""

    def take(self, what: str) -> str:
        """The next line with content. At the end of the file, an error says that `what` is absent."""
        content = self.peek()
        if not content:
            raise LineError(self.number, f"the file ends before {what}")
        self._next_lines(1)
        self.number += 1
        return content

    def rows(self, width: int, most_rows: float, indices: int = 0) -> tuple[list[np.ndarray], Iterator[int]]:
        """Up to `most_rows` rows of `width` numbers, in chunks, and the line number of each row.

        A chunk has the fields "indices" and "values". The first `indices` numbers of a row are its indices.
        They are int64 if all are written as integers.
        """
        chunks, line_numbers, separator, left = [], [], _separator(self.peek()), most_rows
        dtypes = [[("indices", kind, (indices,)), ("values", float, (width - indices,))] for kind in (np.int64, float)]
        while left and (lines := self._next_lines(int(min(left, CHUNK)))):
            numbers: Sequence[int] = range(self.number + 1, self.number + 1 + len(lines))
            self.number += len(lines)
            chunk = _parsed(lines, separator, dtypes)
            if chunk is None or len(chunk) < len(lines):  # comments, blank lines or a fault: go line by line
                contents = {number: content_of(line) for number, line in zip(numbers, lines, strict=True)}
                numbers = [number for number, content in contents.items() if content]
                if chunk is None:
                    chunk = _parsed([_checked(number, contents[number], width) for number in numbers], None, dtypes)
            chunks.append(chunk)
            line_numbers.append(numbers)
            left -= len(chunk)
        return chunks, itertools.chain(*line_numbers)


def _parsed(lines: list[str], separator: str | None, dtypes: list[Any]) -> Any:
    """The lines as an array of the first of `dtypes` that fits them, or None if none does."""
    if not any(map(content_of, lines)):  # NumPy would warn
        return np.empty(0, dtypes[0])
    for dtype in dtypes:
        with contextlib.suppress(ValueError):
            return np.loadtxt(lines, dtype, comments=None, delimiter=separator, ndmin=1)
    return None


def _checked(number: int, content: str, width: int) -> str:
    """The `width` numbers of line `number`, separated by spaces."""
    row = fields(content)
    for field in row:
        if not is_number(field):
            hint = "; write decimals with a point" if is_number(field.replace(",", ".")) else ""
            raise LineError(number, f"{field[:40]!r} is not a number{hint}")
    if len(row) != width:
        raise LineError(number, f"there are {len(row)} numbers, where {width} were expected")
    return " ".join(row)
