"""Higher-order orthogonal iteration (HOOI): each basis in turn becomes the best for the others."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcpd.solvers.state import State, Step
from fastcpd.solvers.subspaces import refined_vectors
from fastcpd.solvers.sweeps import sweep
from fastcpd.solvers.tucker.problem import Tucker
from fastcpd.solvers.tucker.residuals import sum_of_squares
from fastcpd.solvers.tucker.ttm import ttm, without
from fastcpd.storage.dense import Bases

# The step along the residual, times the share of known cells. At 1 it makes up for the rest; near 2 it diverges.
_FIRST_LENGTH, _LONGEST, _GROWTH = 0.5, 1.3, 1.1
_NESTEROV = 3  # the momentum after k steps is k / (k + 3)


def _hooi(problem: Tucker, product: Callable[[Bases, int], Any]) -> Step:
    """One sweep, where `product(bases, mode)` multiplies the tensor to fit by all other bases."""
    last = problem.modes(None)[-1]

    def update(state: State, mode: int) -> State:
        bases = list(state.factors)
        rest = product(bases, mode)
        bases[mode] = np.ascontiguousarray(refined_vectors(rest, mode, bases[mode]), problem.dtype)
        if mode != last:
            return State(tuple(bases), math.inf, state.n_iter, core=state.core)
        core = rest.ttm(mode, bases[mode].conj())
        free = problem.squared_norm - sum_of_squares(core) if problem.tensor.complete else math.inf
        return State(tuple(bases), free, state.n_iter, core=core)

    return sweep(problem, update)


class _Momentum(NamedTuple):
    """What a fit with missing cells carries from one sweep to the next."""

    length: float  # of the step along the residual
    streak: int  # sweeps since the objective last rose
    before: State


def _toward(problem: Tucker, state: State, length: float, beta: float, before: State) -> State:
    """One sweep on model + length · residual + beta (model - the model before)."""
    _, residual, overlap = problem.residual(state)
    models = [(weight, each) for weight, each in ((1 + beta - length * overlap, state), (-beta, before)) if weight]
    held = [problem.products_of(residual)]
    del residual

    def product(bases: Bases, mode: int) -> Any:
        products = held[0] if mode != problem.modes(None)[-1] else held.pop()  # so that two residuals never coexist
        terms = []  # as a factor for `mode` and a core
        for weight, model in models:
            pairs = zip(without(bases, mode), model.factors, strict=True)
            turns = [None if new is None else new.conj().T @ old for new, old in pairs]
            terms.append((model.factors[mode], ttm(model.core * problem.dtype.type(weight), turns)))
        return products.all_but(bases, mode).combined(float(length), terms, mode)

    return _hooi(problem, product)(state)


def tucker_step(problem: Tucker) -> Step:
    """A sweep that never raises the objective.

    With missing cells it fits the model plus a multiple of its residual. A multiple of 1 fills the
    gaps from the model, which is safe but slow, so longer steps and momentum are tried first.
    """
    if problem.tensor.complete:
        return _hooi(problem, problem.products.all_but)

    def step(state: State) -> State:
        objective = state.objective if state.objective < math.inf else problem.evaluate(state)
        share = problem.tensor.known_share
        length, streak, before = state.momentum or _Momentum(max(1, _FIRST_LENGTH / share), 0, state)
        while True:
            new = _toward(problem, state, length, streak / (streak + _NESTEROV), before)
            if new.objective <= objective or (length == 1 and not streak):
                longer = min(_GROWTH * length, _LONGEST / share)
                return new._replace(momentum=_Momentum(longer, streak + 1, state._replace(momentum=None)))
            length, streak = max(1, length / (_LONGEST if streak > _NESTEROV else 2)), 0

    return step
