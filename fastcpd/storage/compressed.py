"""Stand-ins for a tensor: its projection onto a few vectors in each mode, and its completion by a model."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd.storage.base import Storage
from fastcpd.storage.dense import PIECE, Bases, Dense, conjugated, nan_filled
from fastcpd.storage.device.given import as_dense
from fastcpd.storage.plan import Plan
from fastcpd.tensors.boxes import box_steps, tiles


def _within(basis: np.ndarray | None, factor: np.ndarray) -> np.ndarray:
    return factor if basis is None else basis.conj().T @ factor


class Compressed(Storage):
    """A complete dense or chunked tensor, projected onto orthonormal bases.

    The factors of `shortened` modes are given by their coordinates. The others keep their length.
    """

    residual_noise = 0.0

    def __init__(self, tensor: Storage, bases: Bases, shortened: Sequence[bool]) -> None:
        self.dtype, self.scale = tensor.dtype, tensor.scale
        self.array = np.ascontiguousarray(tensor.projected(conjugated(bases)), self.dtype)
        self.core = as_dense(self.array)
        self.squared_norm = self.core.squared_norm
        self.bases = [None if short else basis for basis, short in zip(bases, shortened, strict=True)]
        self._outer = [basis if short else None for basis, short in zip(bases, shortened, strict=True)]
        self.shape = tuple(
            n if basis is None else len(basis) for n, basis in zip(self.core.shape, self.bases, strict=True)
        )

    def coordinates(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The tensor's factors as this copy's."""
        return list(map(_within, self._outer, factors, strict=True))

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
        small = list(map(_within, self.bases, factors, strict=True))
        inside, outside = np.float64(1), np.float64(0)
        for basis, factor, coordinates in zip(self.bases, factors, small, strict=True):
            rest = factor[:0] if basis is None else factor - basis @ coordinates
            kept, lost = coordinates.T @ coordinates, rest.T @ rest
            inside, outside = inside * kept, outside * (kept + lost) + inside * lost
        return self.core.squared_residual(small) + max(0.0, float(outside.sum()))


class Filled(Storage):
    """`scale * array`, with a model's values where that is NaN. It is made a box at a time, whenever it is read."""

    compressible = True

    def __init__(self, array: np.ndarray, dtype: np.dtype, scale: float, factors: Sequence[np.ndarray]) -> None:
        self._array, self.dtype, self.scale, self.shape, self._factors = array, dtype, scale, array.shape, factors
        self._kept = list(self._made()) if array.size <= PIECE else []

    def _made(self) -> Iterator[tuple[tuple[slice, ...], Dense]]:
        for box in tiles(self.shape, box_steps(self.shape, PIECE)):
            *leading, last = (factor[rows] for factor, rows in zip(self._factors, box, strict=True))
            model = functools.reduce(lambda rows, factor: rows[..., None, :] * factor, leading) @ last.T
            values = nan_filled(self._array[box] * np.float64(self.scale), model)
            yield box, Dense(values.astype(self.dtype, copy=False), self.dtype)

    def _boxes(self) -> Iterator[tuple[tuple[slice, ...], Dense]]:
        return iter(self._kept) if self._kept else self._made()

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        out = np.zeros((self.shape[mode], factors[0].shape[1]), self.dtype)
        for box, part in self._boxes():
            out[box[mode]] += part.mttkrp([factor[rows] for factor, rows in zip(factors, box, strict=True)], mode)
        return out

    @functools.cached_property
    def squared_norm(self) -> float:
        return math.fsum(part.squared_norm for _, part in self._boxes())

    def projected(self, bases: Bases) -> np.ndarray:
        out = np.zeros([n if b is None else b.shape[1] for n, b in zip(self.shape, bases, strict=True)], self.dtype)
        for box, part in self._boxes():
            pairs = list(zip(bases, box, strict=True))
            place = tuple(rows if basis is None else slice(None) for basis, rows in pairs)
            out[place] += part.projected([basis if basis is None else basis[rows] for basis, rows in pairs])
        return out
