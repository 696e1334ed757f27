"""Bring back components that have become zero."""

import numpy as np

from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import BlockStep, State, seal


def _reseeded(problem: LeastSquares, state: State, dead: np.ndarray, rng: np.random.Generator) -> State:
    factors, order = [factor.copy() for factor in problem.checked(state)], len(problem.shape)
    norm = (problem.squared_norm / problem.rank) ** (0.5 / order)
    for r in dead:
        free = np.isinf(problem.lower[:, r])
        # The zero goes where it can grow most easily: a mode that takes either sign, else the longest.
        growing = max(range(order), key=lambda mode: (free[mode], problem.shape[mode]))
        for mode, factor in enumerate(factors):
            column = rng.standard_normal(len(factor)) if free[mode] else rng.exponential(size=len(factor)) ** 4
            factor[:, r] = 0 if mode == growing else column * (norm / np.linalg.norm(column))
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
