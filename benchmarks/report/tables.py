"""Rows as Markdown tables, and their speedups read back.

Every column with "speedup" in its name has its losses marked. One whose name starts with it is a
*series*, which is averaged, summarised and charted. Where a row stands for many timings, the column
"lowest speedup" holds the worst. If each is a case of its own, "inputs" counts them and "slower" the losses.
"""

import contextlib
import math
import re
import statistics

_SLOWER = "**{} (slower)**"
_FOOTERS = {"**geometric mean**": statistics.geometric_mean, "**lowest**": min}


def number(value):
    return f"{value:.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def ratio(value):
    """Never rounded to zero, since it goes into geometric means."""
    return number(value) if value >= 0.1 else f"{value:.2g}"


def speedup(value, suffix=""):
    if value <= 0:  # a sweep's time is a difference
        return "lost in noise"
    return (_SLOWER if float(ratio(value)) < 1 else "{}").format(ratio(value) + suffix)


def cell(column, value):
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if "speedup" in column and not isinstance(value, str):
        return speedup(value)
    if column == "roofline":
        return ratio(value)
    return number(value) if isinstance(value, float) else str(value).replace("|", r"\|")


def markdown(header, *lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def columns(table):
    """The cells below each heading, without the footers."""
    lines = [re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines() if line.startswith("|")]
    header, _, *body = [[text.strip() for text in line] for line in lines] or [[], []]
    return {name: [line[i] for line in body if line[0] not in _FOOTERS] for i, name in enumerate(header)}


def figures(cells):
    """The numbers among some cells, as they are printed."""
    found = []
    for text in cells:
        with contextlib.suppress(ValueError):
            found.append(float(text.strip("*").removesuffix(" (slower)")))
    return found


def is_series(column):
    return column.startswith("speedup")


def of_rows(rows):
    """The table of a dict from label to row. Footers come from the printed cells, as the summaries do."""
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    cells = {name: [cell(name, row.get(name)) for row in rows.values()] for name in names}
    averaged = {name: figures(cells[name]) for name in names if is_series(name) or name == "roofline"}
    footers = [
        [title, *(cell(name, summary(averaged[name])) if averaged.get(name) else "" for name in names)]
        for title, summary in _FOOTERS.items()
        if len(rows) > 1 and averaged and "inputs" not in names
    ]
    return markdown(
        ["case", *names], *zip((cell("case", label) for label in rows), *cells.values(), strict=True), *footers
    )
