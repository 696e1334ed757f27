"""A fit's peak memory beyond six copies of the factors, as a share of the tensor's size."""

import warnings

import numpy as np

import fastcpd as fc

from .data import load
from .timing import beyond_factors
from .tracking import Tracked, figure

CASES = [
    "235x235x235 r16", "235x235x235 r100 nonneg", "300x300x300 r32 F f4", "2x2600x2600 r40", "2600x2600x2 r10 svd",
    "1000000x4x4 r8 nonneg", "1000000x5x5 r12 f4", "5000000x3 r1", "20000x1250 r300 f4 svd",
    "61x61x61x61 r16", "27x27x27x27x27 r50", "4000x4000 r50 svd", "470x470x470 r16 u1",
    "3x200x400x420 r40 u1 svd", "380x380x380 r8 u2 nonneg",
    "235x235x235 r16 nan", "300x300x300 r40 f4 nonneg nan", "1000000x4x4 r8 nan", "3600x3600 r60 nan",
]  # fmt: skip


def measure(label):
    warnings.simplefilter("ignore", UserWarning)  # random data is degenerate, and gaps may hide a slice
    case = load(label)
    if "nan" in label:
        case.tensor[case.tensor < 0.3] = np.nan
    options = {"constraints": fc.NonNegative() if case.nonnegative else None, "progress": False}
    init = "svd" if "svd" in label else "auto"
    extra = beyond_factors(lambda sweeps: fc.cp(case.tensor, case.rank, max_iter=sweeps, init=init, **options))
    return {"tensor MB": case.tensor.nbytes / 1e6, "extra": extra / case.tensor.nbytes}


class Memory(Tracked, cases=CASES, measure=measure):
    track_extra_share = figure("extra")
