"""What sweeps, stopping rules and reports need of a problem, whatever its model."""

import abc
import math
from collections.abc import Sequence
from typing import Any

from fastcpd.losses.data_fit import Accuracy
from fastcpd.solvers.state import State
from fastcpd.storage.base import Storage


class Objective(abc.ABC):
    """A function of the states of a model of `tensor`."""

    tensor: Storage
    accuracy: Accuracy
    workspace: Any  # for `extrapolate`, a model needs one that checks, replaces and extrapolates its factors
    is_squared_error = True  # whether it is ‖X - model‖² over the known cells, with no weights or penalties

    @abc.abstractmethod
    def modes(self, modes: Sequence[int] | None) -> list[int]:
        """The modes that a step acts on, checked: by default, all that are not fixed."""

    @abc.abstractmethod
    def evaluate(self, state: State) -> float:
        """The objective, from one pass over the tensor."""

    def score(self, state: State) -> float:
        """The objective: the state's own where that can be trusted, else from `evaluate`."""
        return state.objective if self.accuracy.trusts(state.objective) else self.evaluate(state)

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
        squared_norm = self.tensor.unweighted.squared_norm
        return math.sqrt(max(objective, 0) / squared_norm) if squared_norm else 0.0
