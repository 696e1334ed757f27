"""Fits of tiny tensors, with our adapters and without them."""

from .adapters import measure
from .tracking import Tracked, figure

CASES = [
    f"{solver} {tensor}"
    for tensor in ("amino r3", "10x12x14 r3")
    for solver in (
        "parafac", "non_negative_parafac", "non_negative_parafac_hals", "constrained_parafac", "parafac2", "tucker",
        "cp_als", "tucker_als",
    )
]  # fmt: skip


class AdapterTiny(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
