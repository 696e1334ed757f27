"""Whole fits by TensorLy and pyttb, with our adapter and without it."""

import contextlib
import io
import warnings

import numpy as np
import pyttb
import tensorly
from tensorly import decomposition

import fastcpd as fc

from . import data, sparse_data
from .timing import TINY, once, settle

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

    options = {"tol_outer": 1e-300, "non_negative": True} if solver == "constrained_parafac" else {"tol": 1e-300}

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


def _in_turns(fit):
    """The least times with the adapter and without. They take turns, since a machine's speed drifts."""
    results, times = {}, {True: [], False: []}
    while not results or (not TINY and sum(times[False]) < 0.5):
        for adapted, found in times.items():
            if not found or max(times[False] or found) > 0.1:  # shorter fits wake no threads
                settle()
            found.append(once(lambda adapted=adapted: results.update({adapted: fit(adapted)})))
    return results[True], results[False], min(times[True]), min(times[False])


def measure(label):
    """A label is a solver, a tensor and, for TensorLy's default start, "svd"."""
    warnings.simplefilter("ignore", UserWarning)
    fit = _fit(label)
    fit(True)
    ours, theirs, seconds, their_seconds = _in_turns(fit)
    difference = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True))
    return {"ms": 1e3 * seconds, "speedup": their_seconds / seconds, "difference": f"{difference:.0e}"}
