"""One MTTKRP, beside the faster of pyttb and TensorLy, and beside the roofline."""

from . import kernel_calls
from .data import load
from .timing import best, fastest, roofline
from .tracking import Tracked, figure

_TENSORS = [
    "300x300x300 r16", "300x300x300 r64 F", "256x256x256 r8", "256x256x256 r32 f4", "211x223x227 r10 F f4",
    "101x103x107 r20", "3x2000x2000 r10", "2000x3x2000 r20 F", "2000x2000x3 r5", "100000x12x10 r8",
    "4096x4096 r16", "5003x3001 r100", "72x72x72x72 r16", "64x64x64x64 r3 F f4", "23x29x19x31x17 r40",
    "pines r16",
]  # fmt: skip
CASES = [f"{label} mode{mode}" for label in _TENSORS for mode in range(3 if "pines" in label else label.count("x") + 1)]


def measure(label):
    ours, peers = kernel_calls.mttkrp(label)
    case = load(label)
    least, seconds, (theirs, peer) = roofline(case.tensor, case.rank), best(ours), fastest(peers)
    return {"ms": 1e3 * seconds, "peer": peer, "speedup": theirs / seconds, "roofline": least / seconds}


class Mttkrp(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
    track_roofline_share = figure("roofline")
