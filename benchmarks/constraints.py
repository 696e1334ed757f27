"""One sweep with a constraint on every mode, as a multiple of an unconstrained sweep."""

import functools
import time
import warnings

import numpy as np

import fastcpd as fc

from .data import shape_of
from .timing import TINY
from .tracking import Tracked, figure

_KINDS = {
    "NonNegative": fc.NonNegative(), "Box": fc.Box(0, 1), "L1": fc.L1(0.1), "Ridge": fc.Ridge(0.1),
    "GroupLasso": fc.GroupLasso(0.1), "Smooth": fc.Smooth(0.1), "Smooth+NonNegative": [fc.Smooth(9), fc.NonNegative()],
    "Simplex": fc.Simplex(), "Simplex(axis=1)": fc.Simplex(axis=1), "Unimodal": fc.Unimodal(),
    "Monotone": fc.Monotone(), "TopK": fc.TopK(50), "Orthonormal": fc.Orthonormal(),
    "L1 on one mode": {0: fc.L1(0.1)}, "Fixed, one column": None,
}  # fmt: skip
CASES = list(_KINDS)
RANKS, SWEEPS = ((2,), 1) if TINY else ((5, 16), 24)


@functools.cache
def _problem(rank):
    rng, shape = np.random.default_rng(0), shape_of("200x200x200")
    tensor = fc.to_tensor((None, [rng.random((length, rank)) for length in shape]))
    return tensor + 0.1 * tensor.std() * rng.standard_normal(shape), [rng.random((length, rank)) for length in shape]


def _sweep(rank, constraints):
    """The mean time between the callbacks of one fit."""
    tensor, start = _problem(rank)
    options = {"constraints": constraints, "init": (None, start), "tol": 0, "progress": False}
    stamps = []
    fc.cp(tensor, rank, max_iter=SWEEPS + 1, callback=lambda _: stamps.append(time.perf_counter()), **options)
    return np.diff(stamps).mean()


def measure(label):
    warnings.simplefilter("ignore", UserWarning)
    row = {}
    for rank in RANKS:
        constraints = _KINDS[label] or fc.Fixed(_problem(rank)[1][0][:, 0], columns=0)
        times = np.array([(_sweep(rank, constraints), _sweep(rank, None)) for _ in range(1 if TINY else 4)]).min(axis=0)
        row[f"rank {rank}"] = float(times[0] / times[1])
    return row


class Constraints(Tracked, cases=CASES, measure=measure):
    track_relative_sweep = figure(lambda row: max(row.values()))
