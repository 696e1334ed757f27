"""The Poisson objective, for counts.

A block update is one Newton step for each row, in which no entry that matters may fall below
`_KEPT` of itself. The model at each count then keeps 40% of its value, and over that range the
logarithm bends at most 1.76 times as much as Newton assumes. Below 2, the step cannot raise the
objective, so it needs no line search and no second pass over the data.
"""

import math

import numpy as np

from fastcpd.constraints import L1, Fixed, NonNegative
from fastcpd.constraints.assignment import Stacks
from fastcpd.kernels.terms import HELD
from fastcpd.solvers.problem import ModeSolver, Problem, joined
from fastcpd.solvers.state import Factors, State
from fastcpd.tensors.chunked import counts_of
from fastcpd.tensors.weighted import full_exposure

_KEPT = 0.45
_NEGLIGIBLE = 0.05  # the share of the smallest count that a row's entries may give up by becoming zero
_ENOUGH = 0.9  # the least descent, as a share of the curvature, that a whole step needs


class Poisson(Problem):
    """The `Problem` whose loss is Σ weight · (model - X log model) over the known cells. Factors are nonnegative."""

    has_row_grams = True
    ignores_units, kept = False, _KEPT

    def _implied(self, stacks: Stacks) -> Stacks:
        for mode, stack in enumerate(stacks):
            for constraint in stack:
                if not isinstance(constraint, NonNegative | Fixed | L1):
                    name = type(constraint).__name__
                    raise ValueError(f'loss="poisson" takes NonNegative, Fixed and L1, but mode {mode} has {name}')
        return tuple((*stack, NonNegative()) for stack in stacks)

    def _prepare(self) -> None:
        self._counts = counts_of(self.tensor, self.rank)
        self.magnitude = self._counts.total

    def _exposure(self, factors: Factors, mode: int) -> np.ndarray:
        """How fast the model's sum grows with each entry of a factor."""
        if self.incomplete:
            return self.incomplete.exposure(factors, mode)
        return np.broadcast_to(full_exposure(factors, mode), factors[mode].shape)

    def minimise(self, state: State, mode: int, solver: ModeSolver) -> tuple[np.ndarray, float]:
        factors, terms = self.checked(state), self.constraints.terms[mode]
        exposure = self._exposure(factors, mode)
        ranges = self._in_ranges(self._counts.curvature(factors, mode), mode, solver.by_rows)
        pieces = [
            self._newton(solver, terms, sums, exposure[rows] + terms["l1"], factors[mode][rows].astype(np.float64))
            for rows, sums in ranges
        ]
        return joined(pieces).astype(self.dtype, copy=False), math.inf

    def _newton(
        self, solver: ModeSolver, terms: np.ndarray, sums: np.ndarray, cost: np.ndarray, old: np.ndarray
    ) -> np.ndarray:
        """`cost` is the gradient of the linear part. It and `old` are overwritten."""
        ratios, moving = np.ascontiguousarray(sums[:, -self.rank :]), terms["form"] != HELD
        explained, stretch = old * ratios, np.ones((len(old), 1))
        if moving.all() and solver.by_rows:  # Newton is slow to change a row's size, but the best one is known
            counted, expected = np.einsum("ir->i", explained), np.einsum("ir,ir->i", old, cost)
            np.divide(counted, expected, out=stretch[:, 0], where=(counted > 0) & (expected > 0))
            cost *= stretch
        old *= (ratios > 0) | (cost <= 0) | ~moving  # an entry that explains no count can only cost
        floor = old * ((explained > _NEGLIGIBLE / self.rank * self._counts.smallest) * _KEPT)
        slope = ratios - cost
        new, value = solver.solve(sums, slope + ratios, old, floor)
        step = new - old
        descent = float(np.einsum("ir,ir->", slope, step))
        curvature = value + 2 * descent + 2 * float(np.einsum("ir,ir->", slope, old)) + float(explained.sum())
        if curvature > 0 and descent < _ENOUGH * curvature:  # the quadratic was not solved well enough
            new = old + max(descent, 0) / curvature * step
        new *= stretch
        return new

    def loss(self, factors: Factors) -> float:
        expected = np.einsum("ir,ir->", self._exposure(factors, 0), factors[0], dtype=np.float64)
        return float(expected) - self._counts.log_likelihood(factors)

    def score(self, state: State) -> float:
        return self.residual(state)

    def noise(self, objective: float) -> float:
        eps = self.eps if self.incomplete else self.eps**2 + 4 * math.ulp(1)
        return 2 * eps * (self.magnitude + abs(objective))

    def yardstick(self, objective: float) -> float:
        return self.magnitude

    @property
    def is_plain(self) -> bool:
        return False
