"""Bring back components that have become zero."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastcpd import checks
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import BlockStep, Factors, State, seal
from fastcpd.storage.base import Cells
from fastcpd.storage.scans import positive_cells

_TARGETS = 1024  # positive cells, drawn once, among which a new direction looks for one that is fitted badly


def _worst_cells(factors: Factors, targets: Callable[[], tuple[Cells, np.ndarray]]) -> Iterator[np.ndarray]:
    """The target cells, from where the model falls shortest of their values."""
    cells, values = targets()
    rows = (factor[indices].astype(np.float64) for factor, indices in zip(factors, cells, strict=True))
    excess = functools.reduce(np.multiply, rows).sum(axis=1) - values
    yield from np.transpose(cells)[np.argsort(excess, kind="stable")]


def revive(problem: Problem, update: BlockStep, modes: Sequence[int] | None = None, seed: int = 0) -> BlockStep:
    """A block step that first gives a fresh direction to each component that is zero.

    Such a component would stay zero, since no update sees a gradient for it. It keeps a zero
    column, so the model does not change.

    Parameters
    ----------
    problem : Problem
    update : BlockStep
    modes : sequence of int, optional
        Those that may be touched: by default, all that are not fixed. It acts before the first of them.
    seed : int
        The directions depend only on it and the sweep.

    Returns
    -------
    BlockStep
    """
    checks.instance(problem, Problem, "problem")
    checks.function(update, "update")
    seed = checks.integer(seed, "seed", 0)
    chosen, constraints = problem.modes(modes), problem.constraints
    size = (problem.tensor.full_norm**2 / problem.rank) ** (0.5 / len(problem.shape))
    targets = functools.cache(lambda: positive_cells(problem.tensor, _TARGETS))

    def reseeded(state: State, dead: np.ndarray) -> State:
        factors, rng = (
            [factor.copy() for factor in problem.workspace.factors(state)],
            np.random.default_rng([seed, state.n_iter]),
        )
        aims = _worst_cells(state.factors, targets)
        for r in dead:
            free = [mode for mode in chosen if constraints.scale_free[mode, r]]
            zero = [mode for mode in chosen if mode not in free and not factors[mode][:, r].any()]
            if len(zero) > 1 or not free:  # a direction would cost its penalty, or might not be feasible
                continue
            # A column of either sign grows from any direction. Without one, aim at a cell where the model is too low.
            growing = max(zero or free, key=lambda mode: (constraints.sign_invariant[mode, r], problem.shape[mode]))
            cell = None if constraints.sign_invariant[growing, r] else next(aims, None)
            # Only a prox knows which sign it allows, so attempts take turns where another column can take the sign.
            either = [
                mode for mode in free if constraints.sign_invariant[mode, r] and not constraints.known[growing, r]
            ]
            for mode in free:
                length, term = problem.shape[mode], constraints.terms[mode, r]
                column = rng.random(length) if cell is None else np.arange(length) == cell[mode]
                norm = (1 if term["in_ball"] else size) * (1 if term["upper"] else -1)
                norm *= -1 if [mode] == either[:1] and state.n_iter % 2 else 1
                factors[mode][:, r] = 0 if mode == growing else column * (norm / math.sqrt(np.square(column).sum()))
                factors[mode][problem.tensor.unseen[mode], r] = 0
        projected = (
            problem.workspace.projected(mode, factor) if mode in chosen else factor
            for mode, factor in enumerate(factors)
        )
        return State(tuple(map(seal, projected)), state.objective, state.n_iter, state.momentum)

    def step(state: State, mode: int) -> State:
        if mode == chosen[0]:
            sizes = problem.workspace.grams.product(problem.workspace.factors(state)).diagonal()
            if 0 in sizes.tolist():
                state = reseeded(state, np.flatnonzero(sizes == 0))
        return update(state, mode)

    return step
