"""One sweep of a fit, beside the faster of pyttb and TensorLy."""

import functools

from .data import load
from .peers import ours, peers
from .timing import per_sweep
from .tracking import Tracked, figure

_TENSORS = [
    "amino r3", "10x12x14 r3", "40x50x30 r8", "kinetic r4", "pines r16", "300x300x300 r16", "256x256x256 r32 F f4",
    "101x103x107 r100", "3x1500x1500 r10", "1500x3x1500 r20 F", "1500x1500x3 r5", "50000x12x10 r8", "3001x2003 r20",
    "64x64x64x64 r16", "23x29x19x31x17 r10 f4",
]  # fmt: skip
CASES = [f"{label}{kind}" for label in _TENSORS for kind in ("", " nonneg")]


def measure(label):
    case = load(label)
    start = case.factors()
    seconds = per_sweep(functools.partial(ours(case), start))
    theirs, peer = min((per_sweep(functools.partial(fit, start)), name) for name, fit in peers(case).items())
    return {"ms": 1e3 * seconds, "peer": peer, "speedup": theirs / seconds}


class Sweep(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
