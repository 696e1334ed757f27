"""A dense array, read where it lies."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastcpd.checks import is_mapped
from fastcpd.kernels.dense.costs import best_fused_run
from fastcpd.kernels.dense.mode_product import mode_product
from fastcpd.kernels.dense.mttkrp import fused
from fastcpd.kernels.dense.residual import slice_residuals, squared_norm, squared_residual
from fastcpd.kernels.dense.source import AS_IS, FILLED, Source
from fastcpd.output import inverse
from fastcpd.storage.base import Cells, Pieces, Storage
from fastcpd.storage.plan import Plan
from fastcpd.storage.tree import DimensionTree, WithUnitMode
from fastcpd.tensors.boxes import box_steps, ranges, slabs, tiles

Bases = Sequence[Any]  # a matrix with a row for each index of a mode, or None for a mode that is left whole

WORK_BYTES = 4 << 20  # bytes of an intermediate result that are never too many
PIECE = 1 << 18  # cells that NumPy works on at a time, so that temporaries stay in cache
# Bytes for a partial product: a sixth of the tensor, but at least the first, and for a mapped file at most the second.
_LEAST_BUDGET, _MAPPED_BUDGET = 16 << 20, 256 << 20
_SMALL = 1 << 18  # elements up to which a converted copy is cheaper than kernels for one more dtype


@functools.lru_cache(maxsize=256)
def _memory_order(strides: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...], Callable[..., Any]]:
    """The modes by falling stride, each one's place among those, and what puts factors in that order."""
    modes = tuple(sorted(range(len(strides)), key=lambda mode: -abs(strides[mode]) or -math.inf))
    return modes, inverse(modes), operator.itemgetter(*modes)


def conjugated(bases: Bases) -> Bases:
    """What projects a tensor onto these bases. Real ones are not copied."""
    return [None if basis is None else basis.conj() for basis in bases]


def cheapest_order(lengths: Mapping[int, tuple[int, int]]) -> list[int]:
    """The order in which to multiply modes, each given with its length before and after.

    Swapping two neighbouring products shows that it ascends in 1/before - 1/after.
    """
    return sorted(lengths, key=lambda mode: 1 / lengths[mode][0] - 1 / lengths[mode][1])


class Dense(Storage):
    """The tensor `scale * array`, read as `dtype`, with NaN treated as `reading` says.

    Kernels know only C order, so they see the modes sorted by falling stride: their *axis* i
    is mode `modes[i]`, and mode n is axis `axes[n]`.
    """

    residual_noise, compressible, convertible = 0.0, True, True

    def __init__(self, array: np.ndarray, dtype: np.dtype, scale: float = 1.0, reading: int = AS_IS) -> None:
        self.array, self.dtype, self.scale, self.shape = array, dtype, scale, array.shape
        self.nbytes, self._reading = array.nbytes, reading
        in_order = array.flags.c_contiguous
        self.modes, self.axes, self.by_axis = _memory_order((0,) * array.ndim if in_order else array.strides)
        array = array if in_order else array.transpose(self.modes)
        if array.size <= (4 if reading == FILLED else 1) * _SMALL:
            array, scale = np.ascontiguousarray(array if scale == 1 else array * np.float64(scale), dtype), 1.0
            if reading != AS_IS:
                array, reading = nan_filled(array, 0) if reading == FILLED else (array == array).astype(dtype), AS_IS
        self.axis_lengths = array.shape
        self.source = Source.of(array, dtype, scale, reading)

    def converted(self, dtype: np.dtype, scale: float) -> Dense:
        return Dense(self.array, dtype, scale)

    def plan(self, rank: int) -> Plan:
        budget = max(_LEAST_BUDGET, self.array.nbytes // 6)
        budget = min(budget, _MAPPED_BUDGET) if is_mapped(self.array) else budget
        if self.shape[-1] > 1 or len(self.shape) == 2:
            return Plan(rank, DimensionTree(self.source, self.shape, self.axes, rank, self.dtype, budget).mttkrp)
        axes = tuple(axis - (axis > self.axes[-1]) for axis in self.axes[:-1])  # the same memory, with one mode fewer
        rest = DimensionTree(self.source, self.shape[:-1], axes, rank, self.dtype, budget)
        return Plan(rank, WithUnitMode(rest, rank).mttkrp)

    def pieces(self) -> Pieces:
        start = 0
        for slab in slabs(self.array, PIECE):
            yield slab.ravel(), self._cells_from(start)
            start += slab.size

    def values(self) -> Iterator[np.ndarray]:
        return slabs(self.array.transpose(self.modes), PIECE)

    def hashed_cells(self, keys: Callable[[Cells], list[np.ndarray]], limit: int) -> Iterator[tuple[np.ndarray, ...]]:
        array, by_axis = self.array.transpose(self.modes), self.by_axis(keys(tuple(map(np.arange, self.shape))))
        for box in tiles(array.shape, box_steps(array.shape, PIECE // 4)):
            hashes = functools.reduce(np.add.outer, [each[cut] for each, cut in zip(by_axis, box, strict=True)])
            inside = np.unravel_index(np.flatnonzero((hashes <= limit) & (array[box] > 0)), hashes.shape)
            yield array[box][inside], *(inside[axis] + box[axis].start for axis in self.axes)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        axis, rank = self.axes[mode], factors[0].shape[1]
        run = best_fused_run(self.axis_lengths, rank, self.dtype, axis)
        return fused(self.source, run, axis).contract(self.source, self.by_axis(factors))[:, :rank]

    def mode_product(self, matrix: np.ndarray, mode: int, out: np.ndarray) -> None:
        """Fill `out`, which is C-contiguous in the order of the axes."""
        mode_product(self.source, matrix, self.axis_lengths, self.axes[mode], out.ravel())

    def ttm(self, mode: int, basis: np.ndarray) -> np.ndarray:
        """The tensor times matrix (TTM) along `mode`, with the transpose of `basis`."""
        out = np.empty([basis.shape[1] if other == mode else self.shape[other] for other in self.modes], self.dtype)
        self.mode_product(basis.T.astype(self.dtype, copy=False), mode, out)
        return out.transpose(self.axes)

    def projected(self, bases: Bases) -> np.ndarray:
        """The tensor times each transposed basis. Where the first product would rival it, a slab at a time."""
        modes = cheapest_order({mode: basis.shape for mode, basis in enumerate(bases) if basis is not None})
        if not modes:
            return np.multiply(self.array, np.float64(self.scale), out=np.empty(self.shape, self.dtype))
        length, width = bases[modes[0]].shape
        first_product = self.array.size // length * width * self.dtype.itemsize
        cut = max(self.modes, key=lambda mode: (mode != modes[0], min(self.shape[mode], 8)))
        count = min(math.ceil(first_product / max(WORK_BYTES, self.array.nbytes / 32)), self.shape[cut])

        def product(tensor: Dense, matrices: Bases) -> np.ndarray:
            for mode in modes:
                tensor = Dense(tensor.ttm(mode, matrices[mode]), self.dtype)
            return tensor.array

        if count == 1 or len(modes) == 1:
            return product(self, bases)
        modes.sort(key=lambda mode: mode == cut)  # a slab's few rows would grow
        out = np.zeros([n if b is None else b.shape[1] for n, b in zip(self.shape, bases, strict=True)], self.dtype)
        for rows in ranges(self.shape[cut], -(-self.shape[cut] // count)):
            box = (*[slice(None)] * cut, rows)
            some = [basis[rows] if mode == cut and basis is not None else basis for mode, basis in enumerate(bases)]
            out[() if cut in modes else box] += product(
                Dense(self.array[box], self.dtype, self.scale, self._reading), some
            )
        return out

    def times(self, bases: Bases) -> Dense:
        """`projected`, as storage."""
        return self if all(basis is None for basis in bases) else Dense(self.projected(bases), self.dtype)

    def combined(self, multiple: float, terms: list[tuple[np.ndarray, np.ndarray]], mode: int) -> Dense:
        """`multiple` times the tensor, plus each (factor, core) of `terms` multiplied along `mode`."""
        total = self.array * multiple
        for factor, core in terms:
            total += Dense(core, self.dtype).ttm(mode, factor.T)
        return Dense(total, self.dtype)

    @property
    def _compared(self) -> tuple[Source, Source | None]:
        """The values that a model is compared with, and their weights."""
        return self.source, None

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        return squared_residual(*self._compared, self.by_axis(factors))

    @functools.cached_property
    def squared_norm(self) -> float:
        if self.array.size <= _SMALL // 4:  # NumPy is as fast, and a first fit has one kernel fewer to compile
            return float(np.einsum("i,i->", self.source.values, self.source.values, dtype=np.float64))
        return squared_norm(self.source, self.array.size, self.dtype)

    def slice_residuals(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return slice_residuals(*self._compared, self.by_axis(factors), self.axes[mode])

    def unfolding(self, mode: int) -> np.ndarray | None:
        if not self.complete:
            return None
        return np.multiply(np.moveaxis(self.array, mode, 0), self.scale, dtype=np.float64).reshape(self.shape[mode], -1)

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        view, length = self.array.transpose(*(other for other in self.modes if other != mode), mode), self.shape[mode]

        def product(basis: np.ndarray | None) -> np.ndarray:
            image = np.zeros((length, length)) if basis is None else np.zeros_like(basis)
            for slab in slabs(view, max(image.size, PIECE // 2)):
                turned = slab if mode == self.modes[-1] else np.moveaxis(slab, -1, 0)  # copy along runs of memory
                fibres = np.multiply(turned, self.scale, dtype=image.dtype, order="C")
                fibres = fibres.reshape(-1, length) if turned is slab else fibres.reshape(length, -1).T
                if not self.complete:
                    fibres[np.isnan(fibres)] = 0
                image += fibres.T @ (fibres if basis is None else fibres @ basis)
            return image

        return product


def nan_filled(array: np.ndarray, values: Any, out: np.ndarray | None = None) -> np.ndarray:
    """`array` with `values` for NaN. Among random gaps, `np.where` spends its time on mispredicted branches."""
    raised = np.fmax(array, values)
    return np.fmin(raised, array, out=raised if out is None else out)
