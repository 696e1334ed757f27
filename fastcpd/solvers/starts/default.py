"""The default start: whole fits of a small core from several candidates, and for harder models, a race on the data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.kernels.newton.iteration import workspace_bytes
from fastcpd.solvers.cp.compression import LEAST_ROOM, free_modes, quiet_blas, spare_bytes, sweep_cost
from fastcpd.solvers.cp.degeneracy import are_far_apart
from fastcpd.solvers.cp.init import initial_state, nearest_state, own_stream
from fastcpd.solvers.cp.normalize import reciprocal
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.reseed import revive
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import Trace, after_sweeps, run
from fastcpd.solvers.starts import candidates
from fastcpd.solvers.starts.core import Core, compress, core_shape, long_modes
from fastcpd.solvers.starts.race import Race
from fastcpd.solvers.state import State, Step
from fastcpd.solvers.sweeps import extrapolate
from fastcpd.storage.base import Storage

# The race on the core may cost this many sweeps, and at least this many multiplications (some 50 ms).
_BUDGET_SWEEPS, _LEAST_BUDGET = 60, 1.5e9
_INDIRECT = 0.25  # its share of that budget where the core's problem is not the fit's own
_FILLINGS = 2  # of the missing cells: from a rank-one model, and then from the first solution
_FINALISTS, _FINAL_SWEEPS = 2, 6  # solutions of the core that meet the plain start on the data, and for how long
_FIRST_SWEEPS = 2  # after which a start can be judged
_SETUP, _PROBE_SWEEPS = 10_000, 6  # multiplications of the shortest race, over R³; sweeps that an easy fit needs
_LEVEL, _ABOVE_NOISE = 0.01, 10  # an easy fit gains under this share, and its components are this multiple of noise
_HARMLESS = 1.02  # constraints that raise the objective of the free solution by less have left it as it was


def _rank_one(tensor: Storage) -> list[np.ndarray]:
    """Two sweeps of a rank-one fit to the known cells."""
    factors = [np.ones((length, 1), tensor.dtype) for length in tensor.shape]
    for mode in [*range(len(factors))] * 2:
        squares = tensor.exposure([np.square(np.abs(factor)) for factor in factors], mode)
        product = tensor.mttkrp([factor.conj() for factor in factors], mode)
        factors[mode] = (product * reciprocal(squares)).astype(tensor.dtype)
    return factors


def _room(problem: Problem, rank: int) -> int:
    """The cells that a partial product may have while the core for `rank` is made, or 0 if it would need more."""
    small, room = core_shape(problem.shape, rank), max(LEAST_ROOM, 2 * spare_bytes(problem))
    cells = room // (2 * checks.doubled(problem.dtype).itemsize)  # two copies
    fits = math.prod(small) <= cells and (problem.tensor.complete or not long_modes(problem.shape, rank, cells))
    return cells if fits and workspace_bytes(small, rank, problem.dtype) <= room else 0


class Starts:
    """The starts for fits of one tensor, at ranks up to `largest_rank`. They share one compression of it."""

    def __init__(self, largest_rank: int = 0) -> None:
        self._largest_rank = largest_rank
        self._shared: Core | None = None
        self._core: Core | None = None  # that of the last `first`

    def _compressed(self, problem: Problem, rng: np.random.Generator) -> Core:
        """The core of complete data."""
        shared, rank = self._shared, problem.rank
        if not shared or shared.rank < rank or tuple(map(len, shared.bases)) != problem.shape:
            largest = self._largest_rank if self._largest_rank > rank and _room(problem, self._largest_rank) else rank
            shared = self._shared = compress(problem.tensor, largest, rng, _room(problem, largest))
        return shared.for_rank(rank)

    def _race(self, problem: Problem, core: Core, expired: Callable[[], bool]) -> Race:
        budget = max(_LEAST_BUDGET, _BUDGET_SWEEPS * sweep_cost(math.prod(problem.shape), problem.shape, problem.rank))
        return Race(core, budget * (1 if _is_plain(problem) else _INDIRECT), expired)

    def first(self, problem: Problem, rng: np.random.Generator, expired: Callable[[], bool] = bool) -> State:
        """The best of the candidates. `expired` says when there is no time for more."""
        tensor, self._core = problem.tensor, None
        alike = len(set(problem.constraints.kinds)) == 1  # else the free solution's order would matter
        dense = tensor.compressible or (tensor.fillable and problem.is_mostly_known)
        room = _room(problem, problem.rank) if dense and alike and problem.can_degenerate else 0
        if not (room and tensor.squared_norm):
            return initial_state(problem, "auto", rng)
        if tensor.complete and problem.is_squared_error and (state := _easy_fit(problem, rng, room)):
            return state
        problem.workspace.release()
        stream = own_stream(rng)
        solutions: list[list[np.ndarray]] = []
        with quiet_blas(problem):
            for _ in range(1 if tensor.complete else _FILLINGS):
                if tensor.complete:
                    core = self._compressed(problem, stream)
                else:
                    model = solutions[0] if solutions else _rank_one(tensor)
                    core = compress(tensor.filled(model), problem.rank, stream, room)
                race = self._race(problem, core, expired)
                found = race.run(candidates.in_turn(core.array, problem.rank, stream))
                solutions = [core.expanded(each.factors) for each in found[:_FINALISTS]]
        if not long_modes(problem.shape, problem.rank, room):
            self._core = core
        elif not self._largest_rank:  # a long basis would add to the peak memory of the whole fit
            self._shared = None
        if solutions and (_is_plain(problem) or expired()):
            return nearest_state(problem, solutions[0])
        if not all(free_modes(problem)):  # what constraints leave of components that cancel is no better than random
            solutions = [factors for factors, each in zip(solutions, found, strict=False) if not each.degenerate]
        sweep, finalists = _plain_sweep(problem), []
        for factors in solutions:
            trace = run(sweep, nearest_state(problem, factors), [after_sweeps(_FIRST_SWEEPS)])
            if _fits_as_well(problem, trace.best, found[0].value + race.outside):
                return _restarted(trace)
            finalists.append(run(sweep, trace, [after_sweeps(_FINAL_SWEEPS)]))
        finalists.append(run(sweep, initial_state(problem, "auto", rng), [after_sweeps(_FINAL_SWEEPS)]))
        return _restarted(min(finalists, key=lambda trace: trace.best.objective))

    def later(self, problem: Problem, number: int, rng: np.random.Generator, expired: Callable[[], bool]) -> State:
        """A random start. Every second one is first fitted on the core, which the others do not depend on."""
        if self._core and number % 2:
            start = candidates.random(self._core.array, problem.rank, own_stream(rng))
            for solution in self._race(problem, self._core, expired).run([start]):
                with quiet_blas(problem):
                    return nearest_state(problem, self._core.expanded(solution.factors))
        return initial_state(problem, "random", rng)


def _is_plain(problem: Problem) -> bool:
    """Whether it is free least squares on complete data, as on the core."""
    return problem.is_squared_error and problem.tensor.complete and all(free_modes(problem))


def _fits_as_well(problem: Problem, state: State, free: float) -> bool:
    """Whether a state's squared residual is about that of the free solution, which no other start would beat."""
    if not problem.loss.least_squares:
        return False
    plain = problem.is_squared_error
    residual = state.objective if plain else problem.tensor.unweighted.squared_residual(state.factors)
    return residual <= _HARMLESS * free + problem.rounding(free)


def _plain_sweep(problem: Problem) -> Step:
    return extrapolate(problem, revive(problem, block_update(problem)))


def _restarted(trace: Trace) -> State:
    return State(trace.best.factors, trace.best.objective)


def _easy_fit(problem: Problem, rng: np.random.Generator, room: int) -> State | None:
    """The plain start after a few sweeps, if they show that it is right. It is tried where the race costs more.

    In a poor local minimum, two components share one of the data's, or one fits only noise.
    """
    shape, rank, cells = problem.data.shape, problem.rank, math.prod(problem.shape)
    cheap = _SETUP * rank**3 < _PROBE_SWEEPS * sweep_cost(cells, shape, rank) and not long_modes(shape, rank, room)
    if cheap or min(shape) < rank:
        return None
    noise_share = sum(map(math.sqrt, shape)) ** 2 / cells  # of white noise, that one component can fit

    def verdict(trace: Trace) -> str | None:
        if len(trace.objectives) < _FIRST_SWEEPS:
            return None
        factors, (before, after) = trace.best.factors, trace.objectives[-2:]
        weakest = problem.workspace.grams.product(factors).diagonal().real.min()
        level = abs(before - after) < _LEVEL * after and weakest > _ABOVE_NOISE * noise_share * after
        return "easy" if (level or weakest > after) and are_far_apart(problem, factors) else None

    trace = run(_plain_sweep(problem), initial_state(problem, "auto", rng), [verdict, after_sweeps(2 * _PROBE_SWEEPS)])
    return _restarted(trace) if trace.stop_reason == "easy" else None


def best_start(problem: Problem, rng: Any = 0) -> State:
    """The start that `fastcpd.cp` takes by default.

    The tensor is compressed to a core that is two longer than the rank in each mode. That is fitted by Gauss-Newton
    steps from the algebraic solution, the singular vectors and random factors, until the best fit leaves only noise
    or has been found twice. With constraints, missing cells or another loss, the best fits then race
    `initial_state(problem)` for a few sweeps. Where there is no such core, that is the start.

    Parameters
    ----------
    problem : Problem
    rng : int, numpy.random.Generator or None
        The source of randomness. None draws fresh entropy.

    Returns
    -------
    State
    """
    checks.instance(problem, Problem, "problem")
    return Starts().first(problem, checks.generator(rng))
