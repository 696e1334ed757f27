"""pyttb's fits of sparse tensors, accelerated and not. Its `tucker_als` needs a small shape, since it goes dense."""

from .adapters import measure
from .timing import asv_params

CASES = [
    "cp_als flights5 r16", "cp_als sotu_trigrams r16", "cp_als babynames r16", "cp_als 12092x9184x28818:1M r16",
    "cp_als 183x24x1140x1717:1M r5", "tucker_als 400x300x200:1M r8",
]  # fmt: skip


class AdapterSparse:
    params, param_names, unit = asv_params(CASES), ["case"], "ratio"

    def track_speedup(self, label):
        return measure(label)["speedup"]
