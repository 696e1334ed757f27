"""pyttb's fits of dense tensors of 30 MB and more, accelerated and not."""

from .adapters import measure
from .tracking import Tracked, figure

CASES = [
    "cp_als pines r16", "cp_als 250x250x250 r10", "cp_als 200x200x200 r64", "cp_als 30000x20x10 r16",
    "cp_als 50x50x50x50 r32", "tucker_als pines r16", "tucker_als 250x250x250 r10", "tucker_als 50x50x50x50 r6",
]  # fmt: skip


class AdapterPyttb(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
