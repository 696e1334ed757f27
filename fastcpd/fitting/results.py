"""What a fit returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.constraints.assignment import Stacks
from fastcpd.data.alignment import Alignment
from fastcpd.data.intake import take_in
from fastcpd.data.mask import Mask
from fastcpd.data.observations import Observations
from fastcpd.losses import NAMED, Loss, as_loss
from fastcpd.models import CPModel, TuckerModel
from fastcpd.solvers.prior.update import Prior
from fastcpd.tensors.labels import Labels, unnamed


@dataclass(frozen=True, eq=False)
class Start[Model: (CPModel, TuckerModel)]:
    """The outcome of one start.

    Attributes
    ----------
    model : CPModel or TuckerModel
        A CP model has components by falling size, and unit columns where the constraints ignore scale.
    rel_error : float
        ‖X - model‖ / ‖X‖ over the known cells, unweighted, from the true residual of `model`; 0 for zero data.
    objective : float
        The loss plus the penalties.
    n_iter : int
        Sweeps run.
    stop_reason : {"converged", "diverged", "stalled", "max_iter", "max_time", "callback"}
    history : ndarray of shape (n_iter,)
        The best objective so far, after each sweep.
    """

    model: Model = field(repr=False)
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


@dataclass(frozen=True, eq=False)
class Setting:
    """What later calls need to know of how a fit was made.

    Attributes
    ----------
    loss : str or Loss
        Its name, if it has one that `cp` takes.
    constraints : tuple
        A tuple of constraints for each mode.
    mask : Mask
    labels : dict or None
    multipliers : ndarray or None
        Under penalties, how fast the loss would fall as each component grew: -∂loss/∂log(size).
    prior : Prior or None
        What the fit learned of its factors, if it had a prior.
    """

    loss: Any
    constraints: Stacks
    mask: Mask = field(repr=False)
    labels: Labels | None = field(repr=False)
    multipliers: np.ndarray | None = field(default=None, repr=False)
    prior: Prior | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Result[Model: (CPModel, TuckerModel)](Start[Model]):
    """A fit: the `Start` with the lowest objective, and every start in `starts`."""

    starts: tuple[Start[Model], ...]
    setting: Setting

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the data."""
        return tuple(map(len, self.model.factors))

    @property
    def labels(self) -> Labels | None:
        """For labelled data, each mode's name and the labels of its indices, which are None if it had no coordinate."""
        return self.setting.labels and dict(self.setting.labels)

    @property
    def dimensions(self) -> Labels:
        """`labels`, or for other data the names "mode_0" and so on."""
        return self.labels or unnamed(len(self.shape))

    @property
    def loss(self) -> Loss:
        """The loss that was minimised."""
        if isinstance(loss := self.setting.loss, str) and loss not in NAMED:
            raise ValueError(f"the fit's loss, {loss}, was saved by name only; use its .model, or fit again from it")
        return as_loss(loss)

    def mode(self, mode: Any) -> int:
        """The number of a mode that is given by its number or its name."""
        return checks.mode(mode, len(self.shape), list(self.labels or ()))

    def __repr__(self) -> str:
        ranks = self.model[0].shape
        shape = dict(zip(self.labels, self.shape, strict=True)) if self.labels else self.shape
        size = f"rank={ranks[0]}" if len(ranks) == 1 else f"ranks={ranks}"
        return (
            f"{type(self).__name__}(shape={shape}, {size}, rel_error={self.rel_error:.6g}, "
            f"n_iter={self.n_iter}, stop_reason={self.stop_reason!r})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class CPResult(Result[CPModel]):
    """What `cp` returns: the start with the lowest objective. It is frozen.

    Attributes
    ----------
    model : CPModel
        Components by falling size, with unit columns where the constraints ignore scale.
    rel_error : float
        ‖X - model‖ / ‖X‖ over the known cells, unweighted; 0 for zero data.
    objective : float
        The loss plus the penalties.
    n_iter : int
        Sweeps run.
    stop_reason : {"converged", "diverged", "stalled", "max_iter", "max_time", "callback"}
    history : ndarray of shape (n_iter,)
        The best objective so far, after each sweep.
    starts : tuple of Start
        Every start, in the order that they ran.
    """


@dataclass(frozen=True, eq=False, repr=False)
class TuckerResult(Result[TuckerModel]):
    """What `tucker` returns: the start with the lowest objective. It is frozen.

    Attributes
    ----------
    model : TuckerModel
        Orthonormal factors, and a core whose slices are orthogonal and fall in size.
    rel_error : float
        ‖X - model‖ / ‖X‖ over the known cells, unweighted; 0 for zero data.
    objective : float
        ‖X - model‖² over the known cells.
    n_iter : int
        Sweeps run.
    stop_reason : {"converged", "max_iter", "max_time", "callback"}
    history : ndarray of shape (n_iter,)
        The best objective so far, after each sweep.
    starts : tuple of Start
        Every start, in the order that they ran.
    """


def any_fit(fit: Any) -> Result:
    """Refuse anything but a fit."""
    if not isinstance(fit, Result):
        raise TypeError(f"fit must be the result of cp or tucker, not {type(fit).__name__}")
    return fit


def cp_fit(fit: Any) -> CPResult:
    """Refuse anything but the result of `cp`."""
    if not isinstance(fit, CPResult):
        raise TypeError(f"fit must be the result of cp, not {type(fit).__name__}")
    return fit


def check_shape(data: Observations, factors: list[np.ndarray], owner: str) -> None:
    """Refuse data that the factors do not describe."""
    if data.shape != (shape := tuple(map(len, factors))):
        raise ValueError(f"tensor has shape {data.shape}, but {owner} has shape {shape}")
    check_complex(data, factors, "tensor", owner)


def check_complex(data: Observations, factors: list[np.ndarray], name: str, owner: str) -> None:
    """Refuse real data for a complex model, whose imaginary part would be lost."""
    if factors[0].dtype.kind == "c" and data.dtype.kind != "c":
        raise TypeError(f"{owner} is complex, so {name} must be a dense complex array, but is real")


def fitted_data(
    fit: Result, tensor: Any, observed: Any = None, weighted: bool = True
) -> tuple[Observations, Alignment]:
    """The tensor of a fit, with the fit's missing cells and weights. `observed` replaces the former."""
    mask = fit.setting.mask if observed is None else fit.setting.mask.only_weights()
    data = take_in(tensor, observed, like=fit.labels, stored=mask.stored)
    alignment = Alignment.of(fit.labels, len(fit.shape), data.labels, "tensor")
    check_shape(data, alignment.model(fit.model).factors, "the fit")
    return data.under(alignment.mask(mask if weighted else mask.without_weights())), alignment
