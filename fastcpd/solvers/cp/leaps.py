"""Leaps: runs of Gauss-Newton steps, or of sweeps on a compressed copy, between the sweeps on the tensor."""

import math
from typing import Any, NamedTuple

from fastcpd import checks
from fastcpd.kernels.newton.iteration import Status
from fastcpd.solvers.cp import compression
from fastcpd.solvers.cp.degeneracy import are_far_apart
from fastcpd.solvers.cp.newton import Newton
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import BlockStep, Factors, State, Step
from fastcpd.solvers.sweeps import FIRST_BETA, extrapolate

# Sweeps before the first leap of each kind. Those from a poor start gain more than a leap would.
_BEFORE_SWEEPS, _BEFORE_NEWTON, _BEFORE_COSTLY_NEWTON = 1, 3, 12
_NEAR = 1e-3  # a sweep that gains less than this share of the objective has left a poor start behind
_SWEEPS_PRICE = 10  # of a leap by compressed sweeps, in sweeps that have not yet gathered momentum
_CHEAP_RANK = 8  # up to which bounded steps, whose factors keep their length, beat compressed sweeps
_NEGLIGIBLE = 1 / 30  # of `tol`: a smaller gain is not worth a leap
_QUICK = 0.5  # sweeps whose gains shrink by this factor need no help, if the components are far apart
_BREAKTHROUGH = 0.9  # a leap that leaves less than this share of the objective has paid, whatever it cost
# After costly steps, sweeps get this multiple of their cost: if the steps gained faster, and if not.
_REST_IF_PAID, _REST_IF_UNPAID = 0.5, 3
_BACK_OFF = 3  # after any other leap that did not pay, the next waits for the sweeps so far divided by this


class _NewtonTurn(NamedTuple):
    """When Gauss-Newton steps are next due, and how the last ones ended."""

    due: int
    status: Status | None = None
    objective: float = math.inf
    work: float = 0.0  # since then, in sweeps

    @property
    def is_penalised(self) -> bool:
        return self.status is not None and self.status.value > self.status.loss


class _SweepsTurn(NamedTuple):
    """When compressed sweeps are next due, and the β that the last ones ended with."""

    due: int = _BEFORE_SWEEPS
    beta: compression.Beta = FIRST_BETA


class _Schedule(NamedTuple):
    """What `leap` carries from one sweep to the next."""

    inner: Any
    previous: Factors  # where the last sweep started
    newton: _NewtonTurn
    sweeps: _SweepsTurn = _SweepsTurn()
    gain: float = math.inf  # of the last step
    earlier_gain: float = math.inf  # of the one before
    settled: bool = False  # whether Gauss-Newton steps have found nothing since the last real gain, or are needless


def is_settled(state: State | None) -> bool:
    """Whether `leap` made this state, and found that neither sweeps nor Gauss-Newton steps gain `tol` from it."""
    return state is not None and type(state.momentum) is _Schedule and state.momentum.settled


def _rate(before: float, after: float, work: float) -> float:
    """The fall of the objective's logarithm, for each sweep's worth of work."""
    return math.log(before / after) / work if 0 < after < before < math.inf and work else 0.0


class _Leaps:
    """The step that `leap` returns."""

    def __init__(self, problem: Problem, sweep: Step, tol: float) -> None:
        self._problem, self._sweep, self._tol = problem, sweep, tol
        self._newton = newton = Newton.if_useful(problem)
        # Cheap steps always pay, and then compressed sweeps are not needed.
        self._cheap = bool(newton and newton.compresses and (not newton.bounds or problem.rank <= _CHEAP_RANK))
        self._most_sweeps = 0 if self._cheap else compression.affordable_sweeps(problem)
        self._first = _BEFORE_NEWTON if self._cheap else _BEFORE_COSTLY_NEWTON
        self.can_leap = bool(newton or self._most_sweeps)

    def _by_newton(self, newton: Newton, state: State, schedule: _Schedule) -> tuple[Factors, State, _NewtonTurn]:
        problem, turn, before = self._problem, schedule.newton, state.objective
        small = _NEGLIGIBLE * self._tol * before
        landing, status = newton.descend(state, schedule.previous, schedule.gain, small, turn.status)
        new = self._sweep(State(landing, math.inf, state.n_iter))
        if self._cheap:
            rest = 0.0 if new.objective < before else 1 + state.n_iter // _BACK_OFF
        elif new.objective < _BREAKTHROUGH * before:
            rest = 0
        else:
            cells = 0 if problem.tensor.implicit_zeros else math.prod(problem.shape)
            work = newton.sweeps_for(status) + status.work / compression.sweep_cost(cells, problem.shape, problem.rank)
            paid = _rate(before, new.objective, work) > _rate(turn.objective, before, turn.work)
            rest = work * (_REST_IF_PAID if paid else _REST_IF_UNPAID)
        return landing, new, _NewtonTurn(new.n_iter + int(rest), status, min(before, new.objective))

    def _by_sweeps(self, state: State, schedule: _Schedule) -> tuple[Factors, State, _SweepsTurn]:
        before, beta = state.objective, schedule.sweeps.beta
        landing, beta = compression.compressed_sweeps(self._problem, state.factors, beta, self._most_sweeps)
        new = self._sweep(State(landing, math.inf, state.n_iter))
        paid = _rate(before, new.objective, _SWEEPS_PRICE) > _rate(before + schedule.gain, before, 1)
        # One sweep follows in any case, which shows what the next leap has to beat.
        return landing, new, _SweepsTurn(new.n_iter + 1 + (0 if paid else state.n_iter // _BACK_OFF), beta)

    def _wants_newton(self, state: State, schedule: _Schedule, small: float) -> bool:
        """Sweeps gain next to nothing in a swamp too, so a fit that seems to have converged is checked."""
        early = self._cheap and not schedule.newton.status and schedule.gain <= _NEAR * state.objective
        if schedule.gain <= small:
            wanted = not schedule.settled and (early or state.n_iter >= self._first)
        else:
            wanted = early or state.n_iter >= schedule.newton.due
        quick = schedule.gain <= max(small, _QUICK * schedule.earlier_gain)
        return wanted and not (quick and are_far_apart(self._problem, state.factors))

    def __call__(self, state: State) -> State:
        factors, before = self._problem.workspace.factors(state), state.objective
        if type(schedule := state.momentum) is not _Schedule:
            first = self._sweep(state._replace(momentum=None))
            gain = abs(before - first.objective)
            return first._replace(momentum=_Schedule(first.momentum, factors, _NewtonTurn(self._first), gain=gain))
        state, small = State(factors, before, state.n_iter, schedule.inner), self._tol * before
        small = max(small, self._problem.rounding(before))
        newton, sweeps, settled, start = schedule.newton, schedule.sweeps, schedule.settled, factors
        new: State | None = None
        if self._newton and self._wants_newton(state, schedule, small):
            start, new, newton = self._by_newton(self._newton, state, schedule)
            # The restraining ridge follows the last gain. Unless that was small, it may have held the steps back.
            settled = new.objective >= before - small and (schedule.gain <= small or not newton.is_penalised)
        elif self._most_sweeps and state.n_iter >= sweeps.due and schedule.gain > _NEGLIGIBLE * small:
            start, new, sweeps = self._by_sweeps(state, schedule)
            newton = newton._replace(work=newton.work + _SWEEPS_PRICE)
        if new is None or not new.objective <= before + small:
            start, new, newton = factors, self._sweep(state), newton._replace(work=newton.work + 1)
        gain = abs(before - new.objective)
        quick = gain <= self._tol * before and gain <= _QUICK * schedule.gain
        settled = (settled and gain <= small) or (quick and are_far_apart(self._problem, new.factors))
        kept = _Schedule(new.momentum, start, newton, sweeps, gain, schedule.gain, settled)
        return new._replace(momentum=kept)


def leap(problem: Problem, update: BlockStep, tol: float = 1e-8) -> Step:
    """`extrapolate`, where some sweeps start with a leap: a run of cheaper or of stronger steps.

    Those are `gauss_newton` steps, or else sweeps. For dense data they run on a compressed copy: the tensor's
    projection onto the span of each factor and its gradient. A leap is kept only if the sweep after it ends lower,
    and leaps grow rarer while they gain less than sweeps would. Only least squares has them.

    Parameters
    ----------
    problem : Problem
    update : BlockStep
    tol : float
        That of `converged`. Leaps end when they gain less.

    Returns
    -------
    Step
    """
    sweep = extrapolate(problem, update)
    leaps = _Leaps(problem, sweep, checks.nonnegative_number(tol, "tol"))
    return leaps if leaps.can_leap else sweep
