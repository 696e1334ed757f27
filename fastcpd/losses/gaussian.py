"""Squared error: the loss for Gaussian noise."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcpd.checks import doubled
from fastcpd.constraints.solvers import BlockSolver, joined
from fastcpd.kernels.update.symmetric import packed_size, places, triangle, unpacked
from fastcpd.losses.base import Loss
from fastcpd.losses.data_fit import Accuracy, DataFit, Slopes
from fastcpd.models import CPModel
from fastcpd.runtime.blas import serial_blas
from fastcpd.storage.base import Factors, Ranges, RowGrams, Storage
from fastcpd.tensors.boxes import ranges

_PLENTY = 20  # known cells in a slice, for each component, with which a row needs no damping
_DAMPING = 0.5  # known cells' worth of squared error that holds a row back, where nearly all its cells are missing
_UNTHREADED = 2048  # entries of a factor below which BLAS does not wake its threads
_RANGE = 1 << 17  # multiplications of a product that BLAS leaves to one thread
_TRUSTED_POWER = 2 / 3  # of eps: an objective below that share of ‖X‖² has under a third of its digits left
_MTTKRP_ROUNDING = 32  # the error of a long sum of products, in units of eps


@dataclass(frozen=True)
class Gaussian(Loss):
    """The squared error (x - m)². It is `loss="gaussian"`."""

    name, least_squares = "gaussian", True

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.square(np.abs(x - m))

    deviance = value

    def gradient(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 2 * (m - x)

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.full(np.shape(m), 2.0)

    def total_at_zeros(self, model: CPModel) -> float:
        return float(model.weights @ math.prod(factor.T @ factor for factor in model.factors) @ model.weights)

    def bind(self, tensor: Storage, rank: int, damped: bool = False) -> DataFit:
        return LeastSquaresFit(self, tensor, rank, damped)


class SquaredErrorAccuracy(Accuracy):
    """For ‖X - model‖². A block update gets it as ‖X‖² less a term of the same size, so a small one loses digits.

    `exact_error` is the relative error, in units of eps, that is left in an exact fit.
    """

    def __init__(self, tensor: Storage, exact_error: int = 4) -> None:
        super().__init__(float(np.finfo(tensor.dtype).eps), tensor.squared_norm)
        self._tensor, self._least_trusted = tensor, self.eps**_TRUSTED_POWER * self.magnitude
        self._exact = (exact_error * self.eps) ** 2 * self.magnitude

    def trusts(self, objective: float) -> bool:
        return self._least_trusted < objective < math.inf

    def noise(self, objective: float) -> float:
        if abs(objective) > self._least_trusted:
            return 2 * self.eps * max(self.magnitude, abs(objective))
        cells = min(math.prod(self._tensor.shape), 2**62)
        return (
            self._exact + math.sqrt(self._exact * abs(objective) / cells) + self._tensor.residual_noise * self.magnitude
        )


class LeastSquaresFit(DataFit):
    """Each block problem is exactly quadratic, with the MTTKRP as its linear part."""

    def _prepare(self) -> Accuracy:
        accuracy, self.shared_gram = SquaredErrorAccuracy(self.tensor), self.tensor.complete
        if self.shared_gram:  # from the MTTKRP, and from factorising
            self.pivot_noise = _MTTKRP_ROUNDING * accuracy.eps + 4 * self.rank * math.ulp(1)
        else:  # the Gram matrices are long sums too
            self.pivot_noise = max(self.pivot_noise, 2 * _MTTKRP_ROUNDING * accuracy.eps)
        return accuracy

    @functools.cached_property
    def _row_grams(self) -> RowGrams | None:
        return self.tensor.row_grams(self.grams)

    def value(self, factors: Factors) -> float:
        return self.tensor.squared_residual(factors)

    def gram(self, factors: Factors, mode: int) -> np.ndarray:
        """The Gram matrix of the block problem of `mode`, or one for each row."""
        if not self._row_grams:
            return self.grams.product(factors, mode)
        found = [unpacked(grams, self.rank) for _, grams in self._row_grams(factors, mode)]
        return np.concatenate(found, dtype=doubled(self.tensor.dtype))

    def slopes(self, factors: Factors, mode: int) -> Slopes:
        own, mttkrp, whole = factors[mode], self.plan.mttkrp(factors, mode), self.grams.product(factors, mode)
        if not self._row_grams:
            for rows in ranges(len(own), 1 + _RANGE // self.rank**2):
                yield rows, 2 * (own[rows] @ whole - mttkrp[rows]), 2 * whole.diagonal().real
            return
        for rows, grams in self._row_grams(factors, mode):
            damping = self._damping[mode]
            added = 0 if damping is None else damping[rows] * whole.diagonal().real
            pulled = np.zeros(own[rows].shape, whole.dtype)
            for r, column in enumerate(places(self.rank)):
                row = grams[:, column]
                row[:, r + 1 :] = row[:, r + 1 :].conj()  # the upper triangle
                pulled += row * own[rows, r, None]
            yield rows, 2 * (pulled - mttkrp[rows]), 2 * (grams[:, places(self.rank).diagonal()].real + added)

    def slice_deviances(self, factors: Factors, mode: int) -> np.ndarray:
        return self.tensor.slice_residuals(factors, mode)

    def update(self, factors: Factors, mode: int, solver: BlockSolver) -> tuple[np.ndarray, float]:
        mttkrp, old = self.plan.padded_mttkrp(factors, mode), factors[mode]
        if not self._row_grams:
            new, value = solver.solve(self.grams.product(factors, mode), mttkrp, old)
        elif (damping := self._damping[mode]) is None:
            batches = solver.batches(self._row_grams(factors, mode), len(old))
            solved = [solver.solve(grams, mttkrp[rows], old[rows]) for rows, grams in batches]
            new, value = joined([new for new, _ in solved]), sum(value for _, value in solved)
        else:
            new, value = self._damped(self._row_grams(factors, mode), damping, factors, mode, solver, mttkrp)
        return new, self.accuracy.magnitude + value

    def regularised(
        self, factors: Factors, mode: int, solver: BlockSolver, diagonal: np.ndarray, pull: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """`update`, with a new `diagonal` for each row's Gram matrix, and with `pull` added to each row of the MTTKRP.

        After the factor and the loss, it returns what the new diagonals add to the block's objective.
        """
        old, mttkrp = factors[mode], self.plan.mttkrp(factors, mode)
        targets, pieces, value = (mttkrp + pull).astype(mttkrp.dtype, copy=False), [], 0.0
        added, batches = np.empty(old.shape), self._row_grams and self._row_grams(factors, mode)
        at: Any = places(self.rank).diagonal()
        for rows, grams in solver.batches(batches, len(old)) if batches else ():
            added[rows] = diagonal[rows] - grams[:, at].real
            grams[:, at] = diagonal[rows]
            new, part = solver.solve(grams, targets[rows], old[rows])
            pieces.append(new)
            value += part
        if not batches:
            gram = self.grams.product(factors, mode).copy()
            added[:] = diagonal[0] - gram.diagonal().real
            np.fill_diagonal(gram, diagonal[0])
            new, value = solver.solve(gram, targets, old)
            pieces.append(new)
        new = joined(pieces)
        excess = float(np.einsum("ir,ir->", added, np.square(np.abs(new))))
        return new, self.accuracy.magnitude + value - excess + 2 * float((new.sum(axis=0) @ pull).real), excess

    def _damped(
        self, ranges: Ranges, damping: np.ndarray, factors: Factors, mode: int, solver: BlockSolver, mttkrp: np.ndarray
    ) -> tuple[np.ndarray, float]:
        old, whole, pieces, total = factors[mode], self.grams.product(factors, mode), [], 0.0

        def damped(rows: slice, grams: np.ndarray) -> tuple[slice, np.ndarray]:
            added = damping[rows].astype(grams.dtype) * whole[triangle(self.rank)].astype(grams.dtype)
            grams[:, : packed_size(self.rank)] += added
            return rows, grams

        with serial_blas if old.size > _UNTHREADED else contextlib.nullcontext():
            for rows, grams in solver.batches(itertools.starmap(damped, ranges), len(old)):
                pull = damping[rows] * (old[rows] @ whole)
                new, value = solver.solve(grams, mttkrp[rows, : self.rank] + pull, old[rows])
                total += value + float(np.vdot(new, 2 * pull - damping[rows] * (new @ whole)).real)
                pieces.append(new)
        return joined(pieces), total

    @functools.cached_property
    def _damping(self) -> list[np.ndarray | None]:
        """For each mode, ρᵢ in the proximal term ρᵢ‖(aᵢ - aᵢ_old)Bᵀ‖², which keeps rows with few known cells finite.

        B is the Khatri-Rao product of the other factors. The term vanishes as the fit converges. A mode
        whose slices all have plenty of known cells has None.
        """
        tensor, weight = self.tensor, self.tensor.typical_weight
        cells, plenty = self.damped * _DAMPING * (1 - tensor.known_share) ** 2, _PLENTY * self.rank * weight
        return [
            cells * len(each) / math.prod(tensor.shape) * np.minimum(each[:, None], weight, dtype=np.float64)
            if cells and each.min(initial=plenty, where=each > 0) < plenty
            else None
            for each in tensor.coverage
        ]
