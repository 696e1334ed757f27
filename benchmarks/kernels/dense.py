"""The dense kernels, each beside its fastest peer."""

import statistics

from ..harness.data import load
from ..harness.suite import Suite, figure
from ..harness.timing import compare_calls, roofline
from . import calls


class Mttkrp(Suite):
    """Each mode beside the faster of pyttb and TensorLy, and all modes beside GenTen. The lower speedup counts."""

    cases = (
        "300x300x300 r16", "300x300x300 r64 F", "256x256x256 r8", "256x256x256 r32 f4", "211x223x227 r10 F f4",
        "101x103x107 r20", "3x2000x2000 r10", "2000x3x2000 r20 F", "2000x2000x3 r5", "100000x12x10 r8",
        "4096x4096 r16", "5003x3001 r100", "72x72x72x72 r16", "64x64x64x64 r3 F f4", "23x29x19x31x17 r40",
        "pines r16",
    )  # fmt: skip
    track_speedup = figure("speedup")
    track_roofline_share = figure("roofline")

    def measure(self, label):
        case = load(label)
        least = roofline(case.tensor, case.rank)
        modes = [compare_calls(*pair) for pair in calls.mttkrp_of_each_mode(case)]
        peers = " and ".join(sorted({mode.peer for mode in modes}))
        speedups = {peers: statistics.geometric_mean(mode.speedup for mode in modes)}
        ours, genten = calls.mttkrp_beside_genten(case)
        if genten:
            speedups["GenTen"] = compare_calls(ours, genten).speedup
        return {
            "ms a mode": 1e3 * statistics.mean(mode.seconds for mode in modes),
            "peer": min(speedups, key=speedups.get),
            "speedup": min(speedups.values()),
            "lowest speedup": min(*speedups.values(), *(mode.speedup for mode in modes)),
            "by mode": ", ".join(f"{mode.speedup:.3g}" for mode in modes),
            "on GenTen": speedups.get("GenTen"),
            "roofline": statistics.geometric_mean(least / mode.seconds for mode in modes),
        }


class Products(Suite):
    """The other kernels, beside the fastest of NumPy, SciPy, TensorLy and pyttb."""

    cases = (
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
    )  # fmt: skip
    track_speedup = figure("speedup")

    @staticmethod
    def kind(label):
        return label.split()[0]

    def measure(self, label):
        call, operands = label.split(maxsplit=1)
        return compare_calls(*getattr(calls, call)(operands)).row()
