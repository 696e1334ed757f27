"""For each public kernel, a function from a label to our call and the peers' calls, by name."""

import functools
import math

import numpy as np
import pyttb
import scipy.linalg
import tensorly
from tensorly import tenalg

import fastcpd as fc

from ..harness import genten
from ..harness.data import load, shape_of


def _broadcast_khatri_rao(matrices):
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, b.shape[1]), matrices)


def mttkrp_of_each_mode(case):
    """Our call and the peers' calls, for each mode."""
    factors, by_rows, by_columns = case.factors(), case.by_rows(), case.by_columns()
    columnwise = [np.asfortranarray(factor) for factor in factors]

    def of_mode(mode):
        return lambda: fc.mttkrp(case.tensor, factors, mode), {
            "pyttb": lambda: by_columns().mttkrp(columnwise, mode),
            "TensorLy": lambda: tenalg.unfolding_dot_khatri_rao(by_rows, (None, factors), mode),
        }

    return [of_mode(mode) for mode in range(len(factors))]


def mttkrp_beside_genten(case):
    """The MTTKRPs of all modes, which is the only form that GenTen offers."""
    factors = case.factors()
    modes = range(len(factors))
    return lambda: [fc.mttkrp(case.tensor, factors, mode) for mode in modes], genten.dense_mttkrps(case.tensor, factors)


def mttkrp(label):
    return mttkrp_of_each_mode(load(label))[int(label[-1])]


def mttkrp_all_modes(label):
    case = load(label)
    (ours, genten_calls), modes = mttkrp_beside_genten(case), [peers for _, peers in mttkrp_of_each_mode(case)]
    return ours, {name: lambda name=name: [peers[name]() for peers in modes] for name in modes[0]} | genten_calls


def _khatri_rao_peers(matrices):
    columnwise = [np.asfortranarray(matrix) for matrix in matrices]
    if len(matrices) == 1:  # the peers return the matrix itself, where we promise a new one
        return {"NumPy": matrices[0].copy}
    return {
        "NumPy": lambda: _broadcast_khatri_rao(matrices),
        "SciPy": lambda: functools.reduce(scipy.linalg.khatri_rao, matrices),
        "TensorLy": lambda: tenalg.khatri_rao(matrices),
        "pyttb": lambda: pyttb.khatrirao(*columnwise),
    }


def khatri_rao(label):
    matrices = load(label).factors()
    return lambda: fc.khatri_rao(matrices), _khatri_rao_peers(matrices)


def khatri_rao_except(label):
    factors, mode = load(label).factors(), int(label[-1])
    return lambda: fc.khatri_rao_except(factors, mode, "C"), _khatri_rao_peers(factors[:mode] + factors[mode + 1 :])


def _operands(label, ndim):
    """From their shapes, as in "2x3,4x5"; or from a tensor's label, with the result as large as that tensor."""
    if "," in label:
        return [np.random.default_rng(0).random(shape_of(text)) for text in label.split(",")]
    vectors = [factor[:, 0].copy() for factor in load(label).factors()]
    rows = [max(d for d in range(1, math.isqrt(len(vector)) + 1) if len(vector) % d == 0) for vector in vectors]
    return vectors if ndim == 1 else [vector.reshape(count, -1) for vector, count in zip(vectors, rows, strict=True)]


def kron(label):
    matrices = _operands(label, 2)
    return lambda: fc.kron(matrices), {
        "NumPy": lambda: functools.reduce(np.kron, matrices),
        "TensorLy": lambda: tenalg.kronecker(matrices),
    }


def outer(label):
    vectors = _operands(label, 1)
    return lambda: fc.outer(vectors), {
        "NumPy": lambda: functools.reduce(np.multiply.outer, vectors),
        "TensorLy": lambda: tenalg.outer(vectors),
    }


def identity_tensor(label):
    shape = shape_of(label.split()[0])
    size = round(math.prod(shape) ** (1 / len(shape)))
    return lambda: fc.identity_tensor(size, len(shape)), {
        "pyttb": lambda: pyttb.tendiag(np.ones(size), (size,) * len(shape))
    }


def unfold(label):
    """Every peer gets the same array, since its layout decides whether there is a copy to make."""
    tensor, mode, order = load(label).tensor, int(label[-1]), "C" if "rows" in label else "F"
    peers = {"NumPy": lambda: np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1, order=order)}
    if order == "C":
        peers["TensorLy"] = lambda: tensorly.unfold(tensor, mode)
    elif tensor.flags.f_contiguous:
        peers["pyttb"] = functools.partial(pyttb.tensor(tensor).to_tenmat, np.array([mode]), copy=False)
    return lambda: fc.unfold(tensor, mode, order), peers


def fold(label):
    tensor, mode = load(label).tensor, int(label[-1])
    matrix = tensorly.unfold(tensor, mode)
    return lambda: fc.fold(matrix, mode, tensor.shape, "C"), {
        "TensorLy": lambda: tensorly.fold(matrix, mode, tensor.shape)
    }


def mode_dot(label):
    case, mode = load(label), int(label[-1])
    tensor, matrix = case.tensor, np.ascontiguousarray(case.factors()[mode].T)
    by_rows, by_columns = case.by_rows(), case.by_columns()

    def matmul():
        slices = by_rows.reshape(math.prod(tensor.shape[:mode]), tensor.shape[mode], -1)
        return slices[..., 0] @ matrix.T if slices.shape[-1] == 1 else matrix @ slices

    return lambda: fc.mode_dot(tensor, matrix, mode), {
        "NumPy matmul": matmul,
        "NumPy tensordot": lambda: np.tensordot(matrix, by_rows, (1, mode)),
        "TensorLy": lambda: tenalg.mode_dot(by_rows, matrix, mode),
        "pyttb": lambda: by_columns().ttm(matrix, mode),
    }


def _bases(case):
    return [np.ascontiguousarray(factor[:, : len(factor)]) for factor in case.factors()]


def multi_mode_dot(label):
    case = load(label)
    matrices, by_rows, by_columns = _bases(case), case.by_rows(), case.by_columns()
    return lambda: fc.multi_mode_dot(case.tensor, matrices, transpose=True), {
        "TensorLy": lambda: tenalg.multi_mode_dot(by_rows, matrices, transpose=True),
        "pyttb": lambda: by_columns().ttm(matrices, transpose=True),
    }


def to_tensor(label):
    case = load(label)
    factors = case.factors()
    weights, kruskal = np.ones(case.rank, factors[0].dtype), pyttb.ktensor([f.astype(np.float64) for f in factors])

    def split_at(mode):
        first, *rest = factors[:mode]
        return lambda: _broadcast_khatri_rao([first * weights, *rest]) @ _broadcast_khatri_rao(factors[mode:]).T

    return lambda: fc.to_tensor((weights, factors)), {
        **{f"NumPy, split at {mode}": split_at(mode) for mode in range(1, len(factors))},
        "TensorLy": lambda: tensorly.cp_to_tensor((weights, factors)),
        "pyttb": kruskal.full,
    }


def tucker_to_tensor(label):
    factors = _bases(load(label))
    core = np.random.default_rng(0).random([factor.shape[1] for factor in factors], factors[0].dtype)
    theirs = pyttb.ttensor(pyttb.tensor(core), [np.asfortranarray(factor) for factor in factors])
    return lambda: fc.to_tensor((core, factors)), {
        "TensorLy": lambda: tensorly.tucker_to_tensor((core, factors)),
        "pyttb": theirs.full,
    }


def predict(label):
    """At a tenth as many cells as the tensor has."""
    case = load(label)
    factors, shape = case.factors(), case.tensor.shape
    weights = np.ones(case.rank, factors[0].dtype)
    coords = np.random.default_rng(0).integers(shape, size=(1 + math.prod(shape) // 10, len(shape)))
    return lambda: fc.predict((weights, factors), coords), {
        "NumPy": lambda: math.prod(f.take(rows, 0) for f, rows in zip(factors, coords.T, strict=True)) @ weights
    }
