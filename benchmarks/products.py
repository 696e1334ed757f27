"""The other kernels, beside the fastest of NumPy, SciPy, TensorLy and pyttb."""

import functools
import math

import numpy as np
import pyttb
import scipy.linalg
import tensorly
from tensorly import tenalg

import fastcpd as fc

from .data import load, shape_of
from .timing import asv_params, best, fastest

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


def _broadcast_khatri_rao(matrices):
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, b.shape[1]), matrices)


def _khatri_rao(label):
    matrices = load(label).factors()
    columnwise = [np.asfortranarray(matrix) for matrix in matrices]
    return lambda: fc.khatri_rao(matrices), {
        "NumPy": lambda: _broadcast_khatri_rao(matrices),
        "SciPy": lambda: functools.reduce(scipy.linalg.khatri_rao, matrices),
        "TensorLy": lambda: tenalg.khatri_rao(matrices),
        "pyttb": lambda: pyttb.khatrirao(*columnwise),
    }


def _operands(label):
    return [np.random.default_rng(0).random(shape_of(text)) for text in label.split(",")]


def _kron(label):
    matrices = _operands(label)
    return lambda: fc.kron(matrices), {
        "NumPy": lambda: functools.reduce(np.kron, matrices),
        "TensorLy": lambda: tenalg.kronecker(matrices),
    }


def _outer(label):
    vectors = _operands(label)
    return lambda: fc.outer(vectors), {
        "NumPy": lambda: functools.reduce(np.multiply.outer, vectors),
        "TensorLy": lambda: tenalg.outer(vectors),
    }


def _unfold(label):
    """Every peer gets the same array, since its layout decides whether there is a copy to make."""
    tensor, mode, order = load(label).tensor, int(label[-1]), "C" if "rows" in label else "F"
    peers = {"NumPy": lambda: np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1, order=order)}
    if order == "C":
        peers["TensorLy"] = lambda: tensorly.unfold(tensor, mode)
    elif tensor.flags.f_contiguous:
        peers["pyttb"] = functools.partial(pyttb.tensor(tensor).to_tenmat, np.array([mode]), copy=False)
    return lambda: fc.unfold(tensor, mode, order), peers


def _mode_dot(label):
    case, mode = load(label), int(label[-1])
    tensor, matrix = case.tensor, np.ascontiguousarray(case.factors()[mode].T)
    by_rows, by_columns = np.ascontiguousarray(tensor), pyttb.tensor(tensor)
    slices = by_rows.reshape(math.prod(tensor.shape[:mode]), tensor.shape[mode], -1)
    return lambda: fc.mode_dot(tensor, matrix, mode), {
        "NumPy matmul": lambda: slices[..., 0] @ matrix.T if mode == tensor.ndim - 1 else matrix @ slices,
        "NumPy tensordot": lambda: np.tensordot(matrix, by_rows, (1, mode)),
        "TensorLy": lambda: tenalg.mode_dot(by_rows, matrix, mode),
        "pyttb": lambda: by_columns.ttm(matrix, mode),
    }


def _to_tensor(label):
    case = load(label)
    weights, factors = np.ones(case.rank, case.tensor.dtype), case.factors()
    kruskal = pyttb.ktensor([factor.astype(np.float64) for factor in factors])

    def split_at(mode):
        return lambda: _broadcast_khatri_rao(factors[:mode]) @ _broadcast_khatri_rao(factors[mode:]).T

    return lambda: fc.to_tensor((weights, factors)), {
        **{f"NumPy, split at {mode}": split_at(mode) for mode in range(1, len(factors))},
        "TensorLy": lambda: tensorly.cp_to_tensor((weights, factors)),
        "pyttb": kruskal.full,
    }


def measure(label):
    call, operands = label.split(maxsplit=1)
    ours, peers = globals()[f"_{call}"](operands)
    seconds, (theirs, peer) = best(ours), fastest(peers)
    return {"ms": 1e3 * seconds, "peer": peer, "speedup": theirs / seconds}


class Products:
    params, param_names, unit = asv_params(CASES, lambda label: label.split()[0]), ["case"], "ratio"

    def track_speedup(self, label):
        return measure(label)["speedup"]
