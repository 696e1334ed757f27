"""The options that `cp` and `tucker` share, and the run of their starts."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks, solvers
from fastcpd.fitting.progress_bar import progress_bar
from fastcpd.fitting.results import Start
from fastcpd.models import is_identity
from fastcpd.runtime.clock import Stopwatch
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.prior.learning import Learned

_START_BYTES = 1000  # of Python objects around each start's arrays

# Puts a method's own stopping rules among those of the options: the progress bar, the callback, time and sweeps.
Limits = Callable[[list[solvers.Rule]], list[solvers.Rule]]


class Method(NamedTuple):
    """How one kind of model is fitted to a problem."""

    problem: Objective
    solve: Callable[[int, Limits], solvers.Trace]  # runs the start of that number
    to_model: Callable[[Any, solvers.State], Any]
    evaluate_model: Callable[[Any, Any], tuple[float, float]]  # a model's true objective and relative error


@dataclass(frozen=True, eq=False)
class Progress:
    """What a callback is given: the best point after `n_iter` sweeps of the current start.

    Attributes
    ----------
    n_iter : int
    objective : float
        The loss plus the penalties.
    """

    n_iter: int
    objective: float
    _method: Method = field(repr=False)
    _state: solvers.State = field(repr=False)

    @functools.cached_property
    def rel_error(self) -> float:
        """With penalties, weights or counts, asking costs a pass over the data."""
        problem, *_, to_model, evaluate_model = self._method
        if problem.is_squared_error:
            return problem.rel_error(self._state.objective)
        return evaluate_model(problem, to_model(problem, self._state))[1]

    @functools.cached_property
    def model(self) -> Any:
        """The model, built when first asked for. It is the callback's to keep."""
        return self._method.to_model(self._method.problem, self._state)


def _outcome(method: Method, trace: solvers.Trace) -> tuple[float, Start]:
    """Report a finished run, after what starts are ranked by. That is in the problem's units, so it cannot overflow."""
    model, scale = method.to_model(method.problem, trace.best), method.problem.tensor.scale
    objective, rel_error = method.evaluate_model(method.problem, model)
    # Sweeps were scored with more rounding, so the last best gets its true value.
    if isinstance(trace.best.momentum, Learned):
        standing, history = trace.best.momentum.cost, np.array([*trace.objectives[:-1], objective])
    else:
        standing, history = objective, np.minimum.accumulate(np.array(trace.objectives))
        history = np.where(history == trace.best.objective, objective, np.maximum(history, objective))
    with np.errstate(over="ignore", under="ignore"):
        history = history / scale / scale
    history.setflags(write=False)
    return standing, Start(model, rel_error, objective / scale / scale, len(history), str(trace.stop_reason), history)


class Options:
    """The arguments of `cp` of these names, checked."""

    def __init__(
        self, n_starts: Any, rng: Any, tol: Any, max_iter: Any, max_time: Any, callback: Any, progress: Any
    ) -> None:
        self.n_starts, self.max_iter = checks.integer(n_starts, "n_starts", 1), checks.integer(max_iter, "max_iter", 0)
        self.tol, self.generator = checks.nonnegative_number(tol, "tol"), checks.generator(rng)
        self.seconds = math.inf if max_time is None else checks.nonnegative_number(max_time, "max_time")
        checks.choice(progress, "progress", ("auto", True, False))
        if callback is not None:
            checks.function(callback, "callback")
        self.callback, self.progress = callback, progress

    def run(self, method: Method, clock: Stopwatch) -> tuple[dict[str, Any], solvers.State | None]:
        """The fields of the best start, with `starts`; and its state, if it has learned a prior."""
        problem, reported = method.problem, 0

        def called_back(trace: solvers.Trace) -> str | None:
            nonlocal reported
            if not self.callback or len(trace.objectives) == reported:  # a resumed run asks again
                return None
            reported = len(trace.objectives)
            objective = trace.best.objective / problem.tensor.scale / problem.tensor.scale
            return "callback" if self.callback(Progress(len(trace.objectives), objective, method, trace.best)) else None

        def timed_out(trace: solvers.Trace) -> str | None:
            return "max_time" if trace.objectives and clock.working >= self.seconds else None

        def limits(own: list[solvers.Rule]) -> list[solvers.Rule]:
            return [*drawing(number), called_back, *own, timed_out, solvers.after_sweeps(self.max_iter)]

        outcomes: list[tuple[float, Start]] = []
        best, learned = 0, None
        with progress_bar(self.progress, problem, self.max_iter, self.n_starts, clock) as drawing:
            for number in range(self.n_starts):
                reported = 0
                trace = method.solve(number, limits)
                outcomes.append(_outcome(method, trace))
                if not number or outcomes[-1][0] < outcomes[best][0]:
                    best, learned = number, trace.best if isinstance(trace.best.momentum, Learned) else None
                if trace.stop_reason == "callback" or clock.working >= self.seconds:
                    break
                if not number and self.seconds == math.inf and not self.callback:  # so all will run, and be kept
                    first, factors = outcomes[0][1].model
                    size = first.nbytes + sum(each.nbytes for each in factors if not is_identity(each))
                    checks.fits_in_memory(self.n_starts * (size + _START_BYTES), f"keeping {self.n_starts:,} starts")
        return vars(outcomes[best][1]) | {"starts": tuple(start for _, start in outcomes)}, learned
