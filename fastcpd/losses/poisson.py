"""The Poisson loss, for counts.

A block update is one Newton step for each row, in which no entry that matters may fall below
`KEPT` of itself. The model at each count then keeps 40% of its value, and over that range the
logarithm bends at most 1.76 times as much as Newton assumes. Below 2, the step cannot raise the
objective, so it needs no line search and no second pass over the data.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastcpd.constraints import Constraint
from fastcpd.constraints.solvers import BlockSolver, joined
from fastcpd.kernels.sparse.rows import COUNTS, log_likelihood
from fastcpd.kernels.update.symmetric import places
from fastcpd.kernels.update.terms import HELD
from fastcpd.losses.base import Loss
from fastcpd.losses.data_fit import KEPT, Accuracy, DataFit, Slopes
from fastcpd.models import CPModel
from fastcpd.storage.base import Factors, Ranges, Storage, full_exposure
from fastcpd.storage.dense import PIECE
from fastcpd.storage.row_grams import ListedGrams
from fastcpd.storage.scans import count_cells, refuse_cells
from fastcpd.tensors.boxes import ranges

_NEGLIGIBLE = 0.05  # the share of the smallest count that a row's entries may give up by becoming zero
_TRACE = 1e-12  # the share of the smallest count below which an entry is dropped
_REACH = 1e6  # how many times the counts a slice of the model may sum to
_ENOUGH = 0.9  # the least descent, as a share of the curvature, that a whole step needs


def _x_log(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """x log y, and 0 where x is 0."""
    return x * np.log(np.where(x > 0, y, 1))


@dataclass(frozen=True)
class Poisson(Loss):
    """m - x log m, the negative log-likelihood of a count x of mean m. It is `loss="poisson"`."""

    name, nonnegative, domain = "poisson", True, 'loss="poisson" needs counts, which are not negative'

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return m - _x_log(x, m)

    def gradient(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 1 - x / np.where(x > 0, m, 1)

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return x / np.square(np.where(x > 0, m, 1))

    def outside_domain(self, x: np.ndarray) -> np.ndarray:
        return x < 0

    def deviance(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 2 * (m - x + _x_log(x, x / m))

    def total_at_zeros(self, model: CPModel) -> float:
        return 2 * float(model.weights @ math.prod(factor.sum(axis=0) for factor in model.factors))

    def check_constraint(self, constraint: Constraint, mode: int) -> None:
        if constraint.role not in ("sign", "fixed", "l1"):
            name = type(constraint).__name__
            raise ValueError(f'loss="poisson" takes NonNegative, Fixed and L1, but mode {mode} has {name}')

    def bind(self, tensor: Storage, rank: int, damped: bool = False) -> DataFit:
        return PoissonFit(self, tensor, rank, damped)


class _Counts:
    """The positive cells x of one part of a tensor, each times its weight."""

    def __init__(self, part: Storage, rank: int) -> None:
        self._cells = part.positive_entries()
        self._sums = ListedGrams(self._cells, COUNTS, rank)

    def extent(self) -> tuple[float, float]:
        """Their sum, and the smallest."""
        return float(self._cells.values.sum(dtype=np.float64)), float(self._cells.values.min(initial=np.inf))

    def least_loss(self) -> float:
        """Σ x - x log x, which is the loss of a perfect model if no cell has a weight."""
        pieces = (self._cells.values[some].astype(np.float64) for some in ranges(len(self._cells.values), PIECE))
        return sum(float((x - _x_log(x, x)).sum()) for x in pieces)

    def newton_sums(self, factors: Factors, mode: int) -> Ranges:
        """For each row, Σ x bbᵀ/m², packed, and then Σ x b/m, where b is a Khatri-Rao row and m the model there."""
        return self._sums(factors, mode)

    def log_likelihood(self, factors: Factors) -> float:
        """Σ x log m."""
        return log_likelihood(self._cells.layout(0), self._sums.table.of(factors, 0), factors[0])


class _CountAccuracy(Accuracy):
    def tolerance_scale(self, objective: float) -> float:
        """Half the deviance, which a background does not raise; or Σ x, if counts are so sparse that it is less."""
        return min(self.magnitude, super().tolerance_scale(objective))


class PoissonFit(DataFit):
    """Only the positive cells are visited: the sum of the model over all cells has a closed form."""

    def _prepare(self) -> Accuracy:
        refuse_cells(self.tensor, self.loss.outside_domain, self.loss.domain)
        self._counts = self.tensor.parts(_Counts, self.rank)
        totals, smallest = zip(*self._counts.each(_Counts.extent), strict=True)
        self._smallest, eps = min(smallest), float(np.finfo(self.tensor.dtype).eps)
        if self.tensor.unweighted is self.tensor:
            least = sum(self._counts.each(_Counts.least_loss))
        else:
            ones = [np.ones((length, 1), self.tensor.dtype) for length in self.tensor.shape]
            least = float(self._by_slice(lambda x, _: x - _x_log(x, x), ones, 0).sum())
        return _CountAccuracy(eps**2 + 4 * math.ulp(1) if self.tensor.complete else eps, sum(totals), least)

    def value(self, factors: Factors) -> float:
        expected = np.einsum("ir,ir->", self.tensor.exposure(factors, 0), factors[0], dtype=np.float64)
        return float(expected) - self._counts.total(_Counts.log_likelihood, factors)

    def slopes(self, factors: Factors, mode: int) -> Slopes:
        exposure = self.tensor.exposure(factors, mode)
        for rows, sums in self._counts.by_rows(_Counts.newton_sums, factors, mode):
            yield rows, exposure[rows] - sums[:, -self.rank :], sums[:, places(self.rank).diagonal()]

    def slice_deviances(self, factors: Factors, mode: int) -> np.ndarray:
        expected = np.einsum("ir,ir->i", self.tensor.exposure(factors, mode), factors[mode], dtype=np.float64)
        return np.maximum(2 * (expected + self._by_slice(lambda x, m: _x_log(x, x / m) - x, factors, mode)), 0)

    def slice_sizes(self, mode: int) -> np.ndarray:
        """The number of events. A slice with known cells but no event counts as having one."""
        ones = [np.ones((length, 1), self.tensor.dtype) for length in self.tensor.shape]
        events, least = self.tensor.unweighted.mttkrp(ones, mode)[:, 0], min(1.0, self._smallest)
        return np.where(super().slice_sizes(mode) > 0, np.where(events > 0, events, least), 0)

    def solver_terms(self, terms: np.ndarray) -> np.ndarray:
        terms["l1"] = terms["ridge"] = 0  # both are smooth on nonnegative entries, so part of the Newton step
        return terms

    def update(self, factors: Factors, mode: int, solver: BlockSolver) -> tuple[np.ndarray, float]:
        old, exposure = factors[mode], self.tensor.exposure(factors, mode)
        batches = solver.batches(self._counts.by_rows(_Counts.newton_sums, factors, mode), len(old))
        cost = solver.terms["l1"]
        new = joined(
            [self._newton(solver, sums, exposure[rows] + cost, old[rows].astype(np.float64)) for rows, sums in batches]
        )
        new = self._within_reach(new, factors, mode) if self.damped and not self.tensor.complete else new
        return new.astype(self.tensor.dtype, copy=False), math.inf

    @functools.cached_property
    def _most_mass(self) -> float:
        """Far more than the counts would sum to if every cell were known."""
        known = self.tensor.unweighted
        counts = math.sqrt(known.squared_norm * count_cells(known, lambda values: values > 0))
        return _REACH * counts * math.prod(known.shape) / max(1.0, float(known.coverage[0].sum()))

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

    def _newton(self, solver: BlockSolver, sums: np.ndarray, cost: np.ndarray, old: np.ndarray) -> np.ndarray:
        """The step of some rows. `cost` is the gradient of the linear part. It, `sums` and `old` are overwritten."""
        ratios, ridge = np.ascontiguousarray(sums[:, -self.rank :]), 2 * solver.terms["ridge"]
        moving, explained, stretch = solver.terms["form"] != HELD, old * ratios, np.ones((len(old), 1))
        if moving.all() and solver.row_wise and not ridge.any():
            # Newton is slow to change a row's size, but the best size is known.
            counted, expected = np.einsum("ir->i", explained), np.einsum("ir,ir->i", old, cost)
            np.divide(counted, expected, out=stretch[:, 0], where=(counted > 0) & (expected > 0))
            cost *= stretch
        old *= (ratios > 0) | (cost <= 0) | ~moving  # an entry that explains no count can only cost
        floor = old * ((explained > _NEGLIGIBLE / self.rank * self._smallest) * KEPT)
        downhill = ratios - cost
        if ridge.any():  # `ratios` is the Hessian times the row, and `explained` sums to the row times that
            sums[:, places(self.rank).diagonal()] += ridge
            downhill, ratios, explained = downhill - ridge * old, ratios + ridge * old, explained + ridge * old * old
        new, value = solver.solve(sums, downhill + ratios, old, floor)
        step = new - old
        descent = float(np.einsum("ir,ir->", downhill, step))
        curvature = value + 2 * descent + 2 * float(np.einsum("ir,ir->", downhill, old)) + float(explained.sum())
        if curvature > 0 and descent < _ENOUGH * curvature:  # the quadratic was not solved well enough
            new = old + max(descent, 0) / curvature * step
        if self.tensor.dtype != new.dtype:  # another mode would make up for a vanishing column, and overflow float32
            new *= (new * cost > _TRACE * self._smallest) | (floor > 0) | (cost <= 0) | ~moving
        new *= stretch
        return new
