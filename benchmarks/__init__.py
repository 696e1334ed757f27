"""The benchmarks. Every tracked figure is a ratio of two measurements from one run.

A suite is a module with `CASES`, a list of labels, and `measure(label)`, which returns a row: a dict
from column to figure. It raises `NotImplementedError` to skip a case. A suite of many cases may
have `summarise(rows)`, from a dict of rows by label to a shorter one. `report` turns rows into the
manual's tables, and `tracking` hands them to asv. The other modules hold data, peers and timers.
"""
