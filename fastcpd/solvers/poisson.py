"""The Poisson objective, for counts.

A block update is one Newton step for each row, in which no entry that matters may fall below
`_KEPT` of itself. The model at each count then keeps 40% of its value, and over that range the
logarithm bends at most 1.76 times as much as Newton assumes. Below 2, the step cannot raise the
objective, so it needs no line search and no second pass over the data.
"""

import functools
import math
from typing import cast

import numpy as np

from fastcpd.constraints import L1, Fixed, NonNegative
from fastcpd.constraints.assignment import Stacks
from fastcpd.data.chunked.storage import counts_of
from fastcpd.kernels.update.terms import HELD
from fastcpd.solvers.cp.problem import ModeSolver, Problem, joined
from fastcpd.solvers.state import Factors, State
from fastcpd.storage.base import Incomplete
from fastcpd.storage.scans import count_cells
from fastcpd.storage.weighted import full_exposure

_KEPT = 0.45
_NEGLIGIBLE = 0.05  # the share of the smallest count that a row's entries may give up by becoming zero
_TRACE = 1e-12  # the share of the smallest count below which an entry is dropped
_REACH = 1e6  # how many times the counts a slice of the model may sum to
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
        new = self._within_reach(joined(pieces), factors, mode) if self.incomplete and self.inertia else joined(pieces)
        return new.astype(self.dtype, copy=False), math.inf

    @functools.cached_property
    def _most_mass(self) -> float:
        """Far more than the counts would sum to if every cell were known."""
        known = cast(Incomplete, self.unweighted)
        counts = math.sqrt(self.unweighted.squared_norm * count_cells(self.unweighted, lambda values: values > 0))
        return _REACH * counts * math.prod(self.shape) / max(1.0, float(known.coverage[0].sum()))

    def _within_reach(self, new: np.ndarray, factors: Factors, mode: int) -> np.ndarray:
        """Shorten the step of each row whose slice would run away on missing cells. The loss is convex along it."""
        old, sums = factors[mode], full_exposure(factors, mode)
        after = np.einsum("ir,r->i", new, sums)
        if len(rows := np.flatnonzero(after > self._most_mass)):
            before = np.einsum("ir,r->i", old[rows], sums)
            rising = after[rows] > before
            rows, before = rows[rising], before[rising]
            share = (np.maximum(self._most_mass - before, 0) / (after[rows] - before))[:, None]
            new[rows] = (1 - share) * old[rows] + share * new[rows]
        return new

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
        if self.dtype != new.dtype:  # another mode would make up for a vanishing column, and overflow float32
            mass = new * cost
            new *= (mass > _TRACE * self._counts.smallest) | (floor > 0) | (cost <= 0) | ~moving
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
