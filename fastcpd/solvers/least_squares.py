"""The least-squares objective: it poses each block problem and scores states."""

from typing import NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.kernels.symmetric import places
from fastcpd.solvers.problem import ModeSolver, Problem, joined
from fastcpd.solvers.state import Factors, State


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
        ranges = self._in_ranges(self._row_grams(factors, mode), mode, solver.by_rows)
        pieces, values = zip(*(solver.solve(grams, mttkrp[rows], old[rows]) for rows, grams in ranges), strict=True)
        return joined(pieces), self.squared_norm + sum(values)

    def loss(self, factors: Factors) -> float:
        return self.tensor.squared_residual(factors)

    @property
    def is_plain(self) -> bool:
        return self.data.weights is None and not self.constraints.penalised_modes
