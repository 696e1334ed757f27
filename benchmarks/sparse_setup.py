"""Building a COO and its layouts, over one `np.lexsort`; and the memory of that and a fit, over the input's size."""

import warnings

import numpy as np

import fastcpd as fc

from .sparse_data import REAL, load
from .timing import beyond_factors, once
from .tracking import Tracked, figure

CASES = [
    f"{name} r16"
    for name in (*REAL, "200000x150000x1000:3M", "12092x9184x28818:5M", "12092x9184x28818:50M")
]  # fmt: skip


def _build_ratio(case):
    def build():
        tensor = case.tensor()
        for mode in range(tensor.ndim):
            tensor._layouts.layout(mode)

    repeats = range(1 if len(case.values) > 10**7 else 3)
    return min(once(build) for _ in repeats) / min(once(lambda: np.lexsort(case.coords.T)) for _ in repeats)


def _memory_ratio(case):
    warnings.simplefilter("ignore", fc.DegeneracyWarning)
    extra = beyond_factors(lambda sweeps: fc.cp(case.tensor(), case.rank, tol=0, max_iter=sweeps, progress=False))
    return extra / (case.coords.nbytes + case.values.nbytes)


def measure(label):
    case = load(label)
    return {"nonzeros": f"{len(case.values):,}", "build": _build_ratio(case), "memory": _memory_ratio(case)}


class SparseSetup(Tracked, cases=CASES, measure=measure):
    track_build = figure("build")
    track_memory = figure("memory")
