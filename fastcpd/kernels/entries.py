"""Single entries of a model, at given coordinates."""

from collections.abc import Sequence

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import read_only, scratch_of, workspace
from fastcpd.runtime.threads import parts_for


@Kernel
def _entries(
    part: int, parts: int, core: np.ndarray, diagonal: bool, stacked: np.ndarray, modes: np.ndarray,
    coords: np.ndarray, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """Each row of `modes` is a factor's (columns, start). A `diagonal` core is a CP model's weights."""
    rest = scratch_of(space, part)
    first, stop = share(len(out), part, parts)
    for entry in range(first, stop):
        size = len(core)
        for i in range(size):
            rest[uintp(i)] = core[uintp(i)]
        for mode in range(len(modes)):
            columns = modes[mode, 0]
            row = modes[mode, 1] + coords[entry * len(modes) + mode] * columns
            if diagonal:
                for r in range(columns):
                    rest[uintp(r)] *= stacked[uintp(row + r)]
                continue
            size //= columns
            for r in range(columns):
                weight = stacked[uintp(row + r)]
                for i in range(size):
                    rest[uintp(i)] = weight * rest[uintp(r * size + i)] + (rest[uintp(i)] if r else 0)
        total = 0.0
        for i in range(size):
            total += rest[uintp(i)]
        out[entry] = total


def entries(core: np.ndarray, factors: Sequence[np.ndarray], coords: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` from a Tucker core, or from CP weights, at `coords` of dtype intp."""
    starts = np.cumsum([0, *(factor.size for factor in factors[:-1])])
    modes = np.array([(factor.shape[1], start) for factor, start in zip(factors, starts, strict=True)], np.intp)
    parts = parts_for(len(out) * (core.size + 20 * len(factors)))
    stacked, space = np.concatenate(factors, axis=None), workspace(parts, core.size, out.dtype)
    _entries(parts, read_only(core), core.ndim < len(factors), stacked, modes, read_only(coords), out, space)
