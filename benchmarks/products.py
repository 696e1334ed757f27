"""The other kernels, beside the fastest of NumPy, SciPy, TensorLy and pyttb."""

from . import kernel_calls
from .timing import best, fastest
from .tracking import Tracked, figure

CASES = [
    "khatri_rao 1000x1000 r16", "khatri_rao 100x101x103 r3", "khatri_rao 300x300 r100 f4", "khatri_rao 20000x7 r10",
    "khatri_rao 31x29x23x19 r20",
    "kron 60x60,60x60", "kron 1000x1000,2x3", "kron 3x2,700x900", "kron 16x16,16x16,8x8",
    "outer 3000,3000", "outer 200,211,223", "outer 1000,1000,3", "outer 32,32,32,32",
    "unfold 300x300x300 r1 mode0", "unfold 256x256x256 r1 mode1", "unfold 211x223x227 r1 F f4 mode1",
    "unfold 2000x2000x3 r1 mode1", "unfold 50x51x52x53 r1 mode3", "unfold 300x300x300 r1 rows mode1",
    "unfold pines r1 u2 mode0",
    "mode_dot 300x300x300 r16 mode0", "mode_dot 300x300x300 r16 mode1", "mode_dot 300x300x300 r16 mode2",
    "mode_dot 256x256x256 r8 F f4 mode1", "mode_dot 200x200x200 r200 mode1", "mode_dot 2000x2000x3 r10 mode1",
    "mode_dot 10x300x300 r100 mode0", "mode_dot 50x51x52x53 r5 mode2", "mode_dot pines r30 mode2",
    "to_tensor 300x300x300 r16", "to_tensor 256x256x256 r3 f4", "to_tensor 3x2000x2000 r10",
    "to_tensor 2000x2000x3 r10", "to_tensor 50x51x52x53 r40", "to_tensor 4000x3000 r20",
]  # fmt: skip


def measure(label):
    call, operands = label.split(maxsplit=1)
    ours, peers = getattr(kernel_calls, call)(operands)
    seconds, (theirs, peer) = best(ours), fastest(peers)
    return {"ms": 1e3 * seconds, "peer": peer, "speedup": theirs / seconds}


class Products(Tracked, cases=CASES, measure=measure, kind=lambda label: label.split()[0]):
    track_speedup = figure("speedup")
