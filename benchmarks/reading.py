"""`read_tensor`, which also checks and sorts, over `np.loadtxt` of the same shuffled `.tns` file."""

import tempfile
from pathlib import Path

import numpy as np

import fastcpd as fc

from .sparse_data import load
from .timing import once
from .tracking import Tracked, figure

CASES = ["12092x9184x28818:5M r1 counts", "12092x9184x28818:5M r1 floats"]


def measure(label):
    case = load(label)
    with tempfile.TemporaryDirectory() as folder:
        path, spelling = Path(folder) / "tensor.tns", "%d" if "counts" in label else "%.17g"
        np.savetxt(path, np.c_[case.coords + 1, case.values / (1 if "counts" in label else 7)], ["%d"] * 3 + [spelling])
        times = [(once(lambda: fc.read_tensor(path)), once(lambda: np.loadtxt(path))) for _ in range(2)]
    ours, theirs = np.min(times, axis=0).tolist()
    return {"seconds": ours, "ratio": ours / theirs}


class Reading(Tracked, cases=CASES, measure=measure):
    track_ratio = figure("ratio")
