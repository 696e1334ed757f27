"""How often default settings reach the published fit of the amino acid data."""

import fastcpd as fc

from .data import load
from .timing import asv_params

CASES = ["amino r3"]


def measure(label):
    case = load(label)
    fits = [1 - fc.cp(case.tensor, case.rank, rng=seed).rel_error for seed in range(20)]
    return {"seeds of 20": sum(fit >= 0.97494 for fit in fits), "lowest fit": f"{min(fits):.7f}"}


class Accuracy:
    params, param_names, unit = asv_params(CASES), ["case"], "seeds of 20"

    def track_published_fit(self, label):
        return measure(label)["seeds of 20"]
