"""Data that stays where it lies: an array on a device, or one of complex numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fastcpd import checks
from fastcpd.data.observations import Observations, check_broadcasts, checked_mask
from fastcpd.devices.arrays import Array, DeviceArray, fetched
from fastcpd.models import Model, summands
from fastcpd.output import write_result
from fastcpd.storage.base import Cells, Factors, Origin
from fastcpd.storage.device.given import DeviceDense, MaskedDeviceDense
from fastcpd.tensors.coo import COO


@dataclass(frozen=True, eq=False)
class DeviceData(Observations):
    """A dense `DeviceArray`. It is never copied, so its mask, `known`, is kept beside it on the device."""

    tensor: DeviceArray
    known: Array = None

    @property
    def dtype(self) -> np.dtype:
        dtype = checks.result_dtype(self.tensor)
        return dtype if self.tensor.device.has_float64 else np.result_type(checks.FLOAT32, dtype.kind == "c" and 1j)

    def storage(self, dtype: np.dtype) -> DeviceDense:
        dtype = np.result_type(dtype, self.dtype.kind == "c" and 1j)
        if self.known is None and not self.by_slice:
            complete = DeviceDense(self.tensor, dtype)
            if not math.isnan(complete.squared_norm):
                return complete
        return MaskedDeviceDense(self.tensor, dtype, 1.0, self.known)

    def _refuse(self, what: str) -> NoReturn:
        DeviceDense(self.tensor, self.dtype).refuse(what)

    def masked(self, observed: Any, weights: Any, origin: Origin | None = None) -> Observations:
        if weights is not None:
            self._refuse("entry_weights")
        if observed is None:
            return self
        device, given = self.tensor.device, checks.where_it_lies(observed, "observed")
        with device.working():
            if type(given) is DeviceArray and given.device == device and given.dtype == bool and not given.is_sparse:
                check_broadcasts(given.shape, "observed", self.shape)
                known = given.array
            else:
                known = device.put(checked_mask(fetched(observed), self.shape, origin))
            return self.replace(known=known if self.known is None else known & self.known)

    def reweighted(self, cells: COO) -> Observations:
        if cells.values.any():
            self._refuse("entry_weights")
        known = np.ones(self.shape, bool)  # the standard cannot assign to listed cells
        known[cells.indices] = False
        return self.masked(known, None)

    def with_unit_mode(self) -> Observations:
        with (device := self.tensor.device).working():
            tensor = DeviceArray.of(self.tensor.array[..., None], device)
            return self.replace(tensor=tensor, known=None if self.known is None else self.known[..., None])

    @property
    def stored_count(self) -> int:
        return self.tensor.size

    def known_count(self) -> int:
        stored = self.storage(self.dtype)
        return self.tensor.size if stored.complete else round(stored.coverage[0].sum())

    def entries_at(self, places: np.ndarray) -> tuple[Cells, np.ndarray, np.ndarray]:
        cells, device = np.unravel_index(places, self.shape), self.tensor.device
        with device.working():
            where = tuple(
                device.put(column, np.dtype(np.int32 if max(self.shape) < 2**31 else int)) for column in cells
            )
            values = device.get(device.convert(self.tensor.array[where], self.dtype), np.result_type(self.dtype, float))
            if self.known is not None:
                mask = self.known[tuple(column % n for column, n in zip(where, self.known.shape, strict=True))]
                values[~device.get(mask)] = np.nan
        return cells, values, np.ones(len(values))

    def filled(self, model: Model, mean: Callable[[np.ndarray], np.ndarray], out: Any) -> Any:
        if not np.array_equal(mean(probe := np.array([0.5, 2.0])), probe):
            self._refuse("impute with a loss whose mean is not the model")
        with (device := self.tensor.device).working():
            result = MaskedDeviceDense(self.tensor, self.dtype, 1.0, self.known).filled(summands(model)).as_array()
        if out is None:
            return result
        if device.library != "numpy":
            self._refuse("out")
        return write_result(out, self.shape, self.dtype, (), lambda target: np.copyto(target, result))

    def blended_core(self, factors: Factors, bases: Factors, weight: float) -> np.ndarray:
        return self.storage(checks.FLOAT64).filled(factors).projected(bases)
