"""What is derived from the manual's tables: three summaries, the list of machines, and the chart."""

import re
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import chart, pages, tables
from .machine import METHOD

CHART = Path("docs/speedups.svg")
HEADLINE = "survey", "mttkrp", "sweep", "missing", "convergence", "tucker", "nmf", "sparse_sweep", "poisson", "solved"


class Series(NamedTuple):
    """One column of speedups."""

    section: pages.Section
    title: str
    speedups: list[float]  # one for each row
    worst: list[float]  # where rows stand for many cases, the lowest of each
    mean: float
    cases: int
    slower: int

    @property
    def lowest(self):
        return min(self.speedups + self.worst)


def _series(section):
    columns = tables.columns(section.table)
    for name in filter(tables.is_series, columns):
        if not (speedups := tables.figures(columns[name])):
            continue
        worst = tables.figures(columns.get("lowest speedup", []))
        each_case, slower = speedups, sum(speedup < 1 for speedup in worst or speedups)
        if "inputs" in columns:
            each_case = np.repeat(speedups, list(map(int, columns["inputs"])))
            slower = sum(map(int, columns["slower"]))
        title = section.title + name.removeprefix("speedup").replace(" on ", ", against ", 1)
        yield Series(section, title, speedups, worst, statistics.geometric_mean(each_case), len(each_case), slower)


def _link(section, folder):
    anchor = re.sub(r"[^\w -]", "", section.title.lower()).replace(" ", "-")
    return f"{section.page.relative_to(folder).as_posix()}#{anchor}"


def _summary(series, page):
    return tables.markdown(
        ["What", "Speedup", "Lowest", "Cases lost", "Measured on"],
        *(
            [
                f"[{each.title}]({_link(each.section, page.parent)})",
                *(tables.speedup(value, "×") for value in (each.mean, each.lowest)),
                f"{each.slower} of {each.cases}",
                each.section.processor + ("" if each.section.method == METHOD else f", {each.section.method}"),
            ]
            for each in series
        ),
    )


def _share_solved(sections):
    """The README's table, from the last row of the suite `solved`, once that has been measured."""
    section = next(each for each in sections if each.suite == "solved")
    totals = {name: cells[-1] for name, cells in tables.columns(section.table).items()}
    if not totals:
        return "This is the suite `solved`."
    shares = (f"{int(totals[name]) / int(totals['problems']):.0%}" for name in ("fastcpd", "TensorLy", "pyttb"))
    return tables.markdown(
        ["What", "fastcpd, by default", "TensorLy, at its best", "pyttb, at its best"],
        [f"[{section.title}]({_link(section, pages.README.parent)}), of {totals['problems']}", *shares],
    )


def _machines(sections):
    suites = {}
    for section in sections:
        if section.machine:
            suites.setdefault(section.machine, []).append(f"`{section.suite}`")
    if len(suites) == 1:
        return f"{next(iter(suites))}."
    return "\n".join(f"- {machine}: {', '.join(names)}." for machine, names in suites.items())


def derived_files(texts):
    """The pages with their derived parts made anew, and the chart."""
    sections = list(pages.sections(texts))
    series = [each for section in sections for each in _series(section)]
    headline = [each for each in series if each.section.suite in HEADLINE and each.section.method == METHOD]
    texts = pages.with_part(texts, "headline", _summary(headline, pages.README))
    texts = pages.with_part(texts, "solved", _share_solved(sections))
    texts = pages.with_part(texts, "summary", _summary(series, pages.PERFORMANCE))
    return pages.with_part(texts, "machines", _machines(sections)) | {CHART: chart.svg(series)}
