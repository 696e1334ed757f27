"""What it costs to build a `COO`, from coordinates or from a file."""

import tempfile
from pathlib import Path

import numpy as np

import fastcpd as fc

from ..harness.sparse_data import REAL, load
from ..harness.suite import Suite, figure
from ..harness.timing import beyond_factors, compare_calls


class SparseSetup(Suite):
    """Building a `COO` and its layouts, over one `np.lexsort`; and the memory of that and a fit, over the input's."""

    cases = tuple(
        f"{name} r16" for name in (*REAL, "200000x150000x1000:3M", "12092x9184x28818:5M", "12092x9184x28818:50M")
    )
    track_build = figure("build")
    track_memory = figure("memory")

    def measure(self, label):
        case = load(label)
        factors = case.factors(1)

        def build():
            tensor = case.tensor()
            for mode in range(tensor.ndim):
                fc.mttkrp(tensor, factors, mode)  # the first one of a mode builds its layout

        timing = compare_calls(build, {"NumPy": lambda: np.lexsort(case.coords.T)})
        extra = beyond_factors(lambda sweeps: fc.cp(case.tensor(), case.rank, tol=0, max_iter=sweeps, progress=False))
        return {
            "nonzeros": f"{len(case.values):,}",
            "build": 1 / timing.speedup,
            "memory": extra / (case.coords.nbytes + case.values.nbytes),
        }


class Reading(Suite):
    """`read_tensor`, which also checks and sorts, over `np.loadtxt` of the same shuffled `.tns` file."""

    cases = "12092x9184x28818:5M r1 counts", "12092x9184x28818:5M r1 floats"
    track_ratio = figure("ratio")

    def measure(self, label):
        case = load(label)
        values, spelling = (case.values, "%d") if "counts" in label else (case.values / 7, "%.17g")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tensor.tns"
            np.savetxt(path, np.c_[case.coords + 1, values], ["%d"] * 3 + [spelling])
            timing = compare_calls(lambda: fc.read_tensor(path), {"NumPy": lambda: np.loadtxt(path)})
        return {"seconds": timing.seconds, "ratio": 1 / timing.speedup}
