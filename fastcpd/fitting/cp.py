"""The CP decomposition, composed from `fastcpd.solvers`."""

import contextlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastcpd import solvers
from fastcpd.checks import doubled
from fastcpd.constraints import Constraints
from fastcpd.fitting.cp_solver import Solver
from fastcpd.fitting.multistart import Method, Options, Progress
from fastcpd.fitting.results import CPResult, Setting
from fastcpd.fitting.warnings import refuse_unobserved, warn_if_degenerate, warn_if_unfinished, warn_if_unobserved
from fastcpd.losses import NAMED, Loss
from fastcpd.models import CPModel
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.clock import stopwatch
from fastcpd.solvers.cp import precision
from fastcpd.solvers.cp.normalize import evaluate_model, unit_weight_factors
from fastcpd.solvers.prior.learning import Learned
from fastcpd.solvers.prior.update import Prior, of_model


def _multipliers(problem: solvers.Problem, model: CPModel) -> np.ndarray | None:
    """As `Setting` describes them. `project` needs them to shrink new rows as the fit shrank its own."""
    if not problem.constraints.penalised_modes:
        return None
    factors = problem.workspace.factors(solvers.State(unit_weight_factors(problem, model, problem.dtype)))
    gradient = problem.workspace.data_fit.gradient(factors, 0)
    return -np.einsum("ir,ir->r", gradient, factors[0].conj(), dtype=doubled(problem.dtype)).real


def _to_model(problem: solvers.Problem, state: solvers.State) -> CPModel:
    return solvers.to_model(problem, precision.as_precise_as(problem, _with_levels(problem, state)))


def _with_levels(problem: solvers.Problem, state: solvers.State) -> solvers.State:
    """With offsets: the state with each empty slice at the mean of the others, and the overall level in mode 0.

    Constraints that relate the rows decide an empty slice themselves, and a nonnegative model has no level to move.
    """
    if not problem.offsets:
        return state
    factors, order = [factor.copy() for factor in state.factors], len(problem.stacks)
    levels, shifts = np.zeros(order), np.zeros((len(factors), problem.rank))
    for mode, (stack, unseen) in enumerate(zip(problem.stacks, problem.tensor.unseen, strict=False)):
        means = np.delete(factors[mode], unseen, axis=0).mean(axis=0, dtype=np.float64)
        levels[mode] = means[mode - order] * (not problem.loss.nonnegative)
        if all(constraint.row_wise for constraint in stack):
            factors[mode][unseen] = means
    np.fill_diagonal(shifts[:order, -order:], np.eye(order)[0] * levels.sum() - levels)
    for factor, shift in zip(factors, shifts, strict=True):
        factor += shift
    if learned := state.momentum if isinstance(state.momentum, Learned) else None:
        learned = learned._replace(prior=learned.prior._replace(means=learned.prior.means + shifts))
    return solvers.State(factors, momentum=learned)


def _prior_of(problem: solvers.Problem, state: solvers.State | None, model: CPModel) -> Prior | None:
    if state is None:
        return None
    state = _with_levels(problem, state)
    return of_model(problem, precision.as_precise_as(problem, state).factors, state.momentum.prior, model)


def cp(
    tensor: Any,
    rank: int,
    *,
    constraints: Constraints = None,
    observed: Any = None,
    entry_weights: Any = None,
    loss: str | Loss = "gaussian",
    prior: Literal["auto", "learned"] | None = "auto",
    offsets: bool = False,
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
    prior : {"auto", "learned", None}
        A Gaussian prior on the factors, learned from the data, for least squares without penalties. "auto" has
        one only where missing cells leave the model poorly determined. "learned" always has one, and gives
        weight 0 to components that the data do not support. None minimises the bare objective.
    offsets : bool
        Whether to add a level for each slice of each mode, as one more component for each mode.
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
        problem = solvers.Problem(
            tensor, rank, constraints, loss=loss, observed=observed, entry_weights=entry_weights, offsets=offsets
        )
        refuse_unobserved(problem)
        mask = problem.data.mask()

        solver = Solver(problem, init, prior, options, clock)
        method = Method(problem, solver.solve, _to_model, evaluate_model)
        # Groups of columns call BLAS between kernels. The guard would cost other small fits more than it saves.
        with serial_blas if any(problem.constraints.groups) else contextlib.nullcontext():
            found, state = options.run(method, clock)

    loss = problem.loss.name if problem.loss == NAMED.get(problem.loss.name) else problem.loss
    shrinkage = _multipliers(problem, found["model"]), _prior_of(problem, state, found["model"])
    fit = CPResult(**found, setting=Setting(loss, problem.stacks, mask, problem.data.labels, *shrinkage))
    warn_if_unobserved(problem, problem.modes(None))
    if not warn_if_degenerate(fit, problem):  # more sweeps would only make that worse
        warn_if_unfinished(fit, options.tol)
    return fit
