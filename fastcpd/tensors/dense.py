"""A dense array, read where it lies."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd.kernels import mttkrp as mttkrp_kernels
from fastcpd.kernels.mode_product import mode_product
from fastcpd.kernels.norm import squared_norm
from fastcpd.kernels.reconstruct import squared_residual
from fastcpd.kernels.runs import best_fused_run
from fastcpd.kernels.source import AS_IS, FILLED, Source
from fastcpd.tensors.boxes import model_tiles, ranges, slabs
from fastcpd.tensors.plan import Plan
from fastcpd.tensors.tree import DimensionTree, WithUnitMode

Bases = Sequence[Any]  # a matrix with a row for each index of a mode, or None for a mode that is left whole

ROOM = 4 << 20  # bytes of an intermediate result that are never too many
_SMALL = 1 << 18  # elements up to which a converted copy is cheaper than kernels for one more dtype


class Dense:
    """The tensor `scale * array`, read as `dtype`, with NaN treated as `reading` says.

    Kernels know only C order, so they see the modes sorted by falling stride: their *axis* i
    is mode `modes[i]`.
    """

    residual_noise, complete = 0.0, True

    def __init__(self, array: np.ndarray, dtype: np.dtype, scale: float = 1.0, reading: int = AS_IS) -> None:
        self.array, self.dtype, self.scale, self.shape = array, dtype, scale, array.shape
        self.modes = list(range(array.ndim))
        if not array.flags.c_contiguous:
            self.modes.sort(key=[-abs(stride) or -math.inf for stride in array.strides].__getitem__)
            array = array.transpose(self.modes)
        if array.size <= (4 if reading == FILLED else 1) * _SMALL:
            array, scale = np.ascontiguousarray(array if scale == 1 else array * np.float64(scale), dtype), 1.0
            if reading != AS_IS:
                array, reading = gaps_filled(array, 0) if reading == FILLED else (array == array).astype(dtype), AS_IS
        self.by_axis = operator.itemgetter(*self.modes)  # puts factors in the order of the axes
        self.axis_lengths = array.shape
        self.source = Source.of(array, dtype, scale, reading)

    def converted(self, dtype: np.dtype, scale: float) -> "Dense":
        return Dense(self.array, dtype, scale)

    def plan(self, rank: int) -> Plan:
        if self.shape[-1] > 1 or len(self.shape) == 2:
            return DimensionTree(self, rank)
        rest = copy.copy(self)  # the same memory, read with one mode fewer
        rest.shape, rest.modes = self.shape[:-1], [mode for mode in self.modes if mode < len(self.shape) - 1]
        rest.by_axis = operator.itemgetter(*rest.modes)
        rest.axis_lengths = rest.by_axis(rest.shape)
        return WithUnitMode(DimensionTree(rest, rank), self)

    def pieces(self) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, ...]]]]:
        start = 0
        for slab in slabs(self.array, 1 << 18):
            yield slab.ravel(), functools.partial(self._cells, start)
            start += slab.size

    def _cells(self, start: int, places: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.unravel_index(start + places, self.shape)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        axis = self.modes.index(mode)
        run = best_fused_run(self.axis_lengths, factors[0].shape[1], self.dtype, axis)
        return mttkrp_kernels.mttkrp(self.source, self.by_axis(factors), run, axis)

    def mode_product(self, matrix: np.ndarray, mode: int, out: np.ndarray) -> None:
        """Fill `out`, which is C-contiguous in the order of the axes."""
        axis, lengths = self.modes.index(mode), self.axis_lengths
        mode_product(self.source, matrix, math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :]), out.ravel())

    def shrunk(self, mode: int, basis: np.ndarray) -> np.ndarray:
        """The tensor times one transposed basis."""
        out = np.empty([basis.shape[1] if other == mode else self.shape[other] for other in self.modes], self.dtype)
        self.mode_product(basis.T.astype(self.dtype, copy=False), mode, out)
        return out.transpose(list(map(self.modes.index, range(len(self.modes)))))

    def projected(self, bases: Bases) -> np.ndarray:
        """The tensor times each transposed basis. Where the first product would rival it, a slab at a time."""
        modes = [mode for mode, basis in enumerate(bases) if basis is not None]
        # Swapping two neighbouring products shows that the cheapest order ascends in 1/I - 1/J.
        modes.sort(key=lambda mode: 1 / len(bases[mode]) - 1 / bases[mode].shape[1])
        length, width = bases[modes[0]].shape
        first_product = self.array.size // length * width * self.dtype.itemsize
        cut = max(self.modes, key=lambda mode: (mode != modes[0], min(self.shape[mode], 8)))
        count = min(math.ceil(first_product / max(ROOM, self.array.nbytes / 32)), self.shape[cut])

        def product(tensor: Dense, matrices: Bases) -> np.ndarray:
            for mode in modes:
                tensor = Dense(tensor.shrunk(mode, matrices[mode]), self.dtype)
            return tensor.array

        if count == 1 or len(modes) == 1:
            return product(self, bases)
        modes.sort(key=lambda mode: mode == cut)  # a slab's few rows would grow
        out = np.zeros([n if b is None else b.shape[1] for n, b in zip(self.shape, bases, strict=True)], self.dtype)
        for rows in ranges(self.shape[cut], -(-self.shape[cut] // count)):
            box = (*[slice(None)] * cut, rows)
            some = [basis[rows] if mode == cut and basis is not None else basis for mode, basis in enumerate(bases)]
            out[() if cut in modes else box] += product(Dense(self.array[box], self.dtype, self.scale), some)
        return out

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        return squared_residual(self.source, self.by_axis(factors))

    @functools.cached_property
    def squared_norm(self) -> float:
        return squared_norm(self.source, self.array.size, self.dtype)

    def slice_residuals(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        sums, axis, array = np.zeros(self.shape[mode]), self.modes.index(mode), self.array.transpose(self.modes)
        for tile, model in model_tiles(self.by_axis(factors)):
            model -= array[tile] if self.scale == 1 else np.multiply(array[tile], self.scale, dtype=model.dtype)
            misses = model if self.complete else gaps_filled(model, 0)
            misses = misses.reshape(math.prod(model.shape[:axis]), model.shape[axis], -1)
            sums[tile[axis]] += np.einsum("lir,lir->i", misses, misses)
        return sums

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        view, length = self.array.transpose(*(other for other in self.modes if other != mode), mode), self.shape[mode]

        def product(basis: np.ndarray | None) -> np.ndarray:
            image = np.zeros((length, length)) if basis is None else np.zeros_like(basis)
            for slab in slabs(view, max(image.size, 1 << 17)):
                turned = slab if mode == self.modes[-1] else np.moveaxis(slab, -1, 0)  # copy along runs of memory
                fibres = np.multiply(turned, self.scale, dtype=image.dtype, order="C")
                fibres = fibres.reshape(-1, length) if turned is slab else fibres.reshape(length, -1).T
                if not self.complete:
                    fibres[np.isnan(fibres)] = 0
                image += fibres.T @ (fibres if basis is None else fibres @ basis)
            return image

        return product


def gaps_filled(array: np.ndarray, values: Any, out: np.ndarray | None = None) -> np.ndarray:
    """`array` with `values` for NaN. Among random gaps, `np.where` spends its time on mispredicted branches."""
    raised = np.fmax(array, values)
    return np.fmin(raised, array, out=raised if out is None else out)
