"""What asv needs of a suite."""

import hashlib
import math
import pickle
import sys
from pathlib import Path

from .timing import asv_params


class Tracked:
    """Subclass it with `cases=` and `measure=`, and give it a `track_* = figure(...)` for each figure.

    A `kind=` goes to `asv_params`.
    """

    param_names, unit = ["case"], "ratio"

    def __init_subclass__(cls, cases, measure, **options):
        cls.params, cls.measure = asv_params(cases, **options), staticmethod(measure)

    def setup_cache(self):
        """A folder that lasts for one commit's run. Rows wait there, since each figure gets a process of its own."""
        return Path.cwd()

    def setup(self, folder, label):
        """Only here does asv take `NotImplementedError` for a skip."""
        # For the processes that a suite starts. It goes last, so that they too get the fastcpd that asv installed.
        sys.path.append(str(Path(__file__).parents[1]))
        path = folder / hashlib.sha256(f"{type(self)} {label}".encode()).hexdigest()
        if not path.exists():
            path.write_bytes(pickle.dumps(self.measure(label)))
        self.row = pickle.loads(path.read_bytes())


def figure(column):
    """A benchmark that tracks a column, or a function of the row. One that is None counts as skipped."""

    def track(self, folder, label):
        value = column(self.row) if callable(column) else self.row[column]
        return math.nan if value is None else value

    return track
