"""One sweep of a sparse fit, beside GenTen with its fastest MTTKRP, and beside pyttb."""

import pyttb

from ..harness import solvers
from ..harness.racing import compare_sweeps
from ..harness.sparse_data import REAL, load
from ..harness.suite import Suite, figure

SWEEPS = 3  # one of pyttb's takes seconds


class SparseSweep(Suite):
    cases = (
        *(f"{name} r16" for name in REAL), "flights5 r100", "12092x9184x28818:5M r16", "200000x150000x1000:3M r16",
        "183x24x1140x1717:3M r5", "1600x4200x1600x4200x87:1M r40",
    )  # fmt: skip
    track_speedup_on_genten = figure("speedup on GenTen")
    track_speedup_on_pyttb = figure("speedup on pyttb")

    def measure(self, label):
        case = load(label)
        tensor, start = case.tensor(), case.factors()
        ours, genten = solvers.ours(tensor, tol=0).record, solvers.recorders(solvers.genten_sparse(tensor))
        on_genten = compare_sweeps(ours, genten, start, SWEEPS) if genten else None
        theirs = pyttb.sptensor(tensor.coords.copy(), tensor.values[:, None].copy(), case.shape)
        on_pyttb = compare_sweeps(ours, {"pyttb": solvers.pyttb_als(lambda: theirs).record}, start, SWEEPS)
        return {
            "ms": 1e3 * (on_genten or on_pyttb).seconds,
            "speedup on GenTen": on_genten and on_genten.speedup,
            "speedup on pyttb": on_pyttb.speedup,
        }
