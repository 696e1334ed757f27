"""How `cp` runs one start: which start, which steps, in which precision, and with or without a prior."""

import functools
from typing import Any

from fastcpd import checks, solvers
from fastcpd.fitting.multistart import Limits, Options
from fastcpd.runtime.clock import Stopwatch
from fastcpd.solvers.cp import precision
from fastcpd.solvers.prior import determinacy
from fastcpd.solvers.prior.learning import Learning
from fastcpd.solvers.prior.start import from_given, from_spare_components
from fastcpd.solvers.starts.default import Starts
from fastcpd.solvers.starts.offsets import offsets_first


def _may_learn(problem: solvers.Problem, prior: Any, adaptive: bool) -> bool:
    """Whether the `prior` argument allows one for this problem."""
    if prior is None:
        return False
    checks.choice(prior, "prior", ("auto", "learned", None))
    possible = problem.loss.least_squares and not problem.constraints.penalised_modes
    if prior == "learned" and not possible:
        other = "penalties" if problem.loss.least_squares else f"the loss {problem.loss.name}"
        raise ValueError(f'prior="learned" cannot be combined with {other}')
    wanted = prior == "learned" or (adaptive and determinacy.known_share(problem) < 1)
    return wanted and possible and problem.squared_norm > 0


class Solver:
    """Runs the starts of one call. `init` may also be a `Starts` that several calls share, in place of "auto"."""

    def __init__(self, problem: solvers.Problem, init: Any, prior: Any, options: Options, clock: Stopwatch) -> None:
        self._options, self._expired = options, lambda: clock.working >= options.seconds
        adaptive = bool(options.tol and options.max_iter)  # else the caller wants plain sweeps from a plain start
        self._init = "auto" if isinstance(init, Starts) else init
        automatic = adaptive and isinstance(self._init, str) and self._init == "auto"
        self._starts = (init if isinstance(init, Starts) else Starts()) if automatic else None
        self._may_learn = _may_learn(problem, prior, adaptive) and options.max_iter > 0
        self._thin = self._may_learn and determinacy.is_thin(problem)
        self._prunes = self._may_learn and prior == "learned"
        self._refines = (adaptive or self._prunes) and precision.can_refine(problem)
        if self._refines and precision.is_small(problem):
            problem, self._refines = precision.in_float64(problem), False
        self._problem = problem

    @functools.cached_property
    def _finer(self) -> solvers.Problem:
        return precision.in_float64(self._problem) if self._refines else self._problem

    def _start(self, number: int) -> solvers.State:
        problem, rng = self._problem, self._options.generator
        if not self._starts:
            init = "random" if number else self._init
            return solvers.initial_state(problem, init, rng, rescale=self._options.max_iter > 0)
        if problem.offsets:
            return offsets_first(problem, rng, self._expired)
        if number:
            return self._starts.later(problem, number, rng, self._expired)
        return self._starts.first(problem, rng, self._expired)

    def _step(self, problem: solvers.Problem) -> solvers.Step:
        tol, seed = self._options.tol, int(self._options.generator.integers(1 << 62))
        update = solvers.revive(problem, solvers.block_update(problem), seed=seed)
        sweep = solvers.leap(problem, update, tol) if tol else solvers.extrapolate(problem, update)
        return solvers.rebalance(problem, sweep)

    def solve(self, number: int, limits: Limits) -> solvers.Trace:
        """Run the start of that number. If it ends with a prior, its best state has the momentum `Learned`."""
        if self._thin or self._prunes:
            return self._with_prior(number, [], limits)
        problem, tol = self._problem, self._options.tol
        stationary = solvers.stationary(problem, tol)
        ended = precision.needs_digits(problem, tol, stationary) if self._refines else stationary
        rules = [ended, solvers.diverged(problem, tol)]
        rules = [determinacy.undetermined(problem, rules)] if self._may_learn else rules
        trace = solvers.run(self._step(problem), self._start(number), limits(rules))
        if trace.stop_reason == "undetermined":
            return self._with_prior(number, trace.objectives, limits)
        return self._resumed(trace, limits) if trace.stop_reason == "rounding" else trace

    def _resumed(self, trace: solvers.Trace, limits: Limits) -> solvers.Trace:
        """Go on in float64, with no prior. The objectives so far do not show convergence, and do not compete."""
        self._problem.workspace.release()
        finer, tol, earlier = self._finer, self._options.tol, len(trace.objectives)
        stationary = solvers.stationary(finer, tol)
        rules = [
            lambda now: stationary(now._replace(objectives=now.objectives[earlier:])),
            solvers.diverged(finer, tol),
        ]
        start = solvers.Trace(precision.as_precise_as(finer, trace.best._replace(momentum=None)), trace.objectives)
        trace = solvers.run(self._step(finer), start, limits(rules))
        finer.workspace.release()
        return trace

    def _with_prior(self, number: int, objectives: list[float], limits: Limits) -> solvers.Trace:
        """Start afresh, after any sweeps that had these objectives."""
        self._problem.workspace.release()
        problem, init, rng = self._finer, "random" if number else self._init, self._options.generator
        begin = from_spare_components if isinstance(init, str) else from_given
        start = begin(problem, init, rng, self._thin, self._expired)
        learning = Learning(problem, start, self._options.tol, self._thin, self._prunes)

        def on_latest(rule: solvers.Rule) -> solvers.Rule:  # the lowest loss is not the best point here
            return lambda now: rule(now._replace(best=now.last or now.best))

        rules = list(map(on_latest, limits([learning.ended])))
        trace = solvers.run(learning.step, solvers.Trace(start, objectives), rules)
        trace = trace._replace(best=trace.last or start)
        return self._resumed(trace, limits) if trace.stop_reason == "exact" else trace
