"""Whole fits by TensorLy and pyttb, with our adapter and without it."""

import contextlib
import io

import numpy as np
import pyttb
import tensorly
from tensorly import decomposition

import fastcpd as fc

from ..harness import data, sparse_data
from ..harness.solvers import NEVER
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, compare_calls

SWEEPS = 2 if TINY else 10


def _orthonormal(factors):
    return [np.linalg.qr(factor)[0] for factor in factors]


def tensorly_fit(solver, case, start):
    """`fit(adapted)`, which returns the factors. It starts from given factors, or from TensorLy's default."""
    tensor, shape = case.tensor, case.tensor.shape
    ranks = [min(length, case.rank) for length in shape]

    def init():
        if solver == "parafac2":
            return "random"
        if start == "svd":
            return start
        if solver == "tucker":
            return np.zeros(ranks), _orthonormal(case.factors())
        return tensorly.cp_tensor.CPTensor((None, case.factors()))

    options = {"tol_outer": NEVER, "non_negative": True} if solver == "constrained_parafac" else {"tol": NEVER}

    def fit(adapted):
        with fc.compat.tensorly.backend() if adapted else contextlib.nullcontext():
            rank = ranks if solver == "tucker" else case.rank
            run = getattr(decomposition, solver)
            return run(tensor, rank, n_iter_max=SWEEPS, init=init(), random_state=0, **options).factors

    return fit


def pyttb_fit(solver, tensor, factors):
    """`fit(adapted)`, which returns the factors. The time of `accelerate` counts."""

    def fit(adapted):
        operand = fc.compat.pyttb.accelerate(tensor) if adapted else tensor
        init = pyttb.ktensor(factors) if solver == "cp_als" else _orthonormal(factors)
        rank = factors[0].shape[1] if solver == "cp_als" else [factor.shape[1] for factor in init]
        with contextlib.redirect_stdout(io.StringIO()):
            return getattr(pyttb, solver)(operand, rank, stoptol=0, maxiters=SWEEPS, init=init)[0].factor_matrices

    return fit


def _fit(label):
    solver, tensor = label.split(maxsplit=1)
    if ":" in tensor or tensor.split()[0] in sparse_data.REAL:
        case = sparse_data.load(tensor)
        return pyttb_fit(solver, pyttb.sptensor(case.coords, case.values[:, None], case.shape), case.factors())
    case = data.load(tensor)
    if solver.endswith("_als"):
        return pyttb_fit(solver, pyttb.tensor(case.tensor), case.factors())
    return tensorly_fit(solver, case, tensor.split()[-1])


def _measure(label):
    """A label is a solver, a tensor and, for TensorLy's default start, "svd"."""
    fit, factors = _fit(label), {}
    timing = compare_calls(lambda: factors.update(ours=fit(True)), {"alone": lambda: factors.update(theirs=fit(False))})
    pairs = zip(factors["ours"], factors["theirs"], strict=True)
    difference = max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)
    return {"ms": 1e3 * timing.seconds, "speedup": timing.speedup, "difference": f"{difference:.0e}"}


class AdapterTensorly(Suite):
    """TensorLy's fits of 30 MB and more, with our back end and without it."""

    cases = (
        "parafac pines r16", "parafac 250x250x250 r10", "parafac 200x200x200 r64", "parafac 30000x20x10 r16",
        "parafac 50x50x50x50 r32", "parafac 256x256x256 r20 f4", "parafac pines r16 svd",
        "non_negative_parafac pines r16", "non_negative_parafac_hals pines r16",
        "non_negative_parafac_hals 300x200x150 r8",
        "constrained_parafac 300x200x150 r8", "parafac2 pines r8", "tucker pines r16", "tucker 250x250x250 r10",
        "tucker 50x50x50x50 r6", "tucker pines r16 svd",
    )  # fmt: skip
    measure = staticmethod(_measure)
    track_speedup = figure("speedup")


class AdapterPyttb(Suite):
    """pyttb's fits of dense tensors of 30 MB and more, accelerated and not."""

    cases = (
        "cp_als pines r16", "cp_als 250x250x250 r10", "cp_als 200x200x200 r64", "cp_als 30000x20x10 r16",
        "cp_als 50x50x50x50 r32", "tucker_als pines r16", "tucker_als 250x250x250 r10", "tucker_als 50x50x50x50 r6",
    )  # fmt: skip
    measure = staticmethod(_measure)
    track_speedup = figure("speedup")


class AdapterSparse(Suite):
    """pyttb's sparse fits, accelerated and not. Its `tucker_als` goes dense, so needs a small shape."""

    cases = (
        "cp_als flights5 r16", "cp_als sotu_trigrams r16", "cp_als babynames r16", "cp_als 12092x9184x28818:1M r16",
        "cp_als 183x24x1140x1717:1M r5", "tucker_als 400x300x200:1M r8",
    )  # fmt: skip
    measure = staticmethod(_measure)
    track_speedup = figure("speedup")


class AdapterTiny(Suite):
    """Fits of tiny tensors, with our adapters and without them."""

    cases = tuple(
        f"{solver} {tensor}"
        for tensor in ("amino r3", "10x12x14 r3")
        for solver in (
            "parafac", "non_negative_parafac", "non_negative_parafac_hals", "constrained_parafac", "parafac2", "tucker",
            "cp_als", "tucker_als",
        )
    )  # fmt: skip
    measure = staticmethod(_measure)
    track_speedup = figure("speedup")
