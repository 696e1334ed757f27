"""The time of one sweep of a dense fit: beside the peers, and under each constraint."""

import functools

import numpy as np

import fastcpd as fc

from ..harness import solvers
from ..harness.data import load, shape_of
from ..harness.racing import compare_sweeps, mean_sweep
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, least_times

_TENSORS = (
    "amino r3", "10x12x14 r3", "40x50x30 r8", "kinetic r4", "pines r16", "300x300x300 r16", "256x256x256 r32 F f4",
    "101x103x107 r100", "3x1500x1500 r10", "1500x3x1500 r20 F", "1500x1500x3 r5", "50000x12x10 r8", "3001x2003 r20",
    "64x64x64x64 r16", "23x29x19x31x17 r10 f4",
)  # fmt: skip


class Sweep(Suite):
    """Beside the fastest of pyttb, TensorLy and GenTen."""

    cases = tuple(f"{label}{kind}" for label in _TENSORS for kind in ("", " nonneg"))
    track_speedup = figure("speedup")

    def measure(self, label):
        case = load(label)
        # An even number after the first, since the dimension tree of three modes repeats every two sweeps.
        sweeps = 3 if TINY else 5 if case.tensor.size > 10**6 else 21
        ours, peers = solvers.ours(case.tensor, case.nonnegative, tol=0), solvers.dense_peers(case)
        return compare_sweeps(ours.record, solvers.recorders(peers), case.factors(), sweeps).row()


_CONSTRAINTS = {
    "NonNegative": fc.NonNegative(), "Box": fc.Box(0, 1), "L1": fc.L1(0.1), "Ridge": fc.Ridge(0.1),
    "GroupLasso": fc.GroupLasso(0.1), "Smooth": fc.Smooth(0.1), "Smooth+NonNegative": [fc.Smooth(9), fc.NonNegative()],
    "Simplex": fc.Simplex(), "Simplex(axis=1)": fc.Simplex(axis=1), "Unimodal": fc.Unimodal(),
    "Monotone": fc.Monotone(), "TopK": fc.TopK(50), "Orthonormal": fc.Orthonormal(),
    "L1 on one mode": {0: fc.L1(0.1)}, "Fixed, one column": None,
}  # fmt: skip


@functools.cache
def _planted(rank):
    """A tensor with 10% noise, and a start."""
    rng, shape = np.random.default_rng(0), shape_of("200x200x200")
    tensor = fc.to_tensor((None, [rng.random((length, rank)) for length in shape]))
    return tensor + 0.1 * tensor.std() * rng.standard_normal(shape), [rng.random((length, rank)) for length in shape]


class Constraints(Suite):
    """A sweep with a constraint on every mode, as a multiple of an unconstrained sweep."""

    cases = tuple(_CONSTRAINTS)
    track_relative_sweep = figure(lambda row: max(row.values()))

    def measure(self, label):
        row, (ranks, sweeps) = {}, ((2,), 2) if TINY else ((5, 16), 25)
        for rank in ranks:
            tensor, start = _planted(rank)
            constraints = _CONSTRAINTS[label] or fc.Fixed(start[0][:, 0], columns=0)
            records = (solvers.ours(tensor, constraints=each, tol=0).record for each in (constraints, None))
            constrained, free = least_times(*(functools.partial(mean_sweep, each, start, sweeps) for each in records))
            row[f"rank {rank}"] = constrained / free
        return row
