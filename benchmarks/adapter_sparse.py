"""pyttb's fits of sparse tensors, accelerated and not. Its `tucker_als` needs a small shape, since it goes dense."""

from .adapters import measure
from .tracking import Tracked, figure

CASES = [
    "cp_als flights5 r16", "cp_als sotu_trigrams r16", "cp_als babynames r16", "cp_als 12092x9184x28818:1M r16",
    "cp_als 183x24x1140x1717:1M r5", "tucker_als 400x300x200:1M r8",
]  # fmt: skip


class AdapterSparse(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
