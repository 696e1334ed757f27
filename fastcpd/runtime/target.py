"""What kernels are compiled for: the processor's vector registers, and the compiler's options."""

import os
import platform
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import config
from numba.extending import overload, register_jitable

# Full fastmath would assume that there are no NaNs.
OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}


def _vector_bytes() -> int:
    """The widest register that LLVM uses on Numba's target. It alone knows what a name or a feature implies."""
    if chosen := os.environ.get("FASTCPD_VECTOR_BYTES"):
        if chosen not in ("16", "32", "64"):
            raise ValueError(f"FASTCPD_VECTOR_BYTES must be 16, 32 or 64, not {chosen!r}")
        return int(chosen)
    if not llvm.get_process_triple().startswith("x86"):
        return 16
    host = llvm.get_host_cpu_features().flatten() + ("" if config.ENABLE_AVX else ",-avx")
    llvm.initialize_native_target(), llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        config.CPU_NAME or llvm.get_host_cpu_name(), host if config.CPU_FEATURES is None else config.CPU_FEATURES, opt=0
    )
    probe = "define <16 x float> @f(<16 x float> %x) { %y = fadd <16 x float> %x, %x ret <16 x float> %y }"
    code = machine.emit_assembly(llvm.parse_assembly(probe))
    return 64 if "zmm" in code else 32 if "ymm" in code else 16


VECTOR_BYTES = _vector_bytes()
REGISTERS = 32 if VECTOR_BYTES == 64 or platform.machine().lower() in ("arm64", "aarch64") else 16
CACHE_LINE, KIB = 64, 1024


def lanes(dtype: np.dtype) -> int:
    """How many values of `dtype` one register holds."""
    return VECTOR_BYTES // dtype.itemsize


@overload(lanes, strict=False)
def _compiled_lanes(dtype: Any) -> Callable[..., int]:
    count = VECTOR_BYTES * 8 // dtype.dtype.bitwidth
    return lambda dtype: count


@register_jitable
def padded(columns: int, dtype: np.dtype) -> int:
    """`columns`, rounded up to whole registers."""
    return columns + -columns % lanes(dtype)
