"""The CP decomposition, composed from `fastcpd.solvers`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastcpd import solvers
from fastcpd.checks import doubled
from fastcpd.constraints import Constraints
from fastcpd.fitting.multistart import Limits, Method, Options, Progress
from fastcpd.fitting.results import CPResult, Setting
from fastcpd.fitting.warnings import refuse_unobserved, warn_if_degenerate, warn_if_unfinished, warn_if_unobserved
from fastcpd.losses import NAMED, Loss
from fastcpd.models import CPModel
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.clock import Stopwatch, stopwatch
from fastcpd.solvers.cp import precision
from fastcpd.solvers.cp.normalize import evaluate_model, unit_weight_factors
from fastcpd.solvers.starts.default import Starts


def _multipliers(problem: solvers.Problem, model: CPModel) -> np.ndarray | None:
    """As `Setting` describes them. `project` needs them to shrink new rows as the fit shrank its own."""
    if not problem.constraints.penalised_modes:
        return None
    factors = problem.workspace.factors(solvers.State(unit_weight_factors(problem, model, problem.dtype)))
    gradient = problem.workspace.data_fit.gradient(factors, 0)
    return -np.einsum("ir,ir->r", gradient, factors[0].conj(), dtype=doubled(problem.dtype)).real


def _to_model(problem: solvers.Problem, state: solvers.State) -> CPModel:
    return solvers.to_model(problem, precision.as_precise_as(problem, state))


class _Solver:
    """Runs the starts of one call. `init` may also be a `Starts` that several calls share, in place of "auto"."""

    def __init__(self, problem: solvers.Problem, init: Any, options: Options, clock: Stopwatch) -> None:
        self._options, self._expired = options, lambda: clock.working >= options.seconds
        adaptive = bool(options.tol and options.max_iter)  # else the caller wants plain sweeps from a plain start
        self._init = "auto" if isinstance(init, Starts) else init
        automatic = adaptive and isinstance(self._init, str) and self._init == "auto"
        self._starts = (init if isinstance(init, Starts) else Starts()) if automatic else None
        self._refines = adaptive and precision.can_refine(problem)
        if self._refines and precision.is_small(problem):
            problem, self._refines = precision.in_float64(problem), False
        self._problem = problem

    @functools.cached_property
    def _finer(self) -> solvers.Problem:
        return precision.in_float64(self._problem)

    def _start(self, number: int) -> solvers.State:
        problem, rng = self._problem, self._options.generator
        if not self._starts:
            init = "random" if number else self._init
            return solvers.initial_state(problem, init, rng, rescale=self._options.max_iter > 0)
        if number:
            return self._starts.later(problem, number, rng, self._expired)
        return self._starts.first(problem, rng, self._expired)

    def _step(self, problem: solvers.Problem) -> solvers.Step:
        tol, seed = self._options.tol, int(self._options.generator.integers(1 << 62))
        update = solvers.revive(problem, solvers.block_update(problem), seed=seed)
        sweep = solvers.leap(problem, update, tol) if tol else solvers.extrapolate(problem, update)
        return solvers.rebalance(problem, sweep)

    def solve(self, number: int, limits: Limits) -> solvers.Trace:
        problem, tol = self._problem, self._options.tol
        stationary = solvers.stationary(problem, tol)
        ended = precision.needs_digits(problem, tol, stationary) if self._refines else stationary
        trace = solvers.run(self._step(problem), self._start(number), limits([ended, solvers.diverged(problem, tol)]))
        return self._refined(trace, limits) if trace.stop_reason == "rounding" else trace

    def _refined(self, trace: solvers.Trace, limits: Limits) -> solvers.Trace:
        """Go on in float64. The objectives so far are too coarse to judge convergence by, or to compete."""
        self._problem.workspace.release()
        finer, tol, coarse = self._finer, self._options.tol, len(trace.objectives)
        stationary = solvers.stationary(finer, tol)
        rules = [lambda now: stationary(now._replace(objectives=now.objectives[coarse:])), solvers.diverged(finer, tol)]
        start = solvers.Trace(precision.as_precise_as(finer, trace.best), trace.objectives)
        trace = solvers.run(self._step(finer), start, limits(rules))
        finer.workspace.release()
        return trace


def cp(
    tensor: Any,
    rank: int,
    *,
    constraints: Constraints = None,
    observed: Any = None,
    entry_weights: Any = None,
    loss: str | Loss = "gaussian",
    init: Any = "auto",
    n_starts: int = 1,
    rng: int | np.random.Generator | None = 0,
    tol: float = 1e-8,
    max_iter: int = 1000,
    max_time: float | None = None,
    callback: Callable[[Progress], object] | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> CPResult:
    """Minimise ‖tensor - model‖² + penalties over the CP models of one rank, by block updates and Gauss-Newton steps.

    Parameters
    ----------
    tensor : array_like or sparse tensor
        Two or more modes of numbers. NaN and masked cells are missing. float32 gives a float32
        model, which is finished in float64 where rounding would stop it short. All else is fitted in float64.
        Complex numbers give a complex model in the same way, and take no constraint but `Ridge`.
    rank : int
        The number of components.
    constraints : constraint, list or dict, optional
        For every mode; or a dict from mode (a number, a dimension's name, or `...` for all) to either.
        None frees a mode from what `...` gave it.
    observed : array_like or "stored", optional
        True where a value is known. "stored" makes the absent cells of a sparse tensor missing, not zero.
    entry_weights : array_like, optional
        What each cell's loss is multiplied by. 0 means missing.
    loss : {"gaussian", "poisson"} or Loss
        "poisson" is Σ model - tensor · log(model), for counts, with nonnegative factors.
    init : {"auto", "random", "svd"}, CP model or fit
        The first start; any further ones are random. "auto" is the best of several fits to a small
        compressed copy of the data.
    n_starts : int
        How many starts to run. The best one is returned.
    rng : int, numpy.random.Generator or None
        The source of randomness. None draws fresh entropy.
    tol : float
        Stop when the objective moves by less than this share of itself per sweep, or for counts of half
        the deviance, and the gradient agrees. With 0, run exactly `max_iter` plain sweeps from a plain start.
    max_iter : int
        The most sweeps for each start.
    max_time : float, optional
        Stop after the first sweep that ends past this many seconds, compiling not counted.
    callback : callable, optional
        Called after each sweep with an object that has `n_iter`, `rel_error`, `objective` and
        `model`, for the best point so far. A true result ends the fit.
    progress : bool or "auto"
        "auto" shows a bar in a terminal or notebook, once the fit has taken a second.

    Returns
    -------
    CPResult

    Warns
    -----
    ConvergenceWarning
        If the sweeps run out, or stall, before `tol` is met.
    DegeneracyWarning
        If components cancel each other.
    UnobservedWarning
        If a slice has no known cell.

    Examples
    --------
    >>> x = fc.outer([[1, 2], [1, 2, 3], [1, 1]])
    >>> fit = fc.cp(x, 1, constraints=fc.NonNegative())
    >>> fit.converged, fit.rel_error < 1e-10
    (True, True)
    """
    options = Options(n_starts, rng, tol, max_iter, max_time, callback, progress)
    with stopwatch() as clock:
        problem = solvers.Problem(tensor, rank, constraints, loss=loss, observed=observed, entry_weights=entry_weights)
        refuse_unobserved(problem)
        mask = problem.data.mask()

        solver = _Solver(problem, init, options, clock)
        # Groups of columns call BLAS between kernels. The guard would cost other small fits more than it saves.
        with serial_blas if any(problem.constraints.groups) else contextlib.nullcontext():
            found = options.run(Method(problem, solver.solve, _to_model, evaluate_model), clock)

    loss = problem.loss.name if problem.loss == NAMED.get(problem.loss.name) else problem.loss
    setting = Setting(loss, problem.stacks, mask, problem.data.labels, _multipliers(problem, found["model"]))
    fit = CPResult(**found, setting=setting)
    warn_if_unobserved(problem, problem.modes(None))
    if not warn_if_degenerate(fit, problem):  # more sweeps would only make that worse
        warn_if_unfinished(fit, options.tol)
    return fit
