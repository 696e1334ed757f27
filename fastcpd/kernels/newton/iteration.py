"""The Levenberg-Marquardt iteration for ‖X - model‖² + Σ ridge ‖column‖², within bounds."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.kernels.newton import normal_equations as equations
from fastcpd.kernels.newton.matrices import combine
from fastcpd.kernels.newton.normal_equations import DESCENT, DIRECTION, LOWER, POINT, PRODUCT, RIDGE, STEP, UPPER
from fastcpd.kernels.newton.residual import expanded_residual_and_descent, residual_and_descent, scratch_shape
from fastcpd.runtime.jit import Kernel, compact
from fastcpd.runtime.memory import aligned_empty, read_only
from fastcpd.runtime.simd import clip, if_above, lanes_of, load, splat, store, total
from fastcpd.runtime.target import padded

FLOAT64 = np.dtype(np.float64)
# Between two solves, the stacks of conjugate gradients hold the point on trial and its descent.
_TRIAL, _TRIAL_DESCENT = DIRECTION, PRODUCT

# Conjugate gradients end when the squared remainder has shrunk by this share, or after this many iterations. Closer
# solves saved no steps on collinear and overcomplete problems. Within bounds, a step takes up to three solves.
_FREE_SOLVE, _BOUNDED_SOLVE = (1e-4, 30), (1e-3, 12)
_TRIAL_CALLS, _MODE_CALLS = 50_000, 4000  # what calls cost, in multiplications: in a trial, and per mode and iteration
_SUM_ROUNDING = 1e-15  # the relative error of a sum of squares
_GIVE_UP = 1e4  # the growth of the damping after 13 refusals in a row

_STATUS = np.dtype(
    [
        ("value", np.float64),  # the objective at the point
        ("loss", np.float64),  # that, without the ridge
        ("first", np.float64),  # the objective at the start
        ("trial_loss", np.float64),  # the loss at the point on trial
        ("predicted", np.float64),  # the gain that the linearised model expects of the trial
        ("gain", np.float64),  # of the last step that was taken
        ("squared_norm", np.float64),  # of the data
        ("damping", np.float64),  # as a share of the largest diagonal entry of JᵀJ
        ("growth", np.float64),  # what the next refusal multiplies the damping by
        ("tol", np.float64),  # this and the next three are those of `Stop`
        ("floor", np.float64),
        ("slowdown", np.float64),
        ("exact", np.float64),
        ("accuracy", np.float64),  # this and the next limit conjugate gradients
        ("most", np.intp),
        ("trials", np.intp),
        ("iterations", np.intp),  # of conjugate gradients, in all
        ("settled", np.intp),
    ]
)


@compact
def _add_ridge(starts: np.ndarray, stacks: np.ndarray, ridge: np.ndarray) -> float:
    """Add the penalty's part to the descent of the trial, and return the penalty."""
    trial, descent, width = stacks[_TRIAL], stacks[_TRIAL_DESCENT], stacks.shape[1] // starts[-1]
    penalty = splat(trial, 0)
    for mode in range(len(starts) - 1):
        for c in range(0, width, lanes_of(trial)):
            for at in range(starts[mode] * width + c, starts[mode + 1] * width, width):
                pull = load(ridge, mode * width + c) * load(trial, at)
                store(descent, at, load(descent, at) - pull)
                penalty += pull * load(trial, at)
    return total(penalty)


@compact
def _propose(starts: np.ndarray, stacks: np.ndarray, columns: np.ndarray) -> None:
    """The trial is the point plus the step. Rounding could leave that outside a bound, or change a fixed -0."""
    trial, width = stacks[_TRIAL], stacks.shape[1] // starts[-1]
    for mode in range(len(starts) - 1):
        for c in range(0, width, lanes_of(trial)):
            lower, upper = load(columns[LOWER], mode * width + c), load(columns[UPPER], mode * width + c)
            for at in range(starts[mode] * width + c, starts[mode + 1] * width, width):
                point, step = load(stacks[POINT], at), load(stacks[STEP], at)
                store(trial, at, if_above(step * step, 0.0, clip(point + step, lower, upper), point))


@compact
def _judge(status: Any, value: float) -> bool:
    """Whether to move to a trial of this objective. The damping follows Nielsen's rule (1999)."""
    gain, rounding = status.value - value, math.sqrt(status.exact * status.value) + _SUM_ROUNDING * status.value
    if status.trials == 0:
        status.first = value
        if not status.damping > 0:
            status.damping = min(math.sqrt(value / status.squared_norm), 1.0)
    elif gain > 0:
        surprise = 2 * gain / status.predicted - 1
        status.damping = max(status.damping * max(1 / 3, 1 - surprise * surprise * surprise), equations.LEAST_DAMPING)
        small = status.tol * value + status.floor + status.slowdown * (status.first - value) / status.trials
        # Gains that grow are held back by the damping alone, however small they are.
        status.settled = gain <= min(small, status.gain) or value <= status.exact
        status.gain = gain
    else:
        status.damping, status.growth = status.damping * status.growth, 2 * status.growth
        status.settled = 0 <= status.predicted <= rounding or status.growth > _GIVE_UP
        return False
    status.value, status.growth = value, 2.0
    return True


@Kernel
def _iterate(
    part: int, parts: int, starts: np.ndarray, rank: int, stacks: np.ndarray, squares: np.ndarray,
    columns: np.ndarray, movable: np.ndarray, statuses: np.ndarray, core: np.ndarray, core_starts: np.ndarray,
    bases: np.ndarray, scratch: np.ndarray, paired: Any, trials: int,
) -> None:  # fmt: skip
    """Judge the point on trial and propose the next, `trials` times or until the iteration has settled.

    If `core` is empty, the caller has found the trial's loss and descent. If `bases` is, the core is the tensor.
    """
    status, trial, descent = statuses[0], stacks[_TRIAL], stacks[_TRIAL_DESCENT]
    for _ in range(trials):
        if len(bases):
            status.trial_loss = expanded_residual_and_descent(
                core, core_starts, bases, starts, rank, trial, descent, stacks[STEP:], squares, scratch
            )
        elif len(core):
            status.trial_loss = residual_and_descent(core, starts, rank, trial, descent, scratch)
        if _judge(status, status.trial_loss + _add_ridge(starts, stacks, columns[RIDGE])):
            status.loss = status.trial_loss
            if status.trials:
                combine(1.0, trial, -1.0, stacks[POINT], stacks[equations.LAST_STEP])
            combine(1.0, trial, 0.0, trial, stacks[POINT])
            combine(1.0, descent, 0.0, descent, stacks[DESCENT])
        status.trials += 1
        if status.settled:
            break
        status.predicted, iterations = equations.solve(
            starts, rank, stacks, squares, columns, movable, status.damping, status.accuracy, status.most, paired
        )
        status.iterations += iterations
        _propose(starts, stacks, columns)


class Bounds(NamedTuple):
    """Arrays with a row for each mode and a column for each component."""

    lower: np.ndarray
    upper: np.ndarray
    movable: np.ndarray  # False for a column that is fixed


class Stop(NamedTuple):
    """The iteration has settled when gains fall, and one is below the sum of the first three of these."""

    tol: float = 0.0  # times the objective
    floor: float = 0.0
    slowdown: float = 0.0  # times the mean gain so far
    exact: float = 0.0  # the objective that rounding leaves of an exact fit


def workspace_bytes(shape: Sequence[int], rank: int, dtype: np.dtype = FLOAT64) -> int:
    """What a `LevenbergMarquardt` holds, beside its core and bases."""
    rank *= 2 if dtype.kind == "c" else 1
    return 8 * padded(rank, FLOAT64) * ((equations.STACKS + 1) * sum(shape) + equations.SQUARES * len(shape) * rank)


def _starts(shape: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(shape)]


def _stacked(bases: Sequence[np.ndarray | None], lengths: Sequence[int]) -> np.ndarray:
    """All their rows, flat. None stands for the identity."""
    matrices = [np.eye(length) if basis is None else basis for basis, length in zip(bases, lengths, strict=True)]
    stacked = np.zeros((sum(map(len, matrices)), max(lengths)))
    for start, matrix in zip(_starts(list(map(len, matrices))), matrices, strict=False):
        stacked[start : start + len(matrix), : matrix.shape[1]] = matrix
    return stacked.ravel()


class LevenbergMarquardt:
    """The iteration, with its scratch space, for factors of one shape and rank.

    Given a float64 `core`, `run` fits that, or with `bases`, the core times a basis in each mode where that is not
    None. Without one, the caller evaluates each `trial` and passes the result to `judge`.
    """

    paired: bool | None = None  # as in `normal_equations`

    def __init__(
        self,
        shape: Sequence[int],
        rank: int,
        bounds: Bounds | None = None,
        core: np.ndarray | None = None,
        bases: Sequence[np.ndarray | None] = (),
        squared_norm: float = 0.0,
    ) -> None:
        order, width, starts = len(shape), padded(rank, FLOAT64), _starts(shape)
        stacks = aligned_empty(equations.STACKS * starts[-1] * width, FLOAT64).reshape(equations.STACKS, -1)
        squares = aligned_empty(equations.SQUARES * order * rank * width, FLOAT64).reshape(equations.SQUARES, -1)
        columns, movable = np.zeros((equations.COLUMNS, order, width)), np.zeros((starts[-1] if bounds else 0, width))
        columns[LOWER, :, :rank], columns[UPPER, :, :rank] = bounds[:2] if bounds else (-np.inf, np.inf)
        if bounds:
            movable[:, :rank] = np.repeat(bounds.movable, shape, axis=0)
        stacks.fill(0)
        self._rows = list(itertools.starmap(slice, itertools.pairwise(starts)))
        self._stacks, self._ridge = stacks.reshape(len(stacks), -1, width)[:, :, :rank], columns[RIDGE, :, :rank]
        self._statuses, self._solve = np.zeros(1, _STATUS), _BOUNDED_SOLVE if bounds else _FREE_SOLVE
        self._status = self._statuses[0]
        core = np.empty((0, 0)) if core is None else core
        self._squared_norm = squared_norm or float(np.vdot(core, core))
        # Multiplications of a trial and of an iteration of conjugate gradients.
        self._costs = 6 * core.size * width + _TRIAL_CALLS, 4 * starts[-1] * rank * width + _MODE_CALLS * order
        self._iterate = _iterate.bind(
            1, np.array(starts), rank, stacks, squares, columns.reshape(len(columns), -1), movable.ravel(),
            self._statuses, read_only(core), np.array(_starts(core.shape)),
            _stacked(bases, core.shape) if any(basis is not None for basis in bases) else np.empty(0),
            np.empty(scratch_shape(core.shape, rank)), self.paired,
        )  # fmt: skip

    def start(self, factors: Sequence[np.ndarray], damping: float | None, stop: Stop, ridge: Any = 0.0) -> None:
        """Put feasible factors on trial. `ridge` is a number, or has one for each column of each factor.

        With no `damping`, it starts at the relative error, which is the size of the terms that Gauss-Newton leaves out.
        """
        np.concatenate(factors, out=self._stacks[_TRIAL])
        self._ridge[:], self._stacks[equations.LAST_STEP] = ridge, 0
        self._statuses[0] = (*[np.inf] * 3, 0, 0, 0, self._squared_norm, damping or 0, 2, *stop, *self._solve, 0, 0, 0)

    def run(self, trials: int) -> None:
        """Judge up to that many points on the core. The start is the first."""
        self._iterate(trials)

    def judge(self, loss: float, descents: Sequence[np.ndarray]) -> None:
        """Take the trial's loss, and minus half its gradient, and propose the next."""
        np.concatenate(descents, out=self._stacks[_TRIAL_DESCENT])
        self._status["trial_loss"] = loss
        self._iterate(1)

    def trial(self, dtype: np.dtype = FLOAT64) -> list[np.ndarray]:
        """A copy of the factors on trial."""
        return [self._stacks[_TRIAL, rows].astype(dtype) for rows in self._rows]

    def point(self, dtype: np.dtype = FLOAT64) -> list[np.ndarray]:
        """A copy of the best factors."""
        return [self._stacks[POINT, rows].astype(dtype) for rows in self._rows]

    @property
    def status(self) -> Status:
        value, loss, first, _, _, _, _, damping, *_, trials, iterations, settled = self._status.item()
        work = trials * self._costs[0] + iterations * self._costs[1]
        return Status(value, loss, first, damping, trials, work, bool(settled))


class Status(NamedTuple):
    """Where an iteration stands."""

    value: float  # the objective at the best point
    loss: float  # that, without the ridge
    first: float  # the objective at the start
    damping: float
    trials: int
    work: int  # about as many multiplications as it has taken
    settled: bool
