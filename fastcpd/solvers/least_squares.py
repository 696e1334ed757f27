"""The least-squares objective: it poses each block problem and scores states."""

import contextlib
import functools
import itertools
import math
from typing import NamedTuple, cast

import numpy as np

from fastcpd import checks
from fastcpd.kernels.update.symmetric import packed_size, places, triangle
from fastcpd.runtime.blas import serial_blas
from fastcpd.solvers.cp.problem import ModeSolver, Problem, joined
from fastcpd.solvers.state import Factors, State
from fastcpd.storage.base import Incomplete
from fastcpd.storage.row_grams import Ranges

_PLENTY = 20  # known cells in a slice, for each component
_UNTHREADED = 2048  # entries of a factor below which BLAS does not wake its threads


class Block(NamedTuple):
    """Minimise ⟨gram, AᵀA⟩ - 2⟨mttkrp, A⟩ + constant over the factor A.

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

    ignores_units = True

    def _prepare(self) -> None:
        self._row_grams = self.incomplete and self.incomplete.row_grams(self.plan)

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
        factors, mode = self.checked(state), checks.index(mode, len(self.shape))
        if self._row_grams:
            gram = next(self._in_ranges(self._row_grams(factors, mode), mode, False))[1][:, places(self.rank)]
        else:
            gram = self.plan.gram(factors, mode)
        return Block(gram, self.plan.mttkrp(factors, mode)[:, : self.rank], self.squared_norm, factors[mode])

    def minimise(self, state: State, mode: int, solver: ModeSolver) -> tuple[np.ndarray, float]:
        factors = self.checked(state)
        mttkrp, old = self.plan.mttkrp(factors, mode), factors[mode]
        if not self._row_grams:
            new, value = solver.solve(self.plan.gram(factors, mode), mttkrp, old)
            return new, self.squared_norm + value
        new, value = self._by_range(self._row_grams(factors, mode), factors, mode, solver, mttkrp)
        return new, self.squared_norm + value

    def _by_range(
        self, ranges: Ranges, factors: Factors, mode: int, solver: ModeSolver, mttkrp: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Solve rows that have Gram matrices of their own."""
        old, resistance = factors[mode], self._resistance[mode]
        if resistance is None:
            solved = [
                solver.solve(grams, mttkrp[rows], old[rows])
                for rows, grams in self._in_ranges(ranges, mode, solver.by_rows)
            ]
            return joined([new for new, _ in solved]), sum(value for _, value in solved)
        whole, pieces, total = self.plan.gram(factors, mode), [], 0.0

        def resisting(rows: slice, grams: np.ndarray) -> tuple[slice, np.ndarray]:
            added = resistance[rows].astype(grams.dtype) * whole[triangle(self.rank)].astype(grams.dtype)
            grams[:, : packed_size(self.rank)] += added
            return rows, grams

        with serial_blas if old.size > _UNTHREADED else contextlib.nullcontext():
            for rows, grams in self._in_ranges(itertools.starmap(resisting, ranges), mode, solver.by_rows):
                pull = resistance[rows] * (old[rows] @ whole)
                new, value = solver.solve(grams, mttkrp[rows, : self.rank] + pull, old[rows])
                total += value + float(np.vdot(new, 2 * pull - resistance[rows] * (new @ whole)))
                pieces.append(new)
        return joined(pieces), total

    @functools.cached_property
    def _resistance(self) -> list[np.ndarray | None]:
        """For each row, the weight of the model's change over its whole slice, which an update pays too.

        A row whose few known cells say next to nothing of an entry would send that towards infinity.
        The slice weighs as much as `inertia` known cells at most, and the cost vanishes as the fit
        converges. A mode whose slices are all well known has None.
        """
        cells, plenty = self.inertia * (1 - self.known_share) ** 2, _PLENTY * self.rank * self.typical_weight
        return [
            cells * len(each) / math.prod(self.shape) * np.minimum(each[:, None], self.typical_weight, dtype=np.float64)
            if cells and each.min(initial=plenty, where=each > 0) < plenty
            else None
            for each in cast(Incomplete, self.tensor).coverage
        ]

    def loss(self, factors: Factors) -> float:
        return self.tensor.squared_residual(factors)

    @property
    def is_plain(self) -> bool:
        return self.data.weights is None and not self.constraints.penalised_modes
