"""`select_rank` beside a TensorLy loop over the same ranks and starts.

Each of TensorLy's runs begins where one of ours did. It stops within 0.1% of that start's error,
or once it has converged by our `tol`, or after `MOST_SWEEPS`. Its loop holds out no cells and
computes no diagnostics, though our time includes both.
"""

import time
import warnings
from unittest import mock

import numpy as np
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import parafac

import fastcpd as fc

from .data import load
from .timing import TINY, best, settle
from .tracking import Tracked, figure

CASES = ["amino r6"]
MOST_SWEEPS, OPTIONS = (2, {"max_iter": 2, "n_starts": 2}) if TINY else (20_000, {})


def _scan_and_starts(case):
    """The scan, and the factors that each start of each rank began with."""
    begun, initial_state = [], fc.solvers.initial_state

    def recorded(problem, init, *arguments, **options):
        state = initial_state(problem, init, *arguments, **options)
        begun.extend([state] if isinstance(init, str) else [])  # a model is a start that goes on
        return state

    with mock.patch.object(fc.solvers, "initial_state", recorded):
        scan = fc.select_rank(case.tensor, range(1, case.rank + 1), **OPTIONS)
    ends = [start for fit in scan.fits.values() for start in fit.starts]
    return scan, [(state.factors, end.rel_error) for state, end in zip(begun, ends, strict=False)]


def _tensorly_run(tensor, factors, goal, linesearch):
    """Its sweeps, and whether it reached the goal."""
    errors = []

    def stop(_, error):
        errors.append(error)
        return bool(error <= goal or (len(errors) > 5 and abs(errors[-5] ** 2 - error**2) <= 4e-8 * error**2))

    init = CPTensor((np.ones(factors[0].shape[1]), [factor.copy() for factor in factors]))
    parafac(tensor, init.rank, n_iter_max=MOST_SWEEPS, init=init, tol=1e-300, linesearch=linesearch, callback=stop)
    return len(errors) - 1, bool(min(errors) <= goal)


def measure(label):
    warnings.simplefilter("ignore", fc.WeakEvidenceWarning)
    case = load(label)
    scan, starts = _scan_and_starts(case)
    seconds = best(lambda: fc.select_rank(case.tensor, list(scan.fits), **OPTIONS))
    row = {"rank": scan.rank, "s": seconds}
    for name, linesearch in ("TensorLy", False), ("its line search", True):
        settle()
        started = time.perf_counter()
        runs = [_tensorly_run(case.tensor, factors, 1.001 * error, linesearch) for factors, error in starts]
        row[f"speedup on {name}"] = (time.perf_counter() - started) / seconds
        row[f"errors reached, {name}"] = f"{sum(reached for _, reached in runs)} of {len(runs)}"
    return row


class RankScan(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup on TensorLy")
