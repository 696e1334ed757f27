"""How often `select_rank` finds a planted rank from 2 to 8, under 10% noise, among ranks 1 to 10.

Factors are drawn uniformly from 0 to 1, which makes them collinear, or from a normal distribution.
"""

import warnings

import numpy as np

import fastcpd as fc

from .data import shape_of
from .timing import TINY
from .tracking import Tracked, figure

CASES = [f"{shape} {draw}" for shape in ("16x14x12", "30x25x20", "12x10x9x8") for draw in ("uniform", "normal")]
PROBLEMS, RANKS = (1, range(1, 3)) if TINY else (20, range(1, 11))


def _problem(label, number):
    """Every second one has a fifth of its cells missing."""
    (shape, draw), rank = label.split(), 2 + number % 7
    rng = np.random.default_rng([CASES.index(label), number])
    tensor = fc.to_tensor((None, [getattr(rng, draw)(size=(length, rank)) for length in shape_of(shape)]))
    tensor += 0.1 * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(tensor.shape)
    tensor[rng.random(tensor.shape) < 0.2 * (number % 2)] = np.nan
    return tensor, rank


def measure(label):
    warnings.simplefilter("ignore", fc.WeakEvidenceWarning)
    scans = [(fc.select_rank(tensor, RANKS), rank) for tensor, rank in (_problem(label, n) for n in range(PROBLEMS))]
    return {
        "problems": len(scans),
        "found": sum(scan.rank == rank for scan, rank in scans),
        "called weak": sum(bool(scan.doubts) for scan, _ in scans),
        "wrong, and not called weak": sum(scan.rank != rank and not scan.doubts for scan, rank in scans),
    }


class RankChoice(Tracked, cases=CASES, measure=measure):
    unit = "share"
    track_found = figure(lambda row: row["found"] / row["problems"])
