"""What a loss tells the solver about itself."""

import abc
from typing import ClassVar

import numpy as np

from fastcpd.constraints import Constraint
from fastcpd.losses.data_fit import DataFit
from fastcpd.models import CPModel
from fastcpd.storage.base import Storage


class Loss(abc.ABC):
    """f(x, m), the loss of a cell that holds x where the model is m. A fit minimises Σ weight · f over the known cells.

    To define one, subclass this, and write `value`, `gradient` and `curvature` on NumPy arrays. `cp`
    then takes an instance as its `loss`.

    Attributes
    ----------
    nonnegative : bool
        Whether f needs m > 0, so that every factor is kept nonnegative.
    domain : str
        What `outside_domain` refuses, for the error message.
    """

    nonnegative: ClassVar[bool] = False
    domain: ClassVar[str] = "it is outside the domain of the loss"
    least_squares: ClassVar[bool] = False  # whether f is (x - m)², so that the data may be rescaled and compressed

    @property
    def name(self) -> str:
        return f"{type(self).__module__}.{type(self).__qualname__}"

    @abc.abstractmethod
    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """f(x, m)."""

    @abc.abstractmethod
    def gradient(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """∂f/∂m."""

    @abc.abstractmethod
    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """∂²f/∂m², or a positive stand-in for it, such as its expectation."""

    def outside_domain(self, x: np.ndarray) -> np.ndarray:
        """True for each value that the data may not hold. By default there is none."""
        return np.zeros(x.shape, bool)

    def mean(self, m: np.ndarray) -> np.ndarray:
        """The expected value of x. By default it is m."""
        return m

    def deviance(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """How much worse m is than the best value for x. By default 2 (f(x, m) - f(x, x))."""
        return 2 * (self.value(x, m) - self.value(x, x))

    def total_at_zeros(self, model: CPModel) -> float:
        """Σ deviance(0, m) over all the cells of a model. Sparse data whose absent cells are zeros needs it."""
        raise TypeError(f"the loss {self.name} has no closed form at zeros")

    def null_model(self, mean: float) -> float:
        """The constant m that other models are compared with, for data with that mean."""
        return mean if self.nonnegative else 0.0

    def check_constraint(self, constraint: Constraint, mode: int) -> None:  # noqa: B027 - by default it takes all
        """Refuse a constraint that cannot be fitted under this loss."""

    def bind(self, tensor: Storage, rank: int, damped: bool = False) -> DataFit:
        """The loss on one tensor. `damped` asks for steps that keep poorly determined rows finite."""
        return DataFit(self, tensor, rank, damped)
