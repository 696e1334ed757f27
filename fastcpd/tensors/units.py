"""Make a dense array safe to fit: finite, and of a magnitude whose squares a float can hold."""

import math

import numpy as np

from fastcpd.tensors.dense import Dense, slabs


def _largest_magnitude(array: np.ndarray) -> float:
    largest, position = 0.0, 0
    for slab in slabs(array, 1 << 18):
        finite = np.isfinite(slab)
        if not finite.all():
            where = tuple(map(int, np.unravel_index(position + int(np.argmin(finite)), array.shape)))
            if np.isnan(array[where]):
                raise ValueError(f"tensor has NaN at index {where}; missing values are not supported yet")
            raise ValueError(f"tensor has {array[where]} at index {where}; every value must be finite")
        largest, position = max(largest, float(slab.max()), -float(slab.min())), position + slab.size
    return largest


def in_safe_units(array: np.ndarray, dtype: np.dtype) -> tuple[Dense, float]:
    """The array as storage, scaled by a power of two if it has to be, and its squared norm."""
    dense = Dense(array, dtype)
    squared_norm, most = dense.squared_norm(), float(np.finfo(dtype).max)
    if most**-0.5 < squared_norm < most**0.5 or not (largest := _largest_magnitude(array)):
        return dense, squared_norm
    dense = Dense(array, dtype, math.ldexp(1, min(1023, -math.frexp(largest)[1])))
    squared_norm = dense.squared_norm()
    if math.sqrt(squared_norm) / dense.scale > most:
        raise ValueError(f"tensor's norm is too large for {dtype}, so no model's weights could hold it; scale it down")
    return dense, squared_norm
