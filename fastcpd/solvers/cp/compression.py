"""Leaps: many cheap sweeps on a compressed copy of a large tensor, between the sweeps on the tensor itself."""

import math
from typing import NamedTuple, cast

import numpy as np

from fastcpd import checks
from fastcpd.kernels.update.terms import FREE
from fastcpd.runtime.blas import serial_blas
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import Trace, after_sweeps, run
from fastcpd.solvers.state import BlockStep, Factors, State, Step, seal
from fastcpd.solvers.sweeps import FIRST_BETA, Momentum, extrapolate
from fastcpd.storage.compressed import Compressed
from fastcpd.storage.dense import WORK_BYTES

_SAVING = 3  # how many times cheaper a compressed sweep must be
_PRICE = 10  # of a leap, in sweeps that have not yet gathered momentum
_MOST_SWEEPS, _LARGEST_CORE = 100, 1 << 21


Beta = tuple[float, float]  # of extrapolation, and its cap


class _Schedule(NamedTuple):
    """What `leap` carries from one sweep to the next."""

    inner: Momentum
    first_gain: float  # stands in for `inner.gain` after the first sweep, which has none
    due: int = 0  # the sweep at which the tensor is next compressed
    beta: Beta = FIRST_BETA  # what the last run on a compressed tensor ended with


def _is_compressed(length: int, rank: int) -> bool:
    return length >= 3 * rank


def _free_modes(problem: Problem) -> list[bool]:
    """Those whose constraints are the same in any orthonormal basis, so that their factors stay within one."""
    terms = problem.constraints.terms
    unbounded = np.isinf(terms["lower"]) & np.isinf(terms["upper"])
    return (unbounded & (terms["l1"] == 0) & (terms["form"] == FREE)).all(axis=1).tolist()


def _affordable_sweeps(problem: Problem) -> int:
    """The most for one leap, or 0 if leaps would not pay, or would take too much memory.

    Costs are in multiplications of the register tile. They do not depend on the machine, so neither does a fit.
    """
    if not (problem.loss.least_squares and problem.tensor.compressible):
        return 0
    shape, rank = problem.shape, problem.rank
    size, entries = math.prod(shape), sum(shape) * rank
    core = math.prod(2 * rank if _is_compressed(length, rank) else length for length in shape)
    room = max(WORK_BYTES, size * problem.data.tensor.dtype.itemsize // 16)
    if any(problem.constraints.groups) or core > _LARGEST_CORE or 8 * (3 * core + 16 * entries) > room:
        return 0
    whole = 1.75 * size * max(rank, 10) + entries * (150 + 12 * rank) + 1.5e6 * len(shape)
    saving = whole / (1.75 * core * max(rank, 10) + entries * (150 + 24 * rank) + 2.2e6 * len(shape))
    return min(int(5 * saving), _MOST_SWEEPS) if saving >= _SAVING else 0


def _slowed(trace: Trace) -> str | None:
    """Stop once the last four sweeps have gained a tenth as much as the average."""
    objectives = trace.objectives
    if len(objectives) <= 4:
        return None
    recent, overall = min(objectives[:-4]) - trace.best.objective, objectives[0] - trace.best.objective
    return "slowed" if recent / 4 <= 0.1 * overall / len(objectives) else None


@serial_blas
def _landing(problem: Problem, factors: Factors, beta: Beta, sweeps: int) -> tuple[Factors, Beta]:
    """Each basis spans a factor and its MTTKRP, so the copy has the tensor's own gradient where the leap starts."""
    rank = problem.rank
    bases = [
        np.ascontiguousarray(np.linalg.qr(np.hstack([factor, problem.workspace.plan.mttkrp(factors, mode)]))[0])
        if _is_compressed(len(factor), rank)
        else None
        for mode, factor in enumerate(factors)
    ]
    copy = Compressed(problem.tensor, bases, _free_modes(problem))
    small, factors = problem.replace(tensor=copy), tuple(map(seal, copy.coordinates(factors)))
    start = State(factors, momentum=Momentum(*beta, 0.0, factors, factors))
    trace = run(extrapolate(small, block_update(small)), start, [_slowed, after_sweeps(sweeps)])
    return tuple(map(seal, copy.expanded(trace.best.factors))), cast(State, trace.last).momentum[:2]


def _opening(problem: Problem, update: BlockStep, state: State) -> State:
    """The first sweep. Its start has no score, so its gain is what the updates after the first achieve."""
    objectives = []

    def watched(state: State, mode: int) -> State:
        state = update(state, mode)
        objectives.append(state.objective)
        return state

    new = extrapolate(problem, watched)(state)
    gain = objectives[0] - objectives[-1] if objectives[0] < math.inf else 0.0
    return new._replace(momentum=_Schedule(new.momentum, gain))


def leap(problem: Problem, update: BlockStep, tol: float = 1e-8) -> Step:
    """`extrapolate`, where every few sweeps start from a fit to a compressed copy of the tensor.

    The copy is the tensor's projection onto the span of each factor and its gradient. A leap is kept
    only if the sweep after it ends lower, and leaps grow rarer while they gain little. There are
    none for small, sparse or incomplete data, for counts, or under constraints on groups of columns.

    Parameters
    ----------
    problem : Problem
    update : BlockStep
    tol : float
        That of `converged`. Leaps end when sweeps gain far less.

    Returns
    -------
    Step
    """
    step, sweeps = extrapolate(problem, update), _affordable_sweeps(problem)
    tol = checks.nonnegative_number(tol, "tol")

    def leaping(state: State) -> State:
        if type(schedule := state.momentum) is not _Schedule:
            return _opening(problem, update, state._replace(momentum=None))
        state, gain = state._replace(momentum=schedule.inner), schedule.inner.gain or schedule.first_gain
        due, beta = schedule.due, schedule.beta
        new, before = None, state.objective
        if state.n_iter >= due and gain > max(tol / 30 * before, problem.accuracy.noise(before)):
            factors, beta = _landing(problem, problem.workspace.factors(state), beta, sweeps)
            new = step(State(factors, math.inf, state.n_iter))
            paid = new.objective < before * (before / (before + gain)) ** _PRICE
            due = new.n_iter + 1 + (0 if paid else state.n_iter // 3)
        if new is None or not new.objective <= before:
            new = step(state)
        return new._replace(momentum=_Schedule(new.momentum, 0.0, due, beta))

    return leaping if sweeps else step
