"""How often default settings reach the published fit of the amino acid data."""

import fastcpd as fc

from .data import load
from .tracking import Tracked, figure

CASES = ["amino r3"]


def measure(label):
    case = load(label)
    fits = [1 - fc.cp(case.tensor, case.rank, rng=seed).rel_error for seed in range(20)]
    return {"seeds of 20": sum(fit >= 0.97494 for fit in fits), "lowest fit": f"{min(fits):.7f}"}


class Accuracy(Tracked, cases=CASES, measure=measure):
    unit = "seeds of 20"
    track_published_fit = figure("seeds of 20")
