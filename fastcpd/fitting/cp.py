"""The CP decomposition, composed from `fastcpd.solvers`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastcpd import solvers
from fastcpd.constraints import Constraints
from fastcpd.fitting.multistart import Method, Options, Progress
from fastcpd.fitting.results import CPResult, Setting
from fastcpd.fitting.warnings import refuse_unobserved, warn_if_degenerate, warn_if_unfinished, warn_if_unobserved
from fastcpd.losses import NAMED, Loss
from fastcpd.models import CPModel
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.clock import stopwatch
from fastcpd.solvers.cp.normalize import evaluate_model, unit_weight_factors


def _multipliers(problem: solvers.Problem, model: CPModel) -> np.ndarray | None:
    """As `Setting` describes them. `project` needs them to shrink new rows as the fit shrank its own."""
    if not problem.constraints.penalised_modes:
        return None
    factors = problem.workspace.factors(solvers.State(unit_weight_factors(problem, model, problem.dtype)))
    return -np.einsum("ir,ir->r", problem.workspace.data_fit.gradient(factors, 0), factors[0], dtype=np.float64)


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
        None frees a mode from what `...` gave it.
    observed : array_like or "stored", optional
        True where a value is known. "stored" makes the absent cells of a sparse tensor missing, not zero.
    entry_weights : array_like, optional
        What each cell's loss is multiplied by. 0 means missing.
    loss : {"gaussian", "poisson"} or Loss
        "poisson" is Σ model - tensor · log(model), for counts, with nonnegative factors.
    init : {"auto", "random", "svd"}, CP model or fit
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
    options = Options(n_starts, rng, tol, max_iter, max_time, callback, progress)
    with stopwatch() as clock:
        problem = solvers.Problem(tensor, rank, constraints, loss=loss, observed=observed, entry_weights=entry_weights)
        refuse_unobserved(problem)
        mask = problem.data.mask()

        def step() -> solvers.Step:
            update = solvers.revive(
                problem, solvers.block_update(problem), seed=int(options.generator.integers(1 << 62))
            )
            sweep = solvers.leap(problem, update, options.tol) if options.tol else solvers.extrapolate(problem, update)
            return solvers.rebalance(problem, sweep)

        start = functools.partial(solvers.initial_state, problem, rng=options.generator, rescale=options.max_iter > 0)
        # Groups of columns call BLAS between kernels. The guard would cost other small fits more than it saves.
        with serial_blas if any(problem.constraints.groups) else contextlib.nullcontext():
            found = options.run(Method(problem, step, start, solvers.to_model, evaluate_model), init, clock)

    loss = problem.loss.name if problem.loss == NAMED.get(problem.loss.name) else problem.loss
    setting = Setting(loss, problem.stacks, mask, problem.data.labels, _multipliers(problem, found["model"]))
    fit = CPResult(**found, setting=setting)
    warn_if_unobserved(problem, problem.modes(None))
    warn_if_unfinished(fit, options.tol)
    warn_if_degenerate(fit, problem)
    return fit
