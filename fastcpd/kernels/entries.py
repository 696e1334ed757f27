"""Single entries of a model, at given coordinates."""

import itertools
from collections.abc import Sequence

import numpy as np
from numba import uintp

from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import read_only, scratch_of, workspace
from fastcpd.runtime.simd import first_lanes, lanes_of, load_row, splat, total
from fastcpd.runtime.threads import parts_for


@Kernel
def _cp_entries(
    part: int, parts: int, stacked: np.ndarray, starts: np.ndarray, weights: np.ndarray,
    coords: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    rank = len(weights)
    first, stop = share(len(out), part, parts)
    for entry in range(first, stop):
        sums = splat(out, 0)
        for c in range(0, rank, lanes_of(out)):
            term = load_row(weights, c)
            for mode in range(len(starts)):
                row = starts[uintp(mode)] + coords[uintp(entry * len(starts) + mode)] * rank
                term = term * load_row(stacked, row + c)
            sums += first_lanes(term, rank - c)
        out[uintp(entry)] = total(sums)


@Kernel
def _tucker_entries(
    part: int, parts: int, stacked: np.ndarray, starts: np.ndarray, ranks: np.ndarray, core: np.ndarray,
    coords: np.ndarray, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    rest = scratch_of(space, part)
    first, stop = share(len(out), part, parts)
    for entry in range(first, stop):
        size = len(core)
        for i in range(size):
            rest[uintp(i)] = core[uintp(i)]
        for mode in range(len(ranks)):
            row = starts[mode] + coords[entry * len(ranks) + mode] * ranks[mode]
            size //= ranks[mode]
            for r in range(ranks[mode]):
                weight = stacked[uintp(row + r)]
                for i in range(size):
                    rest[uintp(i)] = weight * rest[uintp(r * size + i)] + (rest[uintp(i)] if r else 0)
        out[entry] = rest[0]


def entries(core: np.ndarray, factors: Sequence[np.ndarray], coords: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` from a Tucker core, or from CP weights, at `coords` of dtype intp."""
    starts = np.array([0, *itertools.accumulate([factor.size for factor in factors[:-1]])])
    parts, stacked = parts_for(len(out) * (core.size + 5 * len(factors))), np.concatenate(factors, axis=None)
    if core.ndim < len(factors):
        _cp_entries(parts, stacked, starts, read_only(core), read_only(coords), out)
    else:
        space = workspace(parts, core.size, out.dtype)
        _tucker_entries(parts, stacked, starts, np.array(core.shape), read_only(core), read_only(coords), out, space)
