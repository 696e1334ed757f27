"""Time to the same error, beside the peer that gets there first.

From one start, each side is timed, set-up included, to within 0.1% of the worse of the two
errors after 200 sweeps. That error is recomputed from the timed run's model.
"""

import functools
import statistics
import time

import numpy as np
import tensorly

from .data import load
from .peers import error_trace, ours, peers
from .timing import TINY, best, settle
from .tracking import Tracked, figure

CASES = [
    "amino r3", "amino r3 nonneg", "kinetic r4", "kinetic r4 nonneg", "pines r16", "pines r16 nonneg", "collinear r8",
]  # fmt: skip
SWEEPS, STARTS = (3, 1) if TINY else (200, 5)


class _Runs:
    """One solver from one start."""

    def __init__(self, case, name, fit, start):
        self._tensor, self._fit = case.tensor, functools.partial(fit, start)
        self._trace = error_trace(case, name, start, SWEEPS)
        self.final_error = float(self._trace.min())

    def seconds_to(self, goal):
        """The trace says where to look, and the returned model must bear it out."""
        for sweeps in range(1 + int(np.argmax(self._trace <= goal)), 2 * SWEEPS):
            settle()
            started = time.perf_counter()
            model = self._fit(sweeps)
            seconds = time.perf_counter() - started
            if (
                np.linalg.norm(self._tensor - tensorly.cp_to_tensor(model)) <= goal * np.linalg.norm(self._tensor)
                or TINY
            ):
                return seconds if seconds > 0.5 else best(functools.partial(self._fit, sweeps))
        raise AssertionError("the solver's model never reached the error that it reported")


def _race(case, seed):
    """Our time, the speedup and both final errors against each peer."""
    start = case.factors(seed)
    we, results = _Runs(case, "fastcpd", ours(case, tol=1e-8), start), {}
    for name, fit in peers(case, accelerated=True).items():
        they = _Runs(case, name, fit, start)
        goal = 1.001 * max(we.final_error, they.final_error)
        seconds = we.seconds_to(goal)
        results[name] = seconds, they.seconds_to(goal) / seconds, we.final_error, they.final_error
    return results


def measure(label):
    case = load(label)
    races = [_race(case, seed) for seed in range(STARTS)]
    columns = {name: list(zip(*(race[name] for race in races), strict=True)) for name in races[0]}
    peer = min(columns, key=lambda name: statistics.median(columns[name][1]))
    seconds, speedups, errors, _ = columns[peer]
    return {
        "ms": 1e3 * statistics.median(seconds),
        "peer": peer,
        "speedup": statistics.median(speedups),
        "error ratio": statistics.mean(errors) / min(statistics.mean(column[3]) for column in columns.values()),
    }


class Convergence(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
    track_final_error_ratio = figure("error ratio")
