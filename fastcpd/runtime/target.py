"""The vector registers of the processor that Numba compiles for."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 32 if VECTOR_BYTES == 64 or platform.machine().lower() in ("arm64", "aarch64") else 16
CACHE_LINE, KIB = 64, 1024


def lanes(dtype: np.dtype) -> int:
    """How many values of `dtype` one register holds."""
    return VECTOR_BYTES // dtype.itemsize


@overload(lanes, strict=False)
def _compiled_lanes(dtype: Any) -> Callable[..., int]:
    count = lanes(as_dtype(dtype.dtype))
    return lambda dtype: count


@register_jitable
def padded(columns: int, dtype: np.dtype) -> int:
    """`columns`, rounded up to whole registers."""
    return columns + -columns % lanes(dtype)
