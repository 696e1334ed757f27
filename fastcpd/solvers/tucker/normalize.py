"""Turn a Tucker state into the model that users get."""

from typing import Any

import numpy as np

from fastcpd.checks import doubled
from fastcpd.models import TuckerModel, identity
from fastcpd.solvers.cp.normalize import leading_signs
from fastcpd.solvers.state import State
from fastcpd.solvers.tucker.problem import Tucker
from fastcpd.solvers.tucker.residuals import sum_of_squares
from fastcpd.solvers.tucker.ttm import ttm
from fastcpd.storage.device.given import as_dense

_CANCELLED = 1e-5  # the share of ‖X‖² below which ‖X‖² - ‖core‖² has lost a third of its digits


def to_tucker(problem: Tucker, state: State) -> TuckerModel:
    """The model in the data's units, turned so that the core's slices are orthogonal, and fall in size.

    Each column's largest entry is positive.
    """
    bases, core = state.factors, state.core
    turns: list[Any] = [None] * len(bases)
    factors = [identity(n, problem.dtype) if b is None else b for b, n in zip(bases, problem.shape, strict=True)]
    for mode in problem.modes(None):
        turn = np.linalg.eigh(as_dense(core).fibre_gram(mode)(None))[1][:, ::-1]
        factor = bases[mode] @ turn
        signs = leading_signs(factor)
        turns[mode], factors[mode] = (turn * signs).conj(), (factor * signs).astype(problem.dtype, copy=False)
    turned = ttm(core, turns, transpose=True)
    turned /= problem.scale
    return TuckerModel(np.ascontiguousarray(turned, problem.dtype), factors)


def evaluate_tucker(problem: Tucker, model: TuckerModel) -> tuple[float, float]:
    """The true objective, in the problem's units, and the true relative error."""
    bases: list[Any] = [factor if rank else None for factor, rank in zip(model.factors, problem.ranks, strict=True)]
    core, objective = model.core if problem.scale == 1 else model.core * problem.scale, 0.0
    if problem.tensor.complete and problem.dtype == doubled(problem.dtype):  # faster, where it does not cancel
        best = problem.best_core(bases)
        objective = problem.squared_norm - sum_of_squares(best) + sum_of_squares(best - core)
    if objective < _CANCELLED * problem.squared_norm:
        objective = problem.evaluate(State(bases, core=core))
        problem.forget()
    return objective, problem.rel_error(objective)
