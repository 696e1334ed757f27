"""A tensor projected onto a few vectors in each mode, which stands in for it during cheap sweeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.storage.dense import Bases, Dense
from fastcpd.storage.plan import Plan


def _within(basis: np.ndarray | None, factor: np.ndarray) -> np.ndarray:
    return factor if basis is None else basis.T @ factor


class Compressed:
    """A complete dense or chunked tensor, projected onto orthonormal bases: as much of a storage as sweeps need.

    The factors of `shortened` modes are given by their coordinates. The others keep their length.
    """

    residual_noise, complete = 0.0, True

    def __init__(self, tensor: Any, bases: Bases, shortened: Sequence[bool]) -> None:
        self.dtype, self.scale = tensor.dtype, tensor.scale
        self.core = Dense(np.ascontiguousarray(tensor.projected(bases)), self.dtype)
        self.squared_norm = self.core.squared_norm
        self.bases = [None if short else basis for basis, short in zip(bases, shortened, strict=True)]
        self._outer = [basis if short else None for basis, short in zip(bases, shortened, strict=True)]
        self.shape = tuple(
            n if basis is None else len(basis) for n, basis in zip(self.core.shape, self.bases, strict=True)
        )

    def coordinates(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The tensor's factors as this copy's."""
        return list(map(_within, self._outer, factors))

    def expanded(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """This copy's factors as the tensor's."""
        return [factor if basis is None else basis @ factor for basis, factor in zip(self._outer, factors, strict=True)]

    def plan(self, rank: int) -> Plan:
        return self.core.plan(rank) if all(basis is None for basis in self.bases) else _CompressedPlan(self, rank)

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        """The residual within the bases, plus the model's mass outside them, in terms that do not cancel."""
        small = list(map(_within, self.bases, factors))
        inside, outside = np.float64(1), np.float64(0)
        for basis, factor, coordinates in zip(self.bases, factors, small, strict=True):
            rest = factor[:0] if basis is None else factor - basis @ coordinates
            kept, lost = coordinates.T @ coordinates, rest.T @ rest
            inside, outside = inside * kept, outside * (kept + lost) + inside * lost
        return self.core.squared_residual(small) + max(0.0, float(outside.sum()))


class _CompressedPlan(Plan):
    def __init__(self, tensor: Compressed, rank: int) -> None:
        super().__init__(tensor.shape, tensor.dtype, rank)
        self._bases, self._core = tensor.bases, tensor.core.plan(rank)
        self._owners: list[Any] = [None] * len(tensor.shape)
        self._small = self._owners.copy()

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        for other, factor in enumerate(factors):
            if self._owners[other] is not factor and (other != mode or self._owners[other] is None):
                self._owners[other], self._small[other] = factor, _within(self._bases[other], factor)
        product, basis = self._core.mttkrp(self._small, mode), self._bases[mode]
        return product if basis is None else basis @ product[:, : self.rank]
