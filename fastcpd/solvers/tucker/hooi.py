"""Higher-order orthogonal iteration (HOOI): each basis in turn becomes the best for the others."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcpd.solvers.state import Factors, State, Step
from fastcpd.solvers.subspaces import refined_vectors
from fastcpd.solvers.sweeps import sweep
from fastcpd.solvers.tucker.problem import Tucker, sum_of_squares
from fastcpd.solvers.tucker.ttm import ContractionTree, as_dense, times, without
from fastcpd.storage.dense import Bases, Dense


def _hooi(problem: Tucker, product: Callable[[Bases, int], Dense]) -> Step:
    """One sweep, where `product(bases, mode)` multiplies the tensor to fit by all other bases."""
    last = problem.modes(None)[-1]

    def update(state: State, mode: int) -> State:
        *bases, core = state.factors
        rest = product(bases, mode)
        bases[mode] = np.ascontiguousarray(refined_vectors(rest, mode, bases[mode]), problem.dtype)
        if mode != last:
            return State((*bases, core), math.inf, state.n_iter)
        core = rest.shrunk(mode, bases[mode])
        free = problem.squared_norm - sum_of_squares(core) if problem.tensor.complete else math.inf
        return State((*bases, core), free, state.n_iter)

    return sweep(problem, update)


class _Pace(NamedTuple):
    """What a fit with missing cells carries from one sweep to the next."""

    stride: float
    streak: int  # sweeps since the objective last rose
    before: Factors


def _toward(problem: Tucker, state: State, stride: float, beta: float, before: Factors) -> State:
    """One sweep on model + stride · residual + beta (model - the model before)."""
    misses, overlap = problem.misses(state)
    models = [(1 + beta - stride * overlap, state.factors), (-beta, before)]
    trees = [ContractionTree(misses)]
    del misses

    def product(bases: Bases, mode: int) -> Dense:
        tree = trees[0] if mode != problem.modes(None)[-1] else trees.pop()  # so that two residuals never coexist
        total = tree.all_but(bases, mode).array * problem.dtype.type(stride)
        for weight, (*old, core) in models:
            if weight:
                turns: list[Any] = [
                    new if new is None else new.T @ each for new, each in zip(without(bases, mode), old, strict=True)
                ]
                turns[mode] = old[mode]
                total += times(core * problem.dtype.type(weight), turns)
        return as_dense(total)

    return _hooi(problem, product)(state)


def tucker_step(problem: Tucker) -> Step:
    """A sweep that never raises the objective.

    With missing cells it fits the model plus a multiple of its residual. A multiple of 1 fills the
    gaps from the model, which is safe but slow, so longer strides and momentum are tried first.
    """
    if problem.tensor.complete:
        return _hooi(problem, problem.tree.all_but)

    def step(state: State) -> State:
        objective = state.objective if state.objective < math.inf else problem.residual(state)
        pace: Any = state.momentum
        stride, streak, before = pace or _Pace(max(1, 0.5 / problem.known_share), 0, ())
        while True:
            new = _toward(problem, state, stride, streak / (streak + 3), before if streak else state.factors)
            if new.objective <= objective or (stride == 1 and not streak):
                pace = _Pace(min(1.1 * stride, 1.3 / problem.known_share), streak + 1, state.factors)
                return new._replace(momentum=pace)
            stride, streak = max(1, stride / (1.3 if streak > 3 else 2)), 0

    return step
