"""Losses: how the misfit of each cell is measured."""

from typing import Any

from fastcpd import checks
from fastcpd.losses.base import Loss
from fastcpd.losses.gaussian import Gaussian
from fastcpd.losses.poisson import Poisson

__all__ = ["Gaussian", "Loss", "Poisson"]

NAMED: dict[str, Loss] = {loss.name: loss for loss in (Gaussian(), Poisson())}


def as_loss(loss: Any) -> Loss:
    """The `loss` argument, checked."""
    if isinstance(loss, Loss):
        return loss
    checks.choice(loss, "loss", tuple(NAMED))
    return NAMED[loss]
