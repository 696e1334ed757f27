"""Fits of tiny tensors, with our adapters and without them."""

from .adapters import measure
from .timing import asv_params

CASES = [
    f"{solver} {tensor}"
    for tensor in ("amino r3", "10x12x14 r3")
    for solver in (
        "parafac", "non_negative_parafac", "non_negative_parafac_hals", "constrained_parafac", "parafac2", "tucker",
        "cp_als", "tucker_als",
    )
]  # fmt: skip


class AdapterTiny:
    params, param_names, unit = asv_params(CASES), ["case"], "ratio"

    def track_speedup(self, label):
        return measure(label)["speedup"]
