"""The CP problem: a frozen description of what is to be minimised, and the workspace of one run on it."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fastcpd import checks
from fastcpd.constraints import Assignment, Constraints, NonNegative, by_mode
from fastcpd.constraints.assignment import Stacks, assign
from fastcpd.constraints.offsets import with_offsets
from fastcpd.constraints.solvers import projection
from fastcpd.data.intake import take_in
from fastcpd.data.observations import Observations
from fastcpd.losses import Loss, as_loss
from fastcpd.losses.data_fit import DataFit
from fastcpd.losses.gaussian import LeastSquaresFit
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import Factors, State, seal, sealed
from fastcpd.storage.base import Storage
from fastcpd.storage.plan import Plan
from fastcpd.storage.scans import in_safe_units

_FACTOR_COPIES, _ROW_BYTES = 7, 96  # the most that a sweep holds: copies of each row, and its padding and indices
_ROW_BLOCK = 32  # rows whose own Gram matrices are factorised together
_GRADIENT_ROUNDING = 100  # the error of a gradient, which is a difference of long sums, in units of eps
_EXACT = 1e-22  # of the objective's terms: a smaller gain is rounding, even in float64, where components cancel


def check_room(shape: tuple[int, ...], rank: int, dtype: np.dtype, row_grams: bool = False) -> None:
    """Refuse a fit that memory cannot hold."""
    factors = sum(shape) * (_FACTOR_COPIES * rank * dtype.itemsize + _ROW_BYTES)
    grams = (len(shape) * (_ROW_BLOCK if row_grams else 1) + 2) * rank**2 * 8
    checks.fits_in_memory(factors + grams, f"a fit of rank {rank} to shape {shape}")


def _check_complex(loss: Loss, stacks: Stacks, offsets: bool) -> None:
    if offsets:
        raise TypeError("complex data does not support offsets")
    if not loss.least_squares:
        raise TypeError(f"complex data does not support the loss {loss.name}, only the Gaussian")
    for constraint in itertools.chain(*stacks):
        if not constraint.takes_complex:
            raise TypeError(f"complex data does not support {type(constraint).__name__}, only Ridge")


class Workspace:
    """All that changes while a problem is solved: scratch space, and results that are kept for the next step."""

    def __init__(self, data_fit: DataFit, constraints: Assignment) -> None:
        self.data_fit, self.grams = data_fit, data_fit.grams
        self._constraints, self._terms, self._shape = constraints, list(constraints.terms), data_fit.tensor.shape
        self._projections = [projection(constraints, mode) for mode in range(len(self._shape))]
        self._penalties: dict[int, tuple[Any, float]] = dict.fromkeys(constraints.penalised_modes, (None, 0.0))
        self._checked: Factors = []  # the last that passed `factors`

    @property
    def plan(self) -> Plan:
        return self.data_fit.plan

    def release(self) -> None:
        """Free the partial products of the tensor. They come back when they are next needed."""
        vars(self.data_fit).pop("plan", None)

    def admitted(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """A factor that is read-only, and has the shape and the dtype that kernels will assume."""
        factor, shape, dtype = sealed(factor), (self._shape[mode], self._constraints.rank), self._constraints.dtype
        if factor.shape != shape or factor.dtype != dtype:
            raise ValueError(
                f"the factor of mode {mode} has shape {factor.shape} and dtype {factor.dtype}, "
                f"but the problem needs {shape} and {dtype}"
            )
        return factor

    def factors(self, state: State) -> Factors:
        """Those of `state`, admitted."""
        if type(state) is not State:
            raise TypeError(f"state must be a State, not {type(state).__name__}")
        if state.factors is not self._checked:
            checks.sequence(state.factors, "a state's factors", "arrays")
            if len(state.factors) != len(self._shape):
                raise ValueError(f"state has {len(state.factors)} factors, but the tensor has {len(self._shape)} modes")
            self._checked = tuple(itertools.starmap(self.admitted, enumerate(state.factors)))
        return self._checked

    def with_factor(self, state: State, mode: int, factor: np.ndarray, objective: float = math.inf) -> State:
        """The state with one factor replaced by a sealed one that a kernel made. A check would show in small fits."""
        factors = list(self.factors(state))
        factors[mode] = factor
        self._checked = tuple(factors)
        return State(self._checked, objective, state.n_iter, state.momentum)

    def penalty(self, factors: Factors) -> float:
        """All that read-only factors add to the loss."""
        for mode, (owner, _) in self._penalties.items():
            if owner is not factors[mode]:
                self._penalties[mode] = factors[mode], float(self._constraints.penalties(mode, factors[mode]).sum())
        return sum(value for _, value in self._penalties.values())

    def projected(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """A factor nearby that meets the mode's constraints, other than plain bounds."""
        project = self._projections[mode]
        return project(factor) if project else factor

    def extrapolated(self, mode: int, new: np.ndarray, old: np.ndarray, beta: float) -> np.ndarray:
        """A feasible factor near new + beta (new - old)."""
        further = self.grams.extrapolated(mode, self._terms[mode], self.data_fit.kept, new, old, beta)
        return seal(self.projected(mode, further))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Problem(Objective):
    """Minimise a loss, plus penalties, over the CP models of one rank that meet the constraints.

    A problem is frozen, but its `workspace` holds scratch space, so give each thread its own.

    Parameters
    ----------
    tensor : array_like or sparse tensor
        This and the others are as for `fastcpd.cp`.
    rank : int
    constraints : constraint, list or dict, optional
    loss : str or Loss
    observed : array_like or "stored", optional
    entry_weights : array_like, optional
    offsets : bool
    damped : bool
        Whether updates hold back rows with few known cells, which the other factors could send to infinity.

    Attributes
    ----------
    shape : tuple of int
        The rows of each factor. If constraints pin a component's scale in every mode, a last mode
        of length 1 holds the weights.
    rank : int
    dtype : numpy.dtype
        Of the factors.
    lower : ndarray of shape (N, rank)
        The lower bound of each column.
    scale : float
        States model `scale * X`. It is 1 unless squares of X would overflow or underflow.
    squared_norm : float
        ‖scale * X‖², weighted as the loss is.
    """

    data: Observations
    tensor: Storage
    loss: Loss
    rank: int
    stacks: Stacks  # the user's constraints, and those that make the offsets
    constraints: Assignment  # with those that the loss brings
    offsets: bool
    damped: bool
    workspace: Workspace = dataclasses.field(compare=False)

    def __init__(
        self, tensor: Any, rank: int, constraints: Constraints = None, *, loss: Any = "gaussian", observed: Any = None,
        entry_weights: Any = None, offsets: bool = False, damped: bool = True,
    ) -> None:  # fmt: skip
        rank, loss, data = checks.integer(rank, "rank", 1), as_loss(loss), take_in(tensor, observed, entry_weights)
        stacks, dtype = by_mode(constraints, len(data.shape), data.labels), data.dtype
        checks.choice(offsets, "offsets", (True, False))
        if dtype.kind == "c":
            _check_complex(loss, stacks, offsets)
        for mode, stack in enumerate(stacks):
            for constraint in stack:
                loss.check_constraint(constraint, mode)
                dtype = dtype if constraint.is_exact_in(dtype) else checks.FLOAT64
        check_room(data.shape, rank, dtype, not loss.least_squares)
        if offsets:
            stacks, rank = with_offsets(stacks, rank), rank + len(stacks)
        assignment = assign(with_loss(stacks, loss), data.shape, rank, dtype)
        stored = (data.with_unit_mode() if assignment.has_weights else data).storage(dtype)
        if not stored.complete:
            check_room(data.shape, rank, dtype, True)
        stored = in_safe_units(stored, loss.least_squares and assignment.ignores_units)
        options = {"loss": loss, "rank": rank, "offsets": offsets, "damped": damped}
        self._set(data=data, tensor=stored, stacks=stacks, constraints=assignment, **options)

    def _set(self, data_fit: DataFit | None = None, **fields: Any) -> None:
        tensor, constraints = fields["tensor"], fields["constraints"]
        data_fit = data_fit or fields["loss"].bind(tensor, fields["rank"], fields["damped"])
        vars(self).update(fields, workspace=Workspace(data_fit, constraints), accuracy=data_fit.accuracy)

    def replace(self, **changes: Any) -> Self:
        """The same problem with other fields, such as a `tensor` that stands in for the data, or other `constraints`.

        If only the constraints change, the two share scratch space.
        """
        other = object.__new__(type(self))
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}
        other._set(self.workspace.data_fit if changes.keys() == {"constraints"} else None, **fields | changes)
        return other

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def dtype(self) -> np.dtype:
        return self.constraints.dtype

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def scale(self) -> float:
        return self.tensor.scale

    @property
    def squared_norm(self) -> float:
        return self.tensor.squared_norm

    @property
    def lower(self) -> np.ndarray:
        return self.constraints.terms["lower"]

    @property
    def is_squared_error(self) -> bool:  # type: ignore[override]
        return self.loss.least_squares and self.data.weights is None and not self.constraints.penalised_modes

    @property
    def is_mostly_known(self) -> bool:
        """Whether over half the cells are known, so that the tensor is roughly like a complete one."""
        return self.tensor.known_share > 0.5

    @property
    def can_degenerate(self) -> bool:
        """Whether it has three modes and two components. With fewer, there is a best model, and no swamp."""
        return self.rank > 1 and sum(length > 1 for length in self.data.shape) > 2

    def rounding(self, objective: float) -> float:
        """The gain from this objective that the precision cannot tell from none, by the objective or its gradient."""
        share = max((_GRADIENT_ROUNDING * self.eps) ** 2, _EXACT)
        return self.accuracy.noise(objective) + share * self.accuracy.magnitude

    def modes(self, modes: Sequence[int] | None) -> list[int]:
        given = self.constraints.moving_modes if modes is None else checks.sequence(modes, "modes", "integers")
        chosen = [checks.index(mode, len(self.shape)) for mode in given]
        if not chosen:
            raise ValueError("modes is empty")
        return chosen

    def with_factor(self, state: State, mode: int, factor: np.ndarray, objective: float = math.inf) -> State:
        """The state with one factor replaced.

        Parameters
        ----------
        state : State
        mode : int
        factor : ndarray of shape (Iₙ, rank)
            In the problem's dtype. It is copied if it could still change.
        objective : float
            The objective there, if known. Otherwise the sweep computes it from the residual.

        Returns
        -------
        State
        """
        mode = checks.index(mode, len(self.shape))
        return self.workspace.with_factor(state, mode, self.workspace.admitted(mode, factor), objective)

    def evaluate(self, state: State) -> float:
        factors = self.workspace.factors(state)
        return self.workspace.data_fit.value(factors) + self.workspace.penalty(factors)


def with_loss(stacks: Stacks, loss: Loss) -> Stacks:
    """The constraints, with those that the loss brings."""
    return tuple((*stack, NonNegative()) for stack in stacks) if loss.nonnegative else stacks


class Block(NamedTuple):
    """Minimise ⟨gram, AᵀA⟩ - 2⟨mttkrp, A⟩ + constant over the factor A.

    For complex data the solution has A gram = mttkrp too: the other factors are conjugated in `mttkrp`, and `gram` is
    the product of their Aₘᵀ conj(Aₘ).

    Attributes
    ----------
    gram : ndarray of shape (rank, rank) or (Iₙ, rank, rank)
        Where cells are missing or weighted, there is one for each row of A.
    mttkrp : ndarray of shape (Iₙ, rank)
    constant : float
    current : ndarray of shape (Iₙ, rank)
        A as it stands.
    """

    gram: np.ndarray
    mttkrp: np.ndarray
    constant: float
    current: np.ndarray


class LeastSquares(Problem):
    """The `Problem` whose loss is Σ weight · (X - model)² over the known cells."""

    def __init__(
        self,
        tensor: Any,
        rank: int,
        constraints: Constraints = None,
        *,
        observed: Any = None,
        entry_weights: Any = None,
    ) -> None:
        super().__init__(tensor, rank, constraints, observed=observed, entry_weights=entry_weights)

    def block(self, state: State, mode: int) -> Block:
        """The problem of one factor, with the others held.

        Parameters
        ----------
        state : State
        mode : int

        Returns
        -------
        Block
        """
        factors, mode = self.workspace.factors(state), checks.index(mode, len(self.shape))
        gram = cast(LeastSquaresFit, self.workspace.data_fit).gram(factors, mode)
        return Block(gram, self.workspace.plan.mttkrp(factors, mode), self.squared_norm, factors[mode])


class Poisson(Problem):
    """The `Problem` whose loss is Σ weight · (model - X log model) over the known cells. Factors are nonnegative."""

    def __init__(
        self,
        tensor: Any,
        rank: int,
        constraints: Constraints = None,
        *,
        observed: Any = None,
        entry_weights: Any = None,
    ) -> None:
        super().__init__(tensor, rank, constraints, loss="poisson", observed=observed, entry_weights=entry_weights)
