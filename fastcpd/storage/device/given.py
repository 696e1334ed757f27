"""The user's array on its device, read in a precision and at a scale: complete, or with missing cells."""

import functools
from typing import Any

import numpy as np

from fastcpd.devices.arrays import Array, DeviceArray
from fastcpd.storage.base import Factors, RowGrams
from fastcpd.storage.dense import Dense
from fastcpd.storage.device.products import Box
from fastcpd.storage.device.tensor import DeviceTensor, Reader, laid_out, on_device
from fastcpd.storage.plan import FactorGrams
from fastcpd.storage.row_grams import DenseGrams


class DeviceDense(DeviceTensor):
    """The tensor `scale * source`, read as `dtype`. NaN is a number like any other."""

    def __init__(self, source: DeviceArray, dtype: np.dtype, scale: float = 1.0) -> None:
        layout, self._view, contiguous = laid_out(source)
        as_is = contiguous and scale == 1 and self._view.dtype == source.device.dtype(dtype)
        super().__init__(layout, dtype, self._values, self._view if as_is else None, scale)
        self._source, self.convertible = source, source.device.has_float64

    def _values(self, box: Box) -> Array:
        values = self.device.convert(self._view[box], self.dtype)
        return values if self.scale == 1 else values * self.scale

    def converted(self, dtype: np.dtype, scale: float) -> DeviceDense:
        return DeviceDense(self._source, dtype, scale)

    def filled(self, factors: Factors) -> DeviceTensor:
        return self


def as_dense(array: np.ndarray) -> Dense | DeviceDense:
    """An intermediate result on the host, as storage."""
    return DeviceDense(DeviceArray.of(array), array.dtype) if array.dtype.kind == "c" else Dense(array, array.dtype)


class MaskedDeviceDense(DeviceDense):
    """Cells are missing where they are NaN, and where `known`, which broadcasts to the tensor, is false."""

    complete, compressible, fillable = False, False, True

    def __init__(self, source: DeviceArray, dtype: np.dtype, scale: float = 1.0, known: Array = None) -> None:
        super().__init__(source, dtype, scale)
        self.read, self.whole, self._given = lambda box: self._where_known(box, self._values(box), None), None, known
        in_order = known is None or list(self.axes) == sorted(self.axes)
        self._mask = known if in_order else self.xp.permute_dims(known, self.layout.modes)
        self.indicator = self.derived(lambda box: self.device.convert(self._known(box), dtype))

    def _known(self, box: Box) -> Array:
        values, mask = self._view[box], self._mask
        if mask is None:
            return values == values
        cuts = (cut if length > 1 else slice(None) for cut, length in zip(box, mask.shape, strict=True))
        return (values == values) & mask[tuple(cuts)]

    def _where_known(self, box: Box, values: Array, others: Array) -> Array:
        """`others` of None are zeros."""
        others = self.xp.zeros((), dtype=values.dtype, device=self.device.place) if others is None else others
        return self.xp.where(self._known(box), values, others)

    def converted(self, dtype: np.dtype, scale: float) -> MaskedDeviceDense:
        return MaskedDeviceDense(self._source, dtype, scale, self._given)

    def minus(self, model: Reader) -> DeviceTensor:
        return self.derived(lambda box: self._where_known(box, self._values(box) - model(box), None))

    @on_device
    def filled(self, factors: Factors) -> DeviceTensor:
        model = self.cp_reader(factors)
        return self.derived(lambda box: self._where_known(box, self._values(box), model(box)))

    def exposure(self, factors: Factors, mode: int) -> np.ndarray:
        return self.indicator.mttkrp(factors, mode).real

    @functools.cached_property
    def coverage(self) -> list[np.ndarray]:
        return [self.indicator.slice_squares(mode) for mode in range(len(self.shape))]

    def _indicator_in(self, box: Box) -> DeviceTensor:
        """For a box whose modes are in order."""
        outer = self.layout.by_axis(box)

        def read(inner: Box) -> Any:
            pairs = zip(outer, inner, strict=True)
            return self.indicator.read(tuple(slice(a.start + b.start, a.start + b.stop) for a, b in pairs))

        return DeviceTensor(
            self.layout._replace(lengths=tuple(cut.stop - cut.start for cut in outer)), self.dtype, read
        )

    def row_grams(self, grams: FactorGrams) -> RowGrams:
        return DenseGrams(self.indicator, self._indicator_in, grams.rank, self.layout.nbytes // 2)
