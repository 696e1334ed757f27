"""The frozen state that steps pass along."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastcpd import checks

Factors = Sequence[np.ndarray]
Pace = tuple[float, float]  # the beta of extrapolation, and its cap
FIRST_PACE = 0.5, 1.0


class Momentum(NamedTuple):
    """What extrapolation carries from one sweep to the next."""

    beta: float
    cap: float
    gain: float  # how far the last sweep lowered the objective
    scored: Factors  # the point that `ahead` belongs to
    ahead: Factors  # where the next sweep starts
    opening_gain: float = 0.0  # what `leap` takes for `gain` after the first sweep, which has none
    next_leap: int = 0  # the sweeps before which `leap` makes none
    leap_pace: Pace = FIRST_PACE  # what the last leap ended with

    def start_from(self, factors: Factors) -> Factors:
        """`ahead`, unless another step has moved the point since."""
        return self.ahead if all(map(operator.is_, self.scored, factors)) else factors


def seal(factor: np.ndarray) -> np.ndarray:
    """Make an array that nothing else refers to read-only, so that it need not be copied."""
    factor.setflags(write=False)
    return factor


def sealed(factor: np.ndarray) -> np.ndarray:
    """`factor` if its values can no longer change, else a read-only copy."""
    if type(factor) is np.ndarray:
        flags = factor.flags
        if flags.owndata and flags.c_contiguous and not flags.writeable:
            return factor
    return seal(np.array(checks.any_array(factor, "a factor"), order="C"))


class State(NamedTuple):
    """A point of a fit: a CP model with unit weights.

    Attributes
    ----------
    factors : tuple of ndarray
        Steps never write to them, and make their own read-only.
    objective : float
        The objective at `factors`, or infinity if they have not been scored.
    n_iter : int
        Sweeps so far.
    momentum : Momentum or None
        Belongs to `extrapolate`.
    """

    factors: Factors
    objective: float = math.inf
    n_iter: int = 0
    momentum: Momentum | None = None

    def __repr__(self) -> str:
        return f"State(n_iter={self.n_iter}, objective={self.objective:.6g})"


Step = Callable[[State], State]
"""A pure function from one state to the next."""

BlockStep = Callable[[State, int], State]
"""A step on the factor of one mode."""
