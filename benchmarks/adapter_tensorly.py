"""TensorLy's fits of 30 MB and more, with our back end and without it."""

from .adapters import measure
from .tracking import Tracked, figure

CASES = [
    "parafac pines r16", "parafac 250x250x250 r10", "parafac 200x200x200 r64", "parafac 30000x20x10 r16",
    "parafac 50x50x50x50 r32", "parafac 256x256x256 r20 f4", "parafac pines r16 svd", "non_negative_parafac pines r16",
    "non_negative_parafac_hals pines r16", "non_negative_parafac_hals 300x200x150 r8",
    "constrained_parafac 300x200x150 r8", "parafac2 pines r8", "tucker pines r16", "tucker 250x250x250 r10",
    "tucker 50x50x50x50 r6", "tucker pines r16 svd",
]  # fmt: skip


class AdapterTensorLy(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
