"""The start of a fit with a prior: spare components, under a ridge that falls with the residual.

A prior that is learned too soon drops components that have yet to turn towards the data. With spare ones, one that is
stuck does no harm, and the least useful are then dropped.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd.constraints.assignment import assign
from fastcpd.solvers.cp.init import initial_state
from fastcpd.solvers.cp.normalize import column_norms, reciprocal, scaled
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.reseed import revive
from fastcpd.solvers.cp.updates import block_solvers
from fastcpd.solvers.prior.determinacy import is_exact, known_cells
from fastcpd.solvers.prior.update import Prior, free_columns, solve_block, squares
from fastcpd.solvers.state import Factors, State, seal
from fastcpd.solvers.sweeps import extrapolate

# These were tuned on rating tables, and on exact data with 3 to 5% of the cells known.
_SPARE = 4  # components; fewer left one exact problem in twelve unsolved
_STRENGTH = 0.5  # of the ridge, over the noise's variance and an entry's expected square
_FIRST_NOISE, _DECAY = 0.3, 0.7  # the noise starts as this share of the mean square, and falls by at most this a sweep
_LEVEL = 0.01  # a stage ends when the noise falls by less than this share
_FIRST_SWEEPS, _LATER_SWEEPS, _MOST_SWEEPS = 10, 4, 60  # the least in the first stage and in others, and the most
_LONG = 10  # rows from which a column's mean is learned
_UNSUPPORTED = 1e-4  # of one cell's noise: a component whose whole squared norm is less counts as zero
_DEPENDENT = 1e-10  # added to a matrix of cosines, so that it can be inverted


def centred_rows(problem: Problem) -> list[np.ndarray | None]:
    """For each mode, the rows to learn the columns' means from, or None if those stay 0."""
    seen = [np.flatnonzero(weights > 0) for weights in problem.tensor.coverage]
    return [rows if len(rows) >= _LONG and problem.dtype.kind != "c" else None for rows in seen]


def unsupported(problem: Problem, factors: Factors, noise: float) -> np.ndarray:
    """Which components have shrunk to nothing beside the noise."""
    return np.square(column_norms(factors)).prod(axis=0) * problem.tensor.mean_weight < _UNSUPPORTED * noise


def zeroed(state: State, columns: np.ndarray) -> State:
    """The state with the marked columns of each factor at zero."""
    factors = [seal(factor * ~marked) for factor, marked in zip(state.factors, columns, strict=True)]
    return State(factors, state.objective, state.n_iter)


def least_useful(problem: Problem, factors: Factors, among: np.ndarray) -> int:
    """The component, of those marked, whose loss the others would best make up for."""
    products = problem.workspace.grams.product(factors)
    sizes = products.diagonal().real
    cosines = products * reciprocal(np.sqrt(np.outer(sizes, sizes))) + _DEPENDENT * np.eye(len(sizes))
    return int(np.argmin(np.where(among, sizes / np.linalg.inv(cosines).diagonal().real, np.inf)))


class _Ridged:
    """Sweeps under a prior whose variance is the entries' expected size."""

    def __init__(self, problem: Problem, factors: Factors, centred: bool, noise: float | None = None) -> None:
        self._problem, self._solvers, self._prior = problem, block_solvers(problem), Prior.flat(problem)
        self._free, self._cells = free_columns(problem), known_cells(problem)
        self._rows = centred_rows(problem) if centred else [None] * len(factors)
        self.noise = noise or _FIRST_NOISE * problem.squared_norm / self._cells
        self.loss = self.noise * self._cells
        # Each component gets an equal share of the data's mean square, spread evenly over the modes that allow it.
        size = problem.tensor.full_norm**2 / math.prod(problem.shape) / problem.rank
        own = np.square(column_norms(factors)) / np.array(problem.shape)[:, None]
        movable = problem.constraints.scale_free & self._free
        root = 1 / np.maximum(movable.sum(axis=0), 1)
        wanted = (size * reciprocal(np.where(movable, 1, own).prod(axis=0))) ** root
        self._precisions = _STRENGTH * self._free * reciprocal(np.where(movable, wanted, np.maximum(own, size)))
        balanced = np.where(movable, own, 1).prod(axis=0) ** root
        scales = np.where(movable & (balanced > 0), np.sqrt(balanced * reciprocal(own)), 1)
        self.state = State([seal(scaled(*each, problem.dtype)) for each in zip(factors, scales, strict=True)])
        self._sweep = extrapolate(problem, revive(problem, self._update))

    def _update(self, state: State, mode: int) -> State:
        problem, (means, ridges, _) = self._problem, self._prior
        factors, limits = list(problem.workspace.factors(state)), np.zeros(problem.rank)
        solved = solve_block(problem, self._solvers[mode], self._prior, factors, mode, limits, self.loss)
        factors[mode], self.loss = solved.factor, solved.loss
        if (rows := self._rows[mode]) is not None:
            means[mode] = solved.factor[rows].mean(axis=0)
        penalty = sum(squares(factors[n] - means[n]).sum(axis=0) @ ridges[n] for n in range(len(factors)))
        return problem.workspace.with_factor(state, mode, solved.factor, solved.loss + solved.gap_penalty + penalty)

    def run(self, least: int, expired: Callable[[], bool]) -> State:
        """Until the noise has stopped falling."""
        for count in range(1, _MOST_SWEEPS + 1):
            self._prior.ridges[:] = self.noise * self._precisions
            self.state, before = self._sweep(self.state), self.noise
            self.noise = max(self.loss / self._cells, _DECAY * before)
            if (dead := unsupported(self._problem, self.state.factors, self.noise)).any():  # `revive` tries them again
                self.state = zeroed(self.state, dead & self._free & self._problem.constraints.conic)
            level = count >= least and self.noise > (1 - _LEVEL) * before
            if level or is_exact(self._problem, self.loss) or expired():
                break
        return State(self.state.factors, self.loss)


def _at_rank(problem: Problem, rank: int) -> Problem:
    constraints = assign(problem.constraints.stacks, problem.data.shape, rank, problem.dtype)
    return problem.replace(rank=rank, constraints=constraints)


def from_given(problem: Problem, init: Any, rng: Any, centred: bool, expired: Callable[[], bool]) -> State:
    """The start that a given model leads to."""
    state = initial_state(problem, init, rng)
    if is_exact(problem, loss := problem.evaluate(state)):
        return State(state.factors, loss)
    noise = min(loss, _FIRST_NOISE * problem.squared_norm) / known_cells(problem)
    return _Ridged(problem, state.factors, centred, noise).run(_LATER_SWEEPS, expired)


def from_spare_components(problem: Problem, init: str, rng: Any, centred: bool, expired: Callable[[], bool]) -> State:
    """The start of that name. It has spare components, at the front, if that moves no constraint to another one."""
    constraints = [each for stack in problem.constraints.stacks for each in stack]
    movable = all(each.compiled and (each.columns is None or np.all(np.less(each.columns, 0))) for each in constraints)
    wide = _at_rank(problem, problem.rank + _SPARE) if movable else problem
    ridged = _Ridged(wide, initial_state(wide, init, rng).factors, centred)
    state = ridged.run(_FIRST_SWEEPS, expired)
    while wide.rank > problem.rank:
        kinds = wide.constraints.kinds
        alike = np.logical_and.accumulate([kind == kinds[0] for kind in kinds])
        spare = least_useful(wide, state.factors, alike)
        wide = problem if wide.rank == problem.rank + 1 else _at_rank(problem, wide.rank - 1)
        ridged = _Ridged(wide, [np.delete(factor, spare, axis=1) for factor in state.factors], centred, ridged.noise)
        state = ridged.run(_LATER_SWEEPS, expired)
    return state
