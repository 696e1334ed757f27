"""The data-fitting term of an objective: one loss, summed over one tensor."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcpd.checks import FLOAT64
from fastcpd.constraints.solvers import BlockSolver, joined
from fastcpd.kernels.update.symmetric import packed_size, places
from fastcpd.storage.base import Factors, Ranges, Storage, model_values
from fastcpd.storage.plan import FactorGrams, Plan
from fastcpd.storage.scans import refuse_cells
from fastcpd.storage.weighted import WeightedSparse
from fastcpd.tensors.coo import from_sorted

KEPT = 0.45  # the share of itself that an entry keeps in one step, where the model must stay positive
_LEAST_CURVATURE = 1e-8  # of a row's largest; where the loss is flat, a Newton step would be infinite
_STIFFER, _TRIES = 4.0, 24  # a step that fails is retried with this much more curvature, down to rounding

Slopes = Iterator[tuple[slice, np.ndarray, np.ndarray]]


class Accuracy:
    """How far an objective can be trusted, if it is a sum of terms of total size `magnitude`, each right to `eps`.

    `floor` is the least that it could be, and `tol` a share of its height above that.
    """

    def __init__(self, eps: float, magnitude: float, floor: float = 0.0) -> None:
        self.eps, self.magnitude, self.floor = eps, magnitude, floor

    def trusts(self, objective: float) -> bool:
        """Whether a value that came free from a block update has enough digits."""
        return math.isfinite(objective)

    def noise(self, objective: float) -> float:
        """How far rounding alone moves an objective of this size."""
        return 2 * self.eps * (self.magnitude + abs(objective))

    def tolerance_scale(self, objective: float) -> float:
        """What `tol` is a share of."""
        return abs(objective - self.floor)


def itself(part: Storage, _rank: int) -> Storage:
    """For `Storage.parts`, where nothing need be built."""
    return part


def slice_sums(function: Any, part: Storage, factors: Factors, mode: int) -> Ranges:
    """`Storage.slice_sums`, for `Parts.by_rows`."""
    with np.errstate(all="ignore"):
        sums = part.slice_sums(function, factors, mode)
    yield slice(0, len(sums)), sums


def _newton_sums(loss: Any, part: Storage, factors: Factors, mode: int) -> Ranges:
    """For each row of the factor: half the Hessian, packed, and then half the gradient."""
    rank, size = factors[0].shape[1], packed_size(factors[0].shape[1])
    sums, grams = np.zeros((part.shape[mode], size + rank)), FactorGrams(part.shape, FLOAT64, rank)
    for cells, x, weights in part.known_cells():
        if len(x):
            m = model_values(factors, cells)
            gradients = WeightedSparse(from_sorted(cells, weights * loss.gradient(x, m) / 2, part.shape), FLOAT64)
            sums[:, size:] += gradients.mttkrp(factors, mode)
            curvatures = np.broadcast_to(weights * np.maximum(loss.curvature(x, m), 0) / 2, x.shape)
            for rows, some in WeightedSparse(gradients.coo, FLOAT64, weights=curvatures).row_grams(grams)(
                factors, mode
            ):
                sums[rows, :size] += some
    yield slice(0, len(sums)), sums


class DataFit:
    """Σ weight · f(x, model) over the known cells of one tensor, as a function of the factors. It holds scratch space.

    This class works for any loss, a batch of cells at a time. A loss with closed forms has a subclass.
    """

    shared_gram = False  # whether all the rows of a factor have one Gram matrix
    pivot_noise = 1e-10  # the relative size below which a pivot of that matrix counts as zero

    def __init__(self, loss: Any, tensor: Storage, rank: int, damped: bool) -> None:
        self.loss, self.tensor, self.rank, self.damped = loss, tensor, rank, damped
        self.kept = KEPT if loss.nonnegative else 0.0  # the share of an entry that extrapolation must leave
        self.accuracy = self._prepare()

    @functools.cached_property
    def grams(self) -> FactorGrams:
        with self.tensor.threading(self.rank):
            return FactorGrams(self.tensor.shape, self.tensor.dtype, self.rank)

    @functools.cached_property
    def plan(self) -> Plan:
        plan = self.tensor.plan(self.rank)
        return plan.conjugating() if self.tensor.dtype.kind == "c" else plan

    def _prepare(self) -> Accuracy:
        """Check the data, and set up what the loss needs."""
        if self.tensor.implicit_zeros:
            raise ValueError(f'the loss {self.loss.name} needs dense data, or a sparse tensor with observed="stored"')
        refuse_cells(self.tensor.unweighted, self.loss.outside_domain, self.loss.domain)
        loss, ones = self.loss, [np.ones((length, 1), self.tensor.dtype) for length in self.tensor.shape]
        least = self._by_slice(lambda x, m: loss.value(x, m) - loss.deviance(x, m) / 2, ones, 0)
        least = least[np.isfinite(least)]
        return Accuracy(float(np.finfo(self.tensor.dtype).eps), float(np.abs(least).sum()), float(least.sum()))

    def _by_slice(self, function: Any, factors: Factors, mode: int) -> np.ndarray:
        found = self.tensor.parts(itself, self.rank).by_rows(functools.partial(slice_sums, function), factors, mode)
        return np.concatenate([sums for _, sums in found])

    def _newton_sums(self, factors: Factors, mode: int) -> np.ndarray:
        found = self.tensor.parts(itself, self.rank).by_rows(functools.partial(_newton_sums, self.loss), factors, mode)
        return np.concatenate([sums for _, sums in found])

    def value(self, factors: Factors) -> float:
        """The loss, from one pass over the data. It is infinite outside the loss's domain."""
        total = float(self._by_slice(self.loss.value, factors, 0).sum())
        return math.inf if math.isnan(total) else total

    def gradient(self, factors: Factors, mode: int) -> np.ndarray:
        """Its derivative with respect to one factor."""
        return joined([gradient for _, gradient, _ in self.slopes(factors, mode)])

    def slopes(self, factors: Factors, mode: int) -> Slopes:
        """Ranges of one factor's rows, each with the gradient and the diagonal of the Hessian that `update` uses."""
        sums = 2 * self._newton_sums(factors, mode)
        yield slice(None), sums[:, -self.rank :], sums[:, places(self.rank).diagonal()]

    def slice_deviances(self, factors: Factors, mode: int) -> np.ndarray:
        """Σ weight · deviance over each slice of `mode`."""
        return self._by_slice(self.loss.deviance, factors, mode)

    def slice_sizes(self, mode: int) -> np.ndarray:
        """What the deviance of each slice grows in proportion to: its number of known cells."""
        if self.tensor.complete:
            return np.full(self.tensor.shape[mode], float(math.prod(self.tensor.shape) // self.tensor.shape[mode]))
        return self.tensor.unweighted.coverage[mode].astype(np.float64)

    def solver_terms(self, terms: np.ndarray) -> np.ndarray:
        """The constraints of a factor, less any penalties that `update` deals with itself."""
        return terms

    def update(self, factors: Factors, mode: int, solver: BlockSolver) -> tuple[np.ndarray, float]:
        """A new factor that does no worse, and the loss there, or infinity if that does not come free.

        This one is a proximal Newton step, with the curvature raised until the objective falls.
        """
        old, sums = factors[mode], self._newton_sums(factors, mode)
        hessians, gradients, diagonal = sums[:, : -self.rank], sums[:, -self.rank :], places(self.rank).diagonal()
        hessians[:, diagonal] += _LEAST_CURVATURE * hessians[:, diagonal].max(axis=1, keepdims=True)
        pull = np.einsum("irs,is->ir", hessians[:, places(self.rank)], old)
        before = self.value(factors)
        for attempt in range(_TRIES):
            multiple = _STIFFER**attempt
            new = solver.solve(multiple * hessians, multiple * pull - gradients, old)[0]
            after = self.value([*factors[:mode], new, *factors[mode + 1 :]])
            if after + solver.penalty(new) <= before + solver.penalty(old) + self.accuracy.noise(before):
                return new, after
        return old.copy(), before
