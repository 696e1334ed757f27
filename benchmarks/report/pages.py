"""The parts of the manual that the report writes, each between two marker comments.

`<!-- suite NAME: MACHINE -->` opens a suite's table, and `<!-- NAME -->` a part that is derived
from the tables. `<!-- end -->` closes either.
"""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

README, PERFORMANCE, SCALE = Path("README.md"), Path("docs/performance.md"), Path("docs/scale.md")

_BODY = r"\n(?P<body>(?:(?!<!--).)*)<!-- end -->"
_SUITE = r"<!-- suite (?P<suite>{}):? ?(?P<machine>[^\n]*?) ?-->" + _BODY


class UsageError(Exception):
    """The command cannot do what it was asked."""


class Section(NamedTuple):
    page: Path
    title: str  # the heading above it
    suite: str
    machine: str
    table: str

    @property
    def processor(self):
        return re.match(r".*?\)|[^,;]*", self.machine)[0]

    @property
    def method(self):
        return self.machine.rpartition("; ")[2]


def read():
    """The text of each page, by path."""
    if not PERFORMANCE.exists():
        raise UsageError(f"{PERFORMANCE} is not here; run this from the root of a checkout")
    return {page: page.read_text("utf-8") for page in (README, PERFORMANCE, SCALE)}


def sections(texts):
    for page, text in texts.items():
        found = list(re.finditer(_SUITE.format(r"\w+"), text, re.DOTALL))
        if len(found) != text.count("<!-- suite "):
            raise UsageError(f"a table in {page} lacks its <!-- end -->")
        for match in found:
            title = re.findall(r"^#+ (.*)", text[: match.start()], re.MULTILINE)[-1]
            yield Section(page, title, match["suite"], match["machine"], match["body"])


def _replaced(texts, pattern, part):
    return {page: re.sub(pattern, lambda _: part, text, flags=re.DOTALL) for page, text in texts.items()}


def with_table(texts, suite, machine, table):
    section = Section(None, "", suite, machine, table)
    caption = f"This is the suite `{suite}`, measured on {section.processor} with {section.method}."
    part = f"<!-- suite {suite}: {machine} -->\n\n{table}\n\n{caption}\n\n<!-- end -->"
    return _replaced(texts, _SUITE.format(rf"{suite}\b"), part)


def with_part(texts, name, body):
    return _replaced(texts, f"<!-- {name} -->{_BODY}", f"<!-- {name} -->\n\n{body}\n\n<!-- end -->")


def save(texts):
    """No file is touched until all are written in full."""
    with tempfile.TemporaryDirectory(dir=PERFORMANCE.parent, prefix=".") as folder:
        for path, text in texts.items():
            Path(folder, path.name).write_text(text, "utf-8", newline="\n")
        for path in texts:
            Path(folder, path.name).replace(path)
