"""A dense array, read where it lies."""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from fastcpd.kernels import mttkrp as mttkrp_kernels
from fastcpd.kernels.mode_product import mode_product
from fastcpd.kernels.reconstruct import squared_residual
from fastcpd.kernels.runs import best_fused_run
from fastcpd.kernels.source import Source

_SMALL = 1 << 18  # elements up to which a converted copy is cheaper than kernels for one more dtype


class Dense:
    """The tensor `scale * array`, read as `dtype`.

    Kernels know only C order, so they see the modes sorted by falling stride: their *axis* i
    is mode `modes[i]`.
    """

    def __init__(self, array: np.ndarray, dtype: np.dtype, scale: float = 1.0) -> None:
        self.array, self.dtype, self.scale, self.shape = array, dtype, scale, array.shape
        self.modes = list(range(array.ndim))
        if not array.flags.c_contiguous:
            self.modes.sort(key=lambda mode: -abs(array.strides[mode]) or -math.inf)
            array = array.transpose(self.modes)
        if array.size <= _SMALL:
            array, scale = np.ascontiguousarray(array if scale == 1 else array * np.float64(scale), dtype), 1.0
        self.by_axis = operator.itemgetter(*self.modes)  # puts factors in the order of the axes
        self.axis_lengths = array.shape
        self.source = Source.of(array, dtype, scale)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The fused MTTKRP, with junk columns that pad its rows to whole vectors."""
        axis = self.modes.index(mode)
        run = best_fused_run(self.axis_lengths, factors[0].shape[1], self.dtype, axis)
        return mttkrp_kernels.mttkrp(self.source, self.by_axis(factors), run, axis)

    def mode_product(self, matrix: np.ndarray, mode: int, out: np.ndarray) -> None:
        """Fill `out`, which is C-contiguous in the order of the axes."""
        axis, lengths = self.modes.index(mode), self.axis_lengths
        mode_product(self.source, matrix, math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :]), out.ravel())

    def squared_residual(self, factors: Sequence[np.ndarray]) -> float:
        """The squared distance to the model with unit weights."""
        return squared_residual(self.source, self.by_axis(factors))

    def squared_norm(self) -> float:
        """The squared distance to zero."""
        return self.squared_residual([np.zeros((length, 1), self.dtype) for length in self.shape])

    def sample(self, count: int, rng: np.random.Generator) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """The indices in each mode, and the float64 values, of up to `count` distinct random cells."""
        cells = np.unravel_index(rng.choice(self.array.size, min(count, self.array.size), replace=False), self.shape)
        return cells, self.array[cells].astype(np.float64) * self.scale

    def fibres(self, mode: int, count: int) -> Iterator[np.ndarray]:
        """Every fibre along `mode`, as the rows of float64 matrices of at most `count` rows."""
        view = self.array.transpose(*(other for other in self.modes if other != mode), mode)
        for slab in slabs(view, count * self.shape[mode]):
            yield np.multiply(slab, self.scale, dtype=np.float64, order="C").reshape(-1, self.shape[mode])


def slabs(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Views of at most `size` elements that cover `array` in C order."""
    step = size // (array.size // len(array))
    for start in range(0, len(array), step or 1):
        if step:
            yield array[start : start + step]
        else:
            yield from slabs(array[start], size)
