"""The solvers that are compared, each as `fit(start, sweeps) -> (weights, factors)`."""

import warnings

import numpy as np
import pyttb
from tensorly import decomposition
from tensorly.cp_tensor import CPTensor

import fastcpd as fc


def ours(case, tol=0):
    for category in fc.DegeneracyWarning, fc.ConvergenceWarning:  # usual for a few sweeps
        warnings.simplefilter("ignore", category)
    constraints = fc.NonNegative() if case.nonnegative else None

    def fit(start, sweeps):
        options = {"init": (None, start), "tol": tol, "max_iter": sweeps, "progress": False}
        return fc.cp(case.tensor, case.rank, constraints=constraints, **options).model

    return fit


def _tensorly(case, solver, **options):
    tensor = case.by_rows()

    def fit(start, sweeps):
        init = CPTensor((np.ones(case.rank, start[0].dtype), [factor.copy() for factor in start]))
        return tuple(
            solver(
                tensor.astype(start[0].dtype, copy=False),
                case.rank,
                n_iter_max=sweeps,
                init=init,
                **({"tol": 0} | options),
            )
        )

    return fit


def _pyttb(case):
    tensor = case.by_columns()

    def fit(start, sweeps):
        init = pyttb.ktensor([factor.astype(np.float64) for factor in start])
        model = pyttb.cp_als(tensor(), case.rank, stoptol=0, maxiters=sweeps, init=init, printitn=0)[0]
        return model.weights, model.factor_matrices

    return fit


def peers(case, *, accelerated=False):
    """Each peer in its own memory order. Line search needs the error, and so a positive `tol`."""
    if case.nonnegative:
        return {"TensorLy HALS": _tensorly(case, decomposition.non_negative_parafac_hals)} | (
            # Multiplicative updates have the cheapest sweep, but need many times as many.
            {} if accelerated else {"TensorLy MU": _tensorly(case, decomposition.non_negative_parafac)}
        )
    solvers = {"pyttb": _pyttb(case), "TensorLy": _tensorly(case, decomposition.parafac)}
    if accelerated:
        solvers["TensorLy line search"] = _tensorly(case, decomposition.parafac, linesearch=True, tol=1e-300)
    return solvers


def error_trace(case, name, start, sweeps):
    """The relative error that a solver reports after each sweep. pyttb's iterates are TensorLy's."""
    if name == "fastcpd":
        constraints, norm = fc.NonNegative() if case.nonnegative else None, np.linalg.norm(case.tensor)
        fit = fc.cp(case.tensor, case.rank, constraints=constraints, init=(None, start), max_iter=sweeps)
        return np.sqrt(fit.history) / norm
    solver = decomposition.non_negative_parafac_hals if case.nonnegative else decomposition.parafac
    options = {"linesearch": True} if "line search" in name else {}
    errors = _tensorly(case, solver, tol=1e-300, return_errors=True, **options)(start, sweeps)[1]
    # After its sixth sweep, line search reports only every second one.
    return np.repeat(errors, [2 if options and sweep > 5 else 1 for sweep in range(len(errors))])
