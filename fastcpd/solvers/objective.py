"""What sweeps, stopping rules and reports need of a problem, whatever its model."""

import abc
import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from fastcpd.solvers.state import State
from fastcpd.storage.base import Incomplete, Storage


class Objective(abc.ABC):
    """Scores states of a model of `tensor`. The defaults are those of a squared error."""

    rounding = 4  # the relative error, in units of eps, that is left in an exact fit

    def __init__(self, tensor: Storage) -> None:
        self.tensor, self.shape, self.scale = tensor, tensor.shape, tensor.scale
        self.eps, self.incomplete = (
            float(np.finfo(tensor.dtype).eps),
            None if tensor.complete else cast(Incomplete, tensor),
        )
        self.magnitude = self.squared_norm = tensor.squared_norm  # of the terms that cancel in the objective
        # A free objective is a difference of such terms; below this, too few digits are left.
        self._blurred = self.eps ** (2 / 3) * self.squared_norm

    @abc.abstractmethod
    def modes(self, modes: Sequence[int] | None) -> list[int]:
        """The modes that a step acts on, checked: by default, all that are not fixed."""

    @abc.abstractmethod
    def residual(self, state: State) -> float:
        """The objective, from the true residual: one pass over the tensor."""

    def score(self, state: State) -> float:
        """The objective: the state's own where that can be trusted, else `residual`."""
        return state.objective if self._blurred < state.objective < math.inf else self.residual(state)

    def noise(self, objective: float) -> float:
        """How far rounding alone moves a score of this size."""
        if abs(objective) > self._blurred:
            return 2 * self.eps * max(self.squared_norm, abs(objective))
        floor = (self.rounding * self.eps) ** 2 * self.squared_norm
        cells = min(math.prod(self.shape), 2**62)
        return floor + math.sqrt(floor * abs(objective) / cells) + self.tensor.residual_noise * self.squared_norm

    def yardstick(self, objective: float) -> float:
        """What `tol` is a share of."""
        return abs(objective)

    @property
    def is_plain(self) -> bool:
        """Whether the objective is ‖X - model‖² over the known cells."""
        return True

    @functools.cached_property
    def unweighted(self) -> Storage:
        """The data that the relative error is of."""
        return self.incomplete.unweighted() if self.incomplete else self.tensor

    @functools.cached_property
    def unseen(self) -> list[np.ndarray]:
        """For each mode, the slices with no known cell."""
        if not self.incomplete:
            return [np.empty(0, np.intp)] * len(self.shape)
        return [np.flatnonzero(weights <= 0) for weights in self.incomplete.coverage]

    @functools.cached_property
    def mean_weight(self) -> float:
        """Over all cells, missing ones included."""
        weight = float(self.incomplete.coverage[0].sum(dtype=np.float64)) if self.incomplete else 0
        return weight / math.prod(self.shape) or 1.0

    @functools.cached_property
    def typical_weight(self) -> float:
        """Of a known cell."""
        return self.squared_norm / self.unweighted.squared_norm if self.squared_norm else 1.0

    @property
    def known_share(self) -> float:
        """Of the cells; with weights, roughly."""
        return min(1.0, self.mean_weight / self.typical_weight)

    @property
    def full_norm(self) -> float:
        """About what the data's norm would be with no cell missing, and no weights."""
        return math.sqrt(self.squared_norm) / math.sqrt(self.mean_weight)

    def rel_error(self, objective: float) -> float:
        """The relative error that a squared error stands for.

        Parameters
        ----------
        objective : float
            ‖X - model‖², which is the objective of a fit with no weights or penalties.

        Returns
        -------
        float
            ‖X - model‖ / ‖X‖, or 0 for zero data.
        """
        squared_norm = self.unweighted.squared_norm
        return math.sqrt(max(objective, 0) / squared_norm) if squared_norm else 0.0
