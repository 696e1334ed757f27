"""Time to the same error, beside the peer that gets there first.

From one start, each side is timed, set-up included, to within 0.1% of the worse of the two
errors after 200 sweeps. Errors are recomputed from the models.
"""

import bisect
import functools
import statistics

import numpy as np
import tensorly

from .data import load
from .peers import ours, peers
from .timing import TINY, best, once, settle

CASES = [
    "amino r3", "amino r3 nonneg", "kinetic r4", "kinetic r4 nonneg", "pines r16", "pines r16 nonneg", "collinear r8",
]  # fmt: skip
SWEEPS, STARTS = (3, 1) if TINY else (200, 5)


class _Runs:
    """One solver from one start."""

    def __init__(self, tensor, fit, start):
        self._fit, norm = functools.partial(fit, start), np.linalg.norm(tensor)
        self.error = functools.cache(lambda n: np.linalg.norm(tensor - tensorly.cp_to_tensor(self._fit(n))) / norm)

    def seconds_to(self, error):
        sweeps = 1 + bisect.bisect_left(range(1, SWEEPS), True, key=lambda n: self.error(n) <= error)
        settle()
        seconds = once(lambda: self._fit(sweeps))
        return seconds if seconds > 1 else best(lambda: self._fit(sweeps))


def _race(case, seed):
    """Our time, the speedup and both final errors against each peer."""
    start = case.factors(seed)
    we, results = _Runs(case.tensor, ours(case), start), {}
    for name, fit in peers(case, accelerated=True).items():
        if name != "TensorLy MU":  # it ends far above the others' error, so HALS is the best setting
            they = _Runs(case.tensor, fit, start)
            goal = 1.001 * max(we.error(SWEEPS), they.error(SWEEPS))
            seconds = we.seconds_to(goal)
            results[name] = seconds, they.seconds_to(goal) / seconds, we.error(SWEEPS), they.error(SWEEPS)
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


class Convergence:
    params, param_names, unit = [CASES], ["case"], "ratio"

    def track_speedup(self, label):
        return measure(label)["speedup"]

    def track_final_error_ratio(self, label):
        case = load(label)

        def mean_error(fit):
            return statistics.mean(_Runs(case.tensor, fit, case.factors(seed)).error(SWEEPS) for seed in range(STARTS))

        return mean_error(ours(case)) / min(map(mean_error, peers(case, accelerated=True).values()))
