"""The least-squares CP solvers that are compared: ours and the peers', each at its best setting."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyttb
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import _cp, _nn_cp

import fastcpd as fc

from . import genten
from .racing import Point, recorder

# A tolerance that is never met. Unlike 0, it has TensorLy compute its error: line search needs that, and masked ALS
# then fills the gaps by a faster path.
NEVER = 1e-300


class Solver(NamedTuple):
    fit: Callable  # (start, sweeps) -> its result
    record: Callable  # (start, sweeps) -> a `racing.Point` for each sweep


def ours(tensor, nonnegative=False, **options):
    """`fc.cp`. Its recorder gives the times alone."""
    constraints = fc.NonNegative() if nonnegative else None
    options = {"constraints": constraints, "progress": False} | options

    def fit(start, sweeps, callback=None):
        return fc.cp(tensor, start[0].shape[1], init=(None, start), max_iter=sweeps, callback=callback, **options)

    def record(start, sweeps):
        started, stamps = time.perf_counter(), []
        fit(start, sweeps, lambda _: stamps.append(time.perf_counter()))
        return [Point(stamp - started) for stamp in stamps]

    return Solver(fit, record)


def _tensorly(tensor, module, solver, **options):
    """Integers are converted in each call, as part of the work."""

    def fit(start, sweeps):
        rank, dtype = start[0].shape[1], start[0].dtype
        init = CPTensor((np.ones(rank, dtype), [factor.copy() for factor in start]))
        return tuple(solver(tensor.astype(dtype, copy=False), rank, n_iter_max=sweeps, init=init, **options))

    return Solver(fit, recorder(fit, module, "unfolding_dot_khatri_rao", lambda _, model, mode: mode == 0 and model))


def tensorly_als(tensor):
    return _tensorly(tensor, _cp, _cp.parafac, tol=0)


def tensorly_line_search(tensor, **options):
    return _tensorly(tensor, _cp, _cp.parafac, linesearch=True, tol=NEVER, **options)


def pyttb_als(tensor):
    """`tensor()` gives pyttb's dense or sparse tensor."""

    def fit(start, sweeps):
        init = pyttb.ktensor([factor.astype(np.float64) for factor in start])
        model = pyttb.cp_als(tensor(), init.ncomponents, stoptol=0, maxiters=sweeps, init=init, printitn=0)[0]
        return model.weights, model.factor_matrices

    def model_in(model):
        return model.weights, model.factor_matrices

    return Solver(fit, recorder(fit, pyttb.ktensor, "norm", model_in, at_sweep_end=True))


def dense_peers(case):
    """By name, each in its own memory order. Those without a constraint are all plain ALS, with the same iterates."""
    tensor = case.by_rows()
    if case.nonnegative:
        return {
            "TensorLy HALS": _tensorly(tensor, _nn_cp, _nn_cp.non_negative_parafac_hals, tol=0),
            "TensorLy MU": _tensorly(tensor, _nn_cp, _nn_cp.non_negative_parafac, tol=0),
        }
    return {
        "pyttb": pyttb_als(case.by_columns()),
        "TensorLy": tensorly_als(tensor),
        **{name: Solver(*pair) for name, pair in genten.dense_solvers(case.tensor).items()},
    }


def masked_tensorly(tensor, nonnegative=False):
    """TensorLy's solvers for a tensor with NaN, by name.

    Both arrays are C-ordered floats. Missing entries start at the mean, which suits it far better than zero.
    """
    known = ~np.isnan(tensor)
    filled = np.ascontiguousarray(np.where(known, tensor, np.nanmean(tensor)))
    mask = np.ascontiguousarray(known, tensor.dtype)
    if nonnegative:  # it fills the gaps for each mode whatever `tol` is, so here the error is only extra work
        return {"TensorLy MU": _tensorly(filled, _nn_cp, _nn_cp.non_negative_parafac, mask=mask, tol=0)}
    return {
        "TensorLy": _tensorly(filled, _cp, _cp.parafac, mask=mask, tol=NEVER),
        "TensorLy line search": tensorly_line_search(filled, mask=mask),
    }


def genten_sparse(coo):
    return {name: Solver(*pair) for name, pair in genten.sparse_solvers(coo).items()}


def recorders(solvers):
    return {name: solver.record for name, solver in solvers.items()}
