"""The least-squares objective: it poses each block problem and scores states."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.constraints import Constraints, lower_bounds
from fastcpd.solvers.state import Factors, State, seal, sealed
from fastcpd.tensors.coo import as_tensor
from fastcpd.tensors.storage import in_safe_units, storage


class Block(NamedTuple):
    """Minimise ⟨gram, AᵀA⟩ - 2⟨mttkrp, A⟩ + constant over the factor A."""

    gram: np.ndarray
    mttkrp: np.ndarray  # columns past the rank are padding
    constant: float
    current: np.ndarray  # A as it stands


class LeastSquares:
    """Minimise ‖X - model‖² over the CP models of one rank that meet the constraints.

    A problem holds scratch space, so give each thread its own.

    Parameters
    ----------
    tensor, rank, constraints
        As for `fastcpd.cp`.

    Attributes
    ----------
    shape, rank, dtype
        Of the tensor and its factors.
    lower : ndarray of shape (N, rank)
        The lower bound of each column.
    scale : float
        States model `scale * X`. It is 1 unless squares of X would overflow or underflow.
    squared_norm : float
        ‖scale * X‖².
    """

    def __init__(self, tensor: Any, rank: int, constraints: Constraints = None) -> None:
        array = as_tensor(tensor, 2)
        self.shape, self.dtype = array.shape, checks.working_dtype(array)
        self.rank = checks.integer(rank, "rank", 1)
        # Seven copies of each row, with a vector of padding and a few indices; and the Gram matrices.
        factors, grams = (
            sum(self.shape) * (7 * self.rank * self.dtype.itemsize + 96),
            (array.ndim + 2) * self.rank**2 * 8,
        )
        checks.fits_in_memory(factors + grams, f"a fit of rank {self.rank} to shape {self.shape}")
        self.lower = seal(lower_bounds(constraints, array.ndim, self.rank))
        self.tensor, self.squared_norm = in_safe_units(storage(array, self.dtype))
        self.scale, self.eps = self.tensor.scale, float(np.finfo(self.dtype).eps)
        self.plan = self.tensor.plan(self.lower)
        self._known: Factors = []  # the last that passed `checked`
        # The free objective is a difference of terms the size of ‖X‖²; below this, too few digits are left.
        self._blurred = self.eps ** (2 / 3) * self.squared_norm

    def modes(self, modes: Sequence[int] | None) -> list[int]:
        """The modes that a step acts on, checked: by default, all."""
        order = len(self.shape)
        chosen = [checks.index(mode, order) for mode in (range(order) if modes is None else modes)]
        if not chosen:
            raise ValueError("modes is empty")
        return chosen

    def _admitted(self, mode: int, factor: np.ndarray) -> np.ndarray:
        factor, shape = sealed(factor), (self.shape[mode], self.rank)
        if factor.shape != shape or factor.dtype != self.dtype:
            raise ValueError(
                f"the factor of mode {mode} has shape {factor.shape} and dtype {factor.dtype}, "
                f"but the problem needs {shape} and {self.dtype}"
            )
        return factor

    def checked(self, state: State) -> Factors:
        """The factors of `state`, read-only and known to be safe for this problem's kernels."""
        if type(state) is not State:
            raise TypeError(f"state must be a State, not {type(state).__name__}")
        if state.factors is not self._known:
            if len(state.factors) != len(self.shape):
                raise ValueError(f"state has {len(state.factors)} factors, but the tensor has {len(self.shape)} modes")
            self._known = tuple(itertools.starmap(self._admitted, enumerate(state.factors)))
        return self._known

    def with_factor(self, state: State, mode: int, factor: np.ndarray, objective: float = math.inf) -> State:
        """`state` with one factor replaced: by a copy, if it could still change."""
        factors, mode = list(self.checked(state)), checks.index(mode, len(self.shape))
        factors[mode] = self._admitted(mode, factor)
        self._known = tuple(factors)
        return State(self._known, objective, state.n_iter, state.momentum)

    def block(self, state: State, mode: int) -> Block:
        """The problem of one factor, with the others held."""
        factors, mode = self.checked(state), checks.index(mode, len(self.shape))
        return Block(self.plan.gram(factors, mode), self.plan.mttkrp(factors, mode), self.squared_norm, factors[mode])

    def residual(self, state: State) -> float:
        """The objective, from the true residual: one pass over the tensor."""
        return self.tensor.squared_residual(self.checked(state))

    def score(self, state: State) -> float:
        """The objective: the state's own where that can be trusted, else `residual`."""
        return state.objective if self._blurred < state.objective < math.inf else self.residual(state)

    def noise(self, objective: float) -> float:
        """How far rounding alone moves a score of this size."""
        if objective > self._blurred:
            return 2 * self.eps * self.squared_norm
        floor = (4 * self.eps) ** 2 * self.squared_norm
        cells = min(math.prod(self.shape), 2**62)
        return floor + math.sqrt(floor * objective / cells) + self.tensor.residual_noise * self.squared_norm

    def rel_error(self, objective: float) -> float:
        """‖X - model‖ / ‖X‖, or 0 for zero data."""
        return math.sqrt(max(objective, 0) / self.squared_norm) if self.squared_norm else 0.0
