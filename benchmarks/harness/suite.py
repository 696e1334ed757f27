"""What a suite is, for the report and for asv."""

import hashlib
import importlib
import logging
import math
import pickle
import pkgutil
import re
import sys
import warnings
from pathlib import Path

from .timing import TINY

_ROOT = Path(__file__).parents[1]


class Suite:
    """A table of measurements. The report knows the class `SparseSweep` as `sparse_sweep`.

    A subclass has `cases`, a sequence of labels, and `measure(label)`, which returns a dict from column to figure,
    or raises `NotImplementedError` to skip the case. Each `track_* = figure(...)` is a figure that asv records.
    """

    param_names, unit, cases = ("case",), "ratio", ()

    def __init_subclass__(cls):
        one_of_each_kind = {cls.kind(label): label for label in cls.cases}.values()
        cls.params = [list(one_of_each_kind if TINY else cls.cases)]

    @staticmethod
    def kind(label):
        """Cases of one kind run the same code, so a tiny run under asv takes one of each."""
        return "nonneg" in label

    def summarise(self, rows):
        """The rows to print, from a dict of the measured rows by label."""
        return rows

    def run(self, label):
        """`measure`, without the warnings that short fits of random data give, or pyttb's log of each copy."""
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.measure(label)
        finally:
            logging.disable(logging.NOTSET)

    def setup_cache(self):
        """A folder that lasts for one commit's run. Rows wait there, since asv starts a process for each figure."""
        return Path.cwd()

    def setup(self, folder, label):
        """Only here does asv take `NotImplementedError` for a skip."""
        # For the processes that a suite starts. It goes last, so that they too get the fastcpd that asv installed.
        sys.path.append(str(_ROOT.parent))
        path = folder / hashlib.sha256(f"{type(self)} {label}".encode()).hexdigest()
        if not path.exists():
            path.write_bytes(pickle.dumps(self.run(label)))
        self.row = pickle.loads(path.read_bytes())


def figure(column):
    """A benchmark that tracks a column, or a function of the row. One that is None counts as skipped."""

    def track(self, folder, label):
        value = column(self.row) if callable(column) else self.row[column]
        return math.nan if value is None else value

    return track


def all_suites():
    """Every suite's class, by name."""
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages([str(_ROOT)], f"{_ROOT.name}.")]
    found = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    return {
        re.sub(r"(?<=.)([A-Z])", r"_\1", each.__name__).lower(): each
        for each in found
        if issubclass(each, Suite) and each.cases
    }
