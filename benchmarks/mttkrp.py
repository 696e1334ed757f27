"""One MTTKRP, beside the faster of pyttb and TensorLy, and beside the roofline."""

import numpy as np
import pyttb
from tensorly.tenalg import unfolding_dot_khatri_rao

import fastcpd as fc

from .data import load
from .timing import asv_params, best, fastest, roofline

_TENSORS = [
    "300x300x300 r16", "300x300x300 r64 F", "256x256x256 r8", "256x256x256 r32 f4", "211x223x227 r10 F f4",
    "101x103x107 r20", "3x2000x2000 r10", "2000x3x2000 r20 F", "2000x2000x3 r5", "100000x12x10 r8",
    "4096x4096 r16", "5003x3001 r100", "72x72x72x72 r16", "64x64x64x64 r3 F f4", "23x29x19x31x17 r40",
    "pines r16",
]  # fmt: skip
CASES = [f"{label} mode{mode}" for label in _TENSORS for mode in range(3 if "pines" in label else label.count("x") + 1)]


def _ours(label):
    case, mode = load(label), int(label[-1])
    factors = case.factors()
    return case, factors, mode, best(lambda: fc.mttkrp(case.tensor, factors, mode))


def measure(label):
    case, factors, mode, seconds = _ours(label)
    by_rows, by_columns = np.ascontiguousarray(case.tensor), pyttb.tensor(case.tensor)
    columnwise = [np.asfortranarray(factor) for factor in factors]
    theirs, peer = fastest(
        {
            "pyttb": lambda: by_columns.mttkrp(columnwise, mode),
            "TensorLy": lambda: unfolding_dot_khatri_rao(by_rows, (None, factors), mode),
        }
    )
    share = roofline(case.tensor, case.rank) / seconds
    return {"ms": 1e3 * seconds, "peer": peer, "speedup": theirs / seconds, "roofline": share}


class Mttkrp:
    params, param_names, unit = asv_params(CASES), ["case"], "ratio"

    def track_speedup(self, label):
        return measure(label)["speedup"]

    def track_roofline_share(self, label):
        case, _, _, seconds = _ours(label)
        return roofline(case.tensor, case.rank) / seconds
