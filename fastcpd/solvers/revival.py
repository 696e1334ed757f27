"""Bring back components that have become zero."""

import functools

import numpy as np

from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import BlockStep, State, seal

_SAMPLES = 512


def _reseeded(problem: LeastSquares, state: State, dead: np.ndarray, rng: np.random.Generator) -> State:
    factors, order = [factor.copy() for factor in problem.checked(state)], len(problem.shape)
    cells, values = problem.tensor.sample(_SAMPLES, rng)
    rows = (factor[indices].astype(np.float64) for factor, indices in zip(factors, cells, strict=True))
    residuals = values - functools.reduce(np.multiply, rows).sum(axis=1)
    size = (problem.squared_norm / problem.rank) ** (0.5 / order)
    for r in dead:
        free, worst = np.isinf(problem.lower[:, r]), residuals.argmax()
        residuals[worst] = -np.inf
        # A free mode grows from any direction. Without one, aim at a cell where the model is too low.
        growing = max(range(order), key=lambda mode: (free[mode], problem.shape[mode]))
        for mode, factor in enumerate(factors):
            column = rng.random(len(factor)) if free.any() else np.arange(len(factor)) == cells[mode][worst]
            factor[:, r] = 0 if mode == growing else column * (size / np.linalg.norm(column))
    return State(tuple(map(seal, factors)), state.objective, state.n_iter, state.momentum)


def revive(problem: LeastSquares, update: BlockStep, seed: int = 0) -> BlockStep:
    """`update`, preceded at mode 0 by a fresh direction for each component that is zero.

    Such a component would stay zero, since no update sees a gradient for it. It keeps a zero
    column, so the model does not change. The directions depend only on `seed` and the sweep.
    """

    def step(state: State, mode: int) -> State:
        if mode == 0:
            sizes = problem.plan.gram(problem.checked(state)).diagonal()
            if 0 in sizes.tolist():
                rng = np.random.default_rng([seed, state.n_iter])
                state = _reseeded(problem, state, np.flatnonzero(sizes == 0), rng)
        return update(state, mode)

    return step
