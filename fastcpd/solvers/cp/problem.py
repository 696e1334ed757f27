"""What every objective has: data, constraints, and states that are safe to step."""

import abc
import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.constraints import Assignment, Constraints, by_mode
from fastcpd.constraints.assignment import Stacks, assign, exact_dtype
from fastcpd.data.intake import take_in
from fastcpd.kernels.update.least_squares import Solver
from fastcpd.solvers.coupled import projection
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import Factors, State, seal, sealed
from fastcpd.storage.scans import in_safe_units


class ModeSolver(NamedTuple):
    """Solves the block problems of one mode."""

    solve: Solver
    by_rows: bool  # whether it may be given one range of rows at a time


def check_room(shape: tuple[int, ...], rank: int, dtype: np.dtype, row_grams: bool = False) -> None:
    """Refuse a fit that memory cannot hold."""
    factors = sum(shape) * (7 * rank * dtype.itemsize + 96)  # seven copies of each row, padded, and a few indices
    grams = (len(shape) * (32 if row_grams else 1) + 2) * rank**2 * 8  # rows are solved a band at a time
    checks.fits_in_memory(factors + grams, f"a fit of rank {rank} to shape {shape}")


class Problem(Objective):
    """Minimise a loss, plus penalties, over the CP models of one rank that meet the constraints.

    A problem holds scratch space, so give each thread its own.

    Parameters
    ----------
    tensor : array_like or sparse tensor
        This and the others are as for `fastcpd.cp`.
    rank : int
    constraints : constraint, list or dict, optional
    observed : array_like or "stored", optional
    entry_weights : array_like, optional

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

    ignores_units: bool  # whether the loss lets the data be rescaled
    has_row_grams = False  # whether each row has a Gram matrix of its own, even where no cell is missing
    inertia = 0.5  # the known cells' worth of squared error that resists a row's move, where nearly all are missing
    kept = 0.0  # the share of an entry that extrapolation must leave

    def __init__(
        self,
        tensor: Any,
        rank: int,
        constraints: Constraints = None,
        *,
        observed: Any = None,
        entry_weights: Any = None,
    ) -> None:
        self.rank = checks.integer(rank, "rank", 1)
        self.data = data = take_in(tensor, observed, entry_weights)
        shape = data.tensor.shape
        self.stacks = by_mode(constraints, len(shape), list(data.labels or ()))
        self.dtype = exact_dtype(self.stacks, data.dtype)
        check_room(shape, self.rank, self.dtype, self.has_row_grams)
        assignment = assign(self._implied(self.stacks), shape, self.rank, self.dtype)
        stored = (data.with_unit_mode() if assignment.has_weights else data).storage(self.dtype)
        if not stored.complete:
            check_room(shape, self.rank, self.dtype, True)
        super().__init__(in_safe_units(stored, self.ignores_units and assignment.ignores_units))
        self.plan = self.tensor.plan(self.rank)
        self._known: Factors = []  # the last that passed `checked`
        self.constrain(assignment)
        self._prepare()

    def _implied(self, stacks: Stacks) -> Stacks:
        """The constraints, with those that the loss brings."""
        return stacks

    def constrain(self, assignment: Assignment) -> None:
        """Set the constraints, before any step is made."""
        self.constraints, self.lower = assignment, assignment.terms["lower"]
        self._terms, self._projections = list(assignment.terms), [projection(assignment, m) for m in self.all_modes]
        self._known_penalties: dict[int, tuple[Any, float]] = dict.fromkeys(assignment.penalised_modes, (None, 0.0))

    def with_tensor(self, tensor: Any) -> "Problem":
        """The same problem for a complete stand-in in the same units. Its free modes may be shorter."""
        other = copy.copy(self)
        Objective.__init__(other, tensor)
        other.plan, other._known = tensor.plan(self.rank), ()
        return other

    @abc.abstractmethod
    def _prepare(self) -> None:
        """Set up what the loss needs."""

    @abc.abstractmethod
    def minimise(self, state: State, mode: int, solver: ModeSolver) -> tuple[np.ndarray, float]:
        """A factor that does no worse, and the loss there, or infinity if that does not come free."""

    @abc.abstractmethod
    def loss(self, factors: Factors) -> float:
        """The loss, from one pass over the data."""

    @property
    def all_modes(self) -> range:
        return range(len(self.shape))

    def modes(self, modes: Sequence[int] | None) -> list[int]:
        given = self.constraints.moving_modes if modes is None else checks.sequence(modes, "modes", "integers")
        chosen = [checks.index(mode, len(self.shape)) for mode in given]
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
            checks.sequence(state.factors, "a state's factors", "arrays")
            if len(state.factors) != len(self.shape):
                raise ValueError(f"state has {len(state.factors)} factors, but the tensor has {len(self.shape)} modes")
            self._known = tuple(itertools.starmap(self._admitted, enumerate(state.factors)))
        return self._known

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
        return self.with_own_factor(state, mode, self._admitted(mode, factor), objective)

    def with_own_factor(self, state: State, mode: int, factor: np.ndarray, objective: float = math.inf) -> State:
        """The same for a sealed factor that one of our kernels made. In a small fit, checking it again would show."""
        factors = list(self.checked(state))
        factors[mode] = factor
        self._known = tuple(factors)
        return State(self._known, objective, state.n_iter, state.momentum)

    def penalty(self, factors: Factors) -> float:
        """All that read-only factors add to the loss."""
        for mode, (owner, _) in self._known_penalties.items():
            if owner is not factors[mode]:
                self._known_penalties[mode] = factors[mode], self.constraints.penalty(mode, factors[mode])
        return sum(value for _, value in self._known_penalties.values())

    def residual(self, state: State) -> float:
        factors = self.checked(state)
        return self.loss(factors) + self.penalty(factors)

    def shaped(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """A factor nearby whose columns have their shapes. Bounds alone are not its concern."""
        project = self._projections[mode]
        return project(factor) if project else factor

    def overshoot(self, mode: int, new: np.ndarray, old: np.ndarray, beta: float) -> np.ndarray:
        """A feasible factor near new + beta (new - old)."""
        further, project = (
            self.plan.overshoot(mode, self._terms[mode], self.kept, new, old, beta),
            self._projections[mode],
        )
        return seal(project(further) if project else further)

    def _in_ranges(
        self, ranges: Iterator[tuple[slice, np.ndarray]], mode: int, by_rows: bool
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each row's Gram matrix, in ranges that a solver can take."""
        if by_rows:
            return ranges
        first, length = next(ranges), self.shape[mode]
        what = f"a constraint that couples the rows of mode {mode}, each with its Gram matrix,"
        checks.fits_in_memory(8 * length * first[1].shape[1], what)
        whole = np.empty((length, first[1].shape[1]), order="F")  # as such a solver reads it
        for rows, grams in itertools.chain([first], ranges):
            whole[rows] = grams
        return iter([(slice(None), whole)])


def joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Ranges of rows, end to end. A single one is not copied."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
