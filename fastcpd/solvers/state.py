"""The frozen state that steps pass along."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks

Factors = Sequence[np.ndarray]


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
    """A point of a fit. For CP, it is the model with these factors and unit weights.

    Attributes
    ----------
    factors : tuple of ndarray
        Steps never write to them, and make their own read-only.
    objective : float
        The objective at `factors`, or infinity if they have not been scored.
    n_iter : int
        Sweeps so far.
    momentum : object
        What the step that made this state carries to its next call. A step that wraps another keeps
        the inner step's inside its own. A step that finds another kind here starts afresh.
    core : ndarray or None
        For a Tucker model, whose `factors` are None in the modes that are left whole.
    """

    factors: Factors
    objective: float = math.inf
    n_iter: int = 0
    momentum: Any = None
    core: Any = None

    def __repr__(self) -> str:
        return f"State(n_iter={self.n_iter}, objective={self.objective:.6g})"


Step = Callable[[State], State]
"""A pure function from one state to the next."""

BlockStep = Callable[[State, int], State]
"""A step on the factor of one mode."""
