"""The sparse MTTKRP's time per component, as a multiple of that at rank 16."""

import fastcpd as fc

from .sparse_data import REAL, load
from .timing import best
from .tracking import Tracked, figure

CASES = [f"{name} r16" for name in (*REAL, "200000x150000x1000:3M", "183x24x1140x1717:3M")]
RANKS = [5, 8, 9, 12, 17, 20, 33, 50, 100]


def measure(label):
    case = load(label)
    tensor = case.tensor()

    def per_component(rank):
        factors = case.factors(rank)
        return best(lambda: [len(fc.mttkrp(tensor, factors, mode)) for mode in range(tensor.ndim)]) / rank

    usual = per_component(16)
    return {f"r{rank}": per_component(rank) / usual for rank in RANKS}


class SparseRanks(Tracked, cases=CASES, measure=measure):
    track_worst_from_rank_8 = figure(lambda row: max(row[f"r{rank}"] for rank in RANKS if rank >= 8))
