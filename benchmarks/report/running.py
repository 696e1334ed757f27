"""Run a suite's cases."""

import sys

from ..harness.suite import all_suites
from . import tables
from .pages import UsageError


def _suite(name):
    suites = all_suites()
    if name not in suites:
        raise UsageError(f"there is no suite {name!r}; there are {', '.join(sorted(suites))}")
    return suites[name]()


def run_suite(name, texts=()):
    """Its table in Markdown, or None if no case ran. Each row goes to standard error as it comes."""
    suite, rows, skipped = _suite(name), {}, {}
    labels = [label for label in suite.cases if not texts or any(text in label for text in texts)]
    for number, label in enumerate(labels, 1):
        try:
            rows[label] = suite.run(label)
            outcome = ", ".join(f"{column} {tables.cell(column, value)}" for column, value in rows[label].items())
        except NotImplementedError as reason:
            skipped.setdefault(str(reason), []).append(label)
            outcome = f"skipped: {reason}"
        print(f"{name} {number}/{len(labels)}, {label}: {outcome}", file=sys.stderr, flush=True)
    if not rows:
        return None
    table = tables.of_rows(suite.summarise(rows))
    return "\n\n".join([table, *(f"Skipped, since {reason}: {'; '.join(each)}." for reason, each in skipped.items())])
