"""The least-squares objective: it poses each block problem and scores states."""

import functools
import itertools
import math
from typing import NamedTuple, cast

import numpy as np

from fastcpd import checks
from fastcpd.kernels.symmetric import packed_size, places, triangle
from fastcpd.solvers.problem import ModeSolver, Problem, joined
from fastcpd.solvers.state import Factors, State
from fastcpd.tensors.storage import Incomplete


class Block(NamedTuple):
    """Minimise ⟨gram, AᵀA⟩ - 2⟨mttkrp, A⟩ + constant over the factor A."""

    gram: np.ndarray  # where cells are missing or weighted, one for each row of A
    mttkrp: np.ndarray  # columns past the rank are padding
    constant: float
    current: np.ndarray  # A as it stands


class LeastSquares(Problem):
    """The `Problem` whose loss is Σ weight · (X - model)² over the known cells."""

    ignores_units = True

    def _prepare(self) -> None:
        self._row_grams = self.incomplete and self.incomplete.row_grams(self.plan)

    def block(self, state: State, mode: int) -> Block:
        """The problem of one factor, with the others held."""
        factors, mode = self.checked(state), checks.index(mode, len(self.shape))
        if self._row_grams:
            gram = next(self._in_ranges(self._row_grams(factors, mode), mode, False))[1][:, places(self.rank)]
        else:
            gram = self.plan.gram(factors, mode)
        return Block(gram, self.plan.mttkrp(factors, mode), self.squared_norm, factors[mode])

    def minimise(self, state: State, mode: int, solver: ModeSolver) -> tuple[np.ndarray, float]:
        factors = self.checked(state)
        mttkrp, old = self.plan.mttkrp(factors, mode), factors[mode]
        if not self._row_grams:
            new, value = solver.solve(self.plan.gram(factors, mode), mttkrp, old)
            return new, self.squared_norm + value
        whole, pieces, loss = self.plan.gram(factors, mode), [], self.squared_norm

        def resisting(rows: slice, grams: np.ndarray) -> tuple[slice, np.ndarray]:
            grams[:, : packed_size(self.rank)] += self._resistance[mode][rows] * whole[triangle(self.rank)]
            return rows, grams

        ranges = itertools.starmap(resisting, self._row_grams(factors, mode))
        for rows, grams in self._in_ranges(ranges, mode, solver.by_rows):
            resistance = self._resistance[mode][rows]
            pull = resistance * (old[rows] @ whole)
            new, value = solver.solve(grams, mttkrp[rows, : self.rank] + pull, old[rows])
            loss += value + float(np.vdot(new, 2 * pull - resistance * (new @ whole)))
            pieces.append(new)
        return joined(pieces), loss

    @functools.cached_property
    def _resistance(self) -> list[np.ndarray]:
        """For each row, the weight of the model's change over its whole slice, which an update pays too.

        A row whose few known cells say next to nothing of an entry would send that towards infinity.
        The slice weighs as much as `inertia` known cells at most, and the cost vanishes as the fit converges.
        """
        cells, coverage = self.inertia * (1 - self.known_share) ** 2, cast(Incomplete, self.tensor).coverage
        weights = (np.minimum(each[:, None], self.typical_weight, dtype=np.float64) for each in coverage)
        return [cells * len(weight) / math.prod(self.shape) * weight for weight in weights]

    def loss(self, factors: Factors) -> float:
        return self.tensor.squared_residual(factors)

    @property
    def is_plain(self) -> bool:
        return self.data.weights is None and not self.constraints.penalised_modes
