"""What a fit returns, and what its callback sees."""

import functools
from dataclasses import dataclass, field

import numpy as np

from fastcpd.models import CPModel
from fastcpd.solvers import LeastSquares, State, Trace, to_model
from fastcpd.solvers.normal_form import true_objective


@dataclass(frozen=True, eq=False)
class Start:
    """The outcome of one start.

    Attributes
    ----------
    model : CPModel
        With unit columns, and components by falling weight.
    rel_error : float
        ‖X - model‖ / ‖X‖, from the true residual of `model`; 0 for zero data.
    objective : float
        ‖X - model‖².
    n_iter : int
        Sweeps run.
    stop_reason : {"converged", "max_iter", "max_time", "callback"}
    history : ndarray of shape (n_iter,)
        The best objective so far, after each sweep.
    """

    model: CPModel = field(repr=False)
    rel_error: float
    objective: float
    n_iter: int
    stop_reason: str
    history: np.ndarray = field(repr=False)

    @property
    def converged(self) -> bool:
        """Whether `tol` was met."""
        return self.stop_reason == "converged"

    @property
    def explained_variance(self) -> float:
        """1 - rel_error²."""
        return 1 - self.rel_error * self.rel_error


@dataclass(frozen=True, eq=False, repr=False)
class CPResult(Start):
    """A fit: the `Start` with the lowest error, and every start in `starts`."""

    starts: tuple[Start, ...]

    def __repr__(self) -> str:
        shape = tuple(map(len, self.model.factors))
        return (
            f"CPResult(shape={shape}, rank={len(self.model.weights)}, rel_error={self.rel_error:.6g}, "
            f"n_iter={self.n_iter}, stop_reason={self.stop_reason!r})"
        )


def outcome(problem: LeastSquares, trace: Trace) -> Start:
    """Report a finished run."""
    model = to_model(problem, trace.best)
    objective = true_objective(problem, model)
    # Sweeps were scored with more rounding, so the last best gets its true value.
    history = np.minimum.accumulate(np.array(trace.objectives))
    history = np.where(history == trace.best.objective, objective, np.maximum(history, objective))
    with np.errstate(over="ignore", under="ignore"):
        history = history / problem.scale / problem.scale
    history.setflags(write=False)
    in_data_units = objective / problem.scale / problem.scale
    return Start(model, problem.rel_error(objective), in_data_units, len(history), str(trace.stop_reason), history)


@dataclass(frozen=True, eq=False)
class Progress:
    """What a callback is given: the best point after `n_iter` sweeps of the current start."""

    n_iter: int
    rel_error: float
    objective: float
    _problem: LeastSquares = field(repr=False)
    _state: State = field(repr=False)

    @classmethod
    def of(cls, problem: LeastSquares, trace: Trace) -> "Progress":
        objective = trace.best.objective
        in_data_units = objective / problem.scale / problem.scale
        return cls(len(trace.objectives), problem.rel_error(objective), in_data_units, problem, trace.best)

    @functools.cached_property
    def model(self) -> CPModel:
        """The model, built when first asked for. It is the callback's to keep."""
        return to_model(self._problem, self._state)
