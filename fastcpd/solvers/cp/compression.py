"""Compressed copies of a tensor: what they cost and save, and many cheap sweeps on one."""

import contextlib
import math
from typing import Any, cast

import numpy as np

from fastcpd.checks import doubled
from fastcpd.kernels.update.terms import FREE
from fastcpd.runtime.blas import serial_blas
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import Trace, after_sweeps, run
from fastcpd.solvers.state import Factors, State, seal
from fastcpd.solvers.sweeps import Momentum, extrapolate
from fastcpd.storage.compressed import Compressed
from fastcpd.storage.dense import WORK_BYTES

LEAST_ROOM = 16 << 20  # bytes that Gauss-Newton steps may take, however small the tensor: as for the dimension tree
_SAVING = 3  # how many times cheaper a compressed sweep must be
_MOST_SWEEPS = 100  # on one copy, whose subspaces are stale by then
_LARGEST_CORE = 1 << 21  # cells
_CORE_COPIES, _FACTOR_COPIES = 3, 16  # that are alive while a copy is made and fitted
_SWEEPS_FOR_SAVING = 5  # on one copy, as a multiple of how much cheaper they are
_RECENT, _SLOWED = 4, 0.1  # a run ends when so many sweeps have gained this share of the mean
_LONG = 3  # times the rank: a shorter mode would shrink too little to pay for its basis
# Costs, in multiplications of the register tile. They were fitted to timings of sweeps.
_PASSES, _NARROW_RANK = 1.75, 10  # over the tensor in a sweep; a lower rank waits for memory, and is no cheaper
_ENTRY, _SOLVE, _BASIS = 150, 12, 12  # for each entry of a factor: handling it, and times the rank, solves and bases
_CALLS, _BASIS_CALLS = 1.5e6, 0.7e6  # Python's share, for each mode
_UNTHREADED = 1024  # entries of the factors below which BLAS does not wake its threads

Beta = tuple[float, float]  # of extrapolation, and its cap


def sweep_cost(cells: int, shape: tuple[int, ...], rank: int) -> float:
    """That of a sweep over so many cells: the MTTKRPs, the solves, and Python's share.

    It counts multiplications of the register tile, not seconds, so that a fit does not depend on the machine.
    """
    solves = sum(shape) * rank * (_ENTRY + _SOLVE * rank)
    return _PASSES * cells * max(rank, _NARROW_RANK) + solves + _CALLS * len(shape)


def spare_bytes(problem: Problem) -> int:
    """The memory that a compressed copy of a dense tensor may take: a sixteenth of its own."""
    return max(WORK_BYTES, math.prod(problem.shape) * problem.data.tensor.dtype.itemsize // 16)


def has_room(problem: Problem, core: int, freed: int = 0) -> bool:
    """Whether a copy with that many cells is small enough, if so many bytes are freed for it."""
    numbers = _CORE_COPIES * core + _FACTOR_COPIES * sum(problem.shape) * problem.rank
    return core <= _LARGEST_CORE and doubled(problem.dtype).itemsize * numbers <= spare_bytes(problem) + freed


def quiet_blas(problem: Problem) -> contextlib.AbstractContextManager[Any]:
    """The context for BLAS calls on the factors. For small ones, the guard would cost more than it saves.

    BLAS itself makes the passes over a complex tensor, and keeps its threads.
    """
    guarded = sum(problem.shape) * problem.rank > _UNTHREADED and problem.dtype.kind != "c"
    return serial_blas if guarded else contextlib.nullcontext()


def free_modes(problem: Problem) -> list[bool]:
    """Those whose constraints are the same in any orthonormal basis, so that their factors stay within one."""
    terms = problem.constraints.terms
    unbounded = np.isinf(terms["lower"]) & np.isinf(terms["upper"])
    free = (unbounded & (terms["l1"] == 0) & (terms["form"] == FREE)).all(axis=1).tolist()
    return [each and not groups for each, groups in zip(free, problem.constraints.groups, strict=True)]


def joint_basis(factor: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span both."""
    return np.ascontiguousarray(np.linalg.qr(np.concatenate([factor, other], axis=1))[0])


def _is_compressed(length: int, rank: int) -> bool:
    return length >= _LONG * rank


def affordable_sweeps(problem: Problem) -> int:
    """The most to run on one copy, or 0 if they would not pay, or would take too much memory."""
    if not (problem.loss.least_squares and problem.tensor.compressible) or any(problem.constraints.groups):
        return 0
    shape, rank = problem.shape, problem.rank
    core = math.prod(2 * rank if _is_compressed(length, rank) else length for length in shape)
    if not has_room(problem, core):
        return 0
    to_and_from_bases = _BASIS * sum(shape) * rank**2 + _BASIS_CALLS * len(shape)
    saving = sweep_cost(math.prod(shape), shape, rank) / (sweep_cost(core, shape, rank) + to_and_from_bases)
    return min(int(_SWEEPS_FOR_SAVING * saving), _MOST_SWEEPS) if saving >= _SAVING else 0


def _slowed(trace: Trace) -> str | None:
    objectives = trace.objectives
    if len(objectives) <= _RECENT:
        return None
    recent, overall = min(objectives[:-_RECENT]) - trace.best.objective, objectives[0] - trace.best.objective
    return "slowed" if recent / _RECENT <= _SLOWED * overall / len(objectives) else None


@serial_blas
def compressed_sweeps(problem: Problem, factors: Factors, beta: Beta, sweeps: int) -> tuple[Factors, Beta]:
    """Up to that many extrapolated sweeps on a copy, which start with `beta`. Returns the factors and the new β.

    Each basis spans a factor and its MTTKRP, so the copy has the tensor's own gradient where they start.
    """
    bases = [
        joint_basis(factor, problem.workspace.plan.mttkrp(factors, mode))
        if _is_compressed(len(factor), problem.rank)
        else None
        for mode, factor in enumerate(factors)
    ]
    copy = Compressed(problem.tensor, bases, free_modes(problem))
    small, factors = problem.replace(tensor=copy), tuple(map(seal, copy.coordinates(factors)))
    start = State(factors, momentum=Momentum(*beta, 0.0, factors, factors))
    trace = run(extrapolate(small, block_update(small)), start, [_slowed, after_sweeps(sweeps)])
    return tuple(map(seal, copy.expanded(trace.best.factors))), cast(State, trace.last).momentum[:2]
