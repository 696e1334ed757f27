"""A tensor projected onto a few vectors in each mode, which stands in for it during cheap sweeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.storage.base import Storage
from fastcpd.storage.dense import Bases, Dense
from fastcpd.storage.plan import Plan


def _within(basis: np.ndarray | None, factor: np.ndarray) -> np.ndarray:
    return factor if basis is None else basis.T @ factor


class Compressed(Storage):
    """A complete dense or chunked tensor, projected onto orthonormal bases.

    The factors of `shortened` modes are given by their coordinates. The others keep their length.
    """

    residual_noise = 0.0

    def __init__(self, tensor: Storage, bases: Bases, shortened: Sequence[bool]) -> None:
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
        core = self.core.plan(rank)
        if all(basis is None for basis in self.bases):
            return core
        owners: list[Any] = [None] * len(self.shape)
        small = owners.copy()

        def mttkrp(factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
            for other, factor in enumerate(factors):
                if owners[other] is not factor and (other != mode or owners[other] is None):
                    owners[other], small[other] = factor, _within(self.bases[other], factor)
            basis = self.bases[mode]
            return core.padded_mttkrp(small, mode) if basis is None else basis @ core.mttkrp(small, mode)

        return Plan(rank, mttkrp)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return self.plan(factors[0].shape[1]).mttkrp(factors, mode)

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        """The residual within the bases, plus the model's mass outside them, in terms that do not cancel."""
        small = list(map(_within, self.bases, factors))
        inside, outside = np.float64(1), np.float64(0)
        for basis, factor, coordinates in zip(self.bases, factors, small, strict=True):
            rest = factor[:0] if basis is None else factor - basis @ coordinates
            kept, lost = coordinates.T @ coordinates, rest.T @ rest
            inside, outside = inside * kept, outside * (kept + lost) + inside * lost
        return self.core.squared_residual(small) + max(0.0, float(outside.sum()))
