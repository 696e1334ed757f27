"""Print a suite as a Markdown table: python -m benchmarks.report SUITE [TEXT IN THE CASE ...]."""

import importlib
import statistics
import sys


def _row(*cells):
    texts = (
        f"{cell:.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}" if isinstance(cell, float) else str(cell)
        for cell in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)


def main(name, *wanted):
    suite, rows = importlib.import_module(f"benchmarks.{name}"), []
    for label in suite.CASES:
        if wanted and not any(text in label for text in wanted):
            continue
        try:
            rows.append(suite.measure(label))
        except NotImplementedError as reason:
            print(f"skipped {label}: {reason}", file=sys.stderr)
            continue
        if len(rows) == 1:
            _row("case", *rows[0])
            _row(*["---"] * (1 + len(rows[0])))
        _row(label, *rows[-1].values())
    if rows and any("speedup" in key for key in rows[0]):
        columns = [[row[key] for row in rows] if "speedup" in key or key == "roofline" else None for key in rows[0]]
        for title, summary in ("geometric mean", statistics.geometric_mean), ("lowest", min):
            _row(f"**{title}**", *(summary(column) if column else "" for column in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
