"""The choice of rank, its time and its success; and how often default settings reach a published fit."""

import numpy as np
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import parafac

import fastcpd as fc

from ..harness.data import load, shape_of
from ..harness.racing import SAME_ERROR
from ..harness.solvers import NEVER
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, compare_calls

MOST_SWEEPS, OPTIONS = (2, {"max_iter": 2, "n_starts": 2}) if TINY else (20_000, {})
PROBLEMS, RANKS = (1, range(1, 3)) if TINY else (20, range(1, 11))


def _scan_and_starts(case):
    """The scan, and for each start of each rank, a plain start and the error that ours reached."""
    scan, starts = fc.select_rank(case.tensor, range(1, case.rank + 1), **OPTIONS), []
    for rank, fit in scan.fits.items():
        problem = fc.solvers.Problem(case.tensor, rank)
        for number, end in enumerate(fit.starts):
            begun = fc.solvers.initial_state(problem, "random" if number else "auto", number)
            starts.append((begun.factors, end.rel_error))
    return scan, starts


def _tensorly_run(tensor, factors, goal, linesearch):
    """Whether it reached the goal."""
    errors = []

    def stop(_, error):
        errors.append(error)
        return bool(error <= goal or (len(errors) > 5 and abs(errors[-5] ** 2 - error**2) <= 4e-8 * error**2))

    init = CPTensor((np.ones(factors[0].shape[1]), [factor.copy() for factor in factors]))
    parafac(tensor, init.rank, n_iter_max=MOST_SWEEPS, init=init, tol=NEVER, linesearch=linesearch, callback=stop)
    return bool(min(errors) <= goal)


class RankScan(Suite):
    """`select_rank` beside a TensorLy loop over the same ranks, with as many starts.

    Each of TensorLy's runs begins at a plain start. It stops within 0.1% of the error of one of our starts,
    or once it has converged by our `tol`, or after `MOST_SWEEPS`. Its loop holds out no cells and
    computes no diagnostics, though our time includes both.
    """

    cases = ("amino r6",)
    track_speedup = figure("speedup on TensorLy")

    def measure(self, label):
        case = load(label)
        scan, starts = _scan_and_starts(case)
        row = {"rank": scan.rank}
        for name, linesearch in ("TensorLy", False), ("its line search", True):
            reached = []

            def loop(linesearch=linesearch, reached=reached):
                reached[:] = (_tensorly_run(case.tensor, f, SAME_ERROR * error, linesearch) for f, error in starts)

            timing = compare_calls(lambda: fc.select_rank(case.tensor, list(scan.fits), **OPTIONS), {name: loop})
            row["s"], row[f"speedup on {name}"] = timing.seconds, timing.speedup
            row[f"errors reached, {name}"] = f"{sum(reached)} of {len(reached)}"
        return row


def _planted(label, number):
    """A tensor and its rank. Every second one has a fifth of its cells missing."""
    (shape, draw), rank = label.split(), 2 + number % 7
    rng = np.random.default_rng([RankChoice.cases.index(label), number])
    tensor = fc.to_tensor((None, [getattr(rng, draw)(size=(length, rank)) for length in shape_of(shape)]))
    tensor += 0.1 * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(tensor.shape)
    tensor[rng.random(tensor.shape) < 0.2 * (number % 2)] = np.nan
    return tensor, rank


class RankChoice(Suite):
    """How often `select_rank` finds a planted rank from 2 to 8, under 10% noise, among ranks 1 to 10.

    Factors are drawn uniformly from 0 to 1, which makes them collinear, or from a normal distribution.
    """

    cases = tuple(
        f"{shape} {draw}" for shape in ("16x14x12", "30x25x20", "12x10x9x8") for draw in ("uniform", "normal")
    )
    unit = "share"
    track_found = figure(lambda row: row["found"] / row["problems"])

    def measure(self, label):
        problems = (_planted(label, number) for number in range(PROBLEMS))
        scans = [(fc.select_rank(tensor, RANKS), rank) for tensor, rank in problems]
        return {
            "problems": len(scans),
            "found": sum(scan.rank == rank for scan, rank in scans),
            "called weak": sum(bool(scan.doubts) for scan, _ in scans),
            "wrong, and not called weak": sum(scan.rank != rank and not scan.doubts for scan, rank in scans),
        }


class Accuracy(Suite):
    """How often default settings reach the published fit of the amino acid data."""

    cases = ("amino r3",)
    unit = "seeds of 20"
    track_published_fit = figure("seeds of 20")

    def measure(self, label):
        case = load(label)
        fits = [1 - fc.cp(case.tensor, case.rank, rng=seed).rel_error for seed in range(20)]
        return {"seeds of 20": sum(fit >= 0.97494 for fit in fits), "lowest fit": f"{min(fits):.7f}"}
