"""The CP decomposition, composed from `fastcpd.solvers`."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastcpd import checks, solvers
from fastcpd.constraints import Constraints
from fastcpd.fitting.cautions import warn_if_degenerate, warn_if_unfinished, warn_if_unobserved
from fastcpd.fitting.progress_bar import progress_bar
from fastcpd.fitting.results import CPResult, Progress, Setting, outcome
from fastcpd.runtime.clock import stopwatch

PROBLEMS: dict[str, type[solvers.Problem]] = {"gaussian": solvers.LeastSquares, "poisson": solvers.Poisson}


def cp(
    tensor: Any,
    rank: int,
    *,
    constraints: Constraints = None,
    observed: Any = None,
    entry_weights: Any = None,
    loss: Literal["gaussian", "poisson"] = "gaussian",
    init: Any = "auto",
    n_starts: int = 1,
    rng: int | np.random.Generator | None = 0,
    tol: float = 1e-8,
    max_iter: int = 1000,
    max_time: float | None = None,
    callback: Callable[[Progress], object] | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> CPResult:
    """Minimise ‖tensor - model‖² + penalties over the CP models of one rank, by block coordinate descent.

    Parameters
    ----------
    tensor : array_like or sparse tensor
        Two or more modes of real numbers. NaN and masked cells are missing. float32 is fitted
        in float32, all else in float64.
    rank : int
        The number of components.
    constraints : constraint, list or dict, optional
        For every mode; or a dict from mode (a number, a dimension's name, or `...` for all) to either.
    observed : array_like or "stored", optional
        True where a value is known. "stored" makes the absent cells of a sparse tensor missing, not zero.
    entry_weights : array_like, optional
        What each cell's loss is multiplied by. 0 means missing.
    loss : {"gaussian", "poisson"}
        "poisson" is Σ model - tensor · log(model), for counts, with nonnegative factors.
    init : {"auto", "random", "svd"} or CP model
        The first start; any further ones are random. "auto" is a random start turned
        towards the data by two orthogonalised sweeps.
    n_starts : int
        How many starts to run. The best one is returned.
    rng : int, numpy.random.Generator or None
        The source of randomness. None draws fresh entropy.
    tol : float
        Stop when the objective moves by less than this share of itself per sweep, or for
        counts of their sum. With 0, run exactly `max_iter` sweeps.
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
        If the sweeps run out before `tol` is met.
    DegeneracyWarning
        If two components cancel each other.
    UnobservedWarning
        If a slice has no known cell.

    Examples
    --------
    >>> x = fc.outer([[1, 2], [1, 2, 3], [1, 1]])
    >>> fit = fc.cp(x, 1, constraints=fc.NonNegative())
    >>> fit.converged, fit.rel_error < 1e-10
    (True, True)
    """
    n_starts, max_iter = checks.integer(n_starts, "n_starts", 1), checks.integer(max_iter, "max_iter", 0)
    tol, generator = checks.nonnegative_number(tol, "tol"), checks.generator(rng)
    seconds = math.inf if max_time is None else checks.nonnegative_number(max_time, "max_time")
    checks.choice(loss, "loss", tuple(PROBLEMS))
    checks.choice(progress, "progress", ("auto", True, False))
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {type(callback).__name__}")

    with stopwatch() as clock:
        problem = PROBLEMS[loss](tensor, rank, constraints, observed=observed, entry_weights=entry_weights)
        if len(problem.unseen[0]) == problem.shape[0]:
            raise ValueError("tensor has no known cell: every one is missing")

        def called_back(trace: solvers.Trace) -> str | None:
            return "callback" if callback and trace.objectives and callback(Progress.of(problem, trace)) else None

        def timed_out(trace: solvers.Trace) -> str | None:
            return "max_time" if trace.objectives and clock.working >= seconds else None

        rules = [called_back, solvers.converged(problem, tol), timed_out, solvers.after_sweeps(max_iter)]
        starts = []
        with progress_bar(progress, problem, max_iter, n_starts, clock) as drawing:
            for number in range(n_starts):
                update = solvers.revive(problem, solvers.block_update(problem), seed=int(generator.integers(1 << 62)))
                trace = solvers.run(
                    solvers.rebalance(problem, solvers.extrapolate(problem, update)),
                    solvers.initial_state(problem, "random" if number else init, generator, rescale=max_iter > 0),
                    drawing(number) + rules,
                )
                starts.append(outcome(problem, trace))
                if trace.stop_reason == "callback" or clock.working >= seconds:
                    break

    setting = Setting(loss, problem.stacks, problem.data.stored, problem.data.hidden, problem.data.labels)
    best = min(starts, key=lambda start: start[0])[1]
    fit = CPResult(**vars(best), starts=tuple(start for _, start in starts), setting=setting)
    warn_if_unobserved(problem, problem.modes(None))
    warn_if_unfinished(fit, tol)
    warn_if_degenerate(fit, problem)
    return fit
