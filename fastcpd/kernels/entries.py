"""Single entries of a model, at given coordinates."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numba import uintp

from fastcpd.kernels.factors import mode_table
from fastcpd.runtime.jit import Kernel, share
from fastcpd.runtime.memory import read_only, scratch_of, workspace
from fastcpd.runtime.simd import first_lanes, lanes_of, load, splat, total
from fastcpd.runtime.target import VECTOR_BYTES
from fastcpd.runtime.threads import parts_for

_GATHER_CYCLES = 5  # to fetch the factor row of one mode
_REPEATS = 64  # of the shape in its list of limits, so that comparisons with it fill vectors
_PADDING = np.zeros(VECTOR_BYTES // 4, np.float32)


@Kernel
def _count_outside(part: int, parts: int, limits: np.ndarray, coords: np.ndarray, counts: np.ndarray) -> None:
    """`counts[part]` = how many of the flat `coords` are negative or reach their entry of the cyclic `limits`."""
    first, stop = share((len(coords) + len(limits) - 1) // len(limits), part, parts)
    count = 0
    for start in range(first * len(limits), stop * len(limits), len(limits)):
        for i in range(min(len(limits), len(coords) - start)):
            count += uintp(coords[uintp(start + i)]) >= limits[uintp(i)]
    counts[part] = count


@Kernel
def _cp_entries(
    part: int, parts: int, stacked: np.ndarray, modes: np.ndarray, rank: int, coords: np.ndarray, out: np.ndarray
) -> None:
    """out[e] = Σᵣ λᵣ Πₙ Aₙ[coords[e, n], r], for flat `coords`.

    `stacked` holds the factors as `modes` says, then λ, then padding, so that a vector may run past any row's end.
    """
    first, stop = share(len(out), part, parts)
    order, weights = len(modes), modes[-1, 1] + modes[-1, 0] * rank
    for entry in range(first, stop):
        sums, c = splat(out, 0), 0
        while c < rank:
            term, mode = load(stacked, weights + c), 0
            while mode < order:
                term = term * load(stacked, modes[uintp(mode), 1] + coords[uintp(entry * order + mode)] * rank + c)
                mode += 1
            sums += first_lanes(term, rank - c)
            c += lanes_of(out)
        out[uintp(entry)] = total(sums)


@Kernel
def _tucker_entries(
    part: int, parts: int, stacked: np.ndarray, starts: np.ndarray, ranks: np.ndarray, core: np.ndarray,
    coords: np.ndarray, out: np.ndarray, space: np.ndarray,
) -> None:  # fmt: skip
    """out[e] = core ×ₙ Aₙ[coords[e, n]] over all n. Aₙ is at `stacked[starts[n]]`, with `ranks[n]` columns."""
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


@functools.lru_cache(maxsize=16)
def _limits(shape: tuple[int, ...]) -> np.ndarray:
    return np.array(shape * _REPEATS, np.uintp)


def all_within(coords: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether each row of the integer `coords` is an index into `shape`."""
    counts = np.empty(parts_for(coords.size), np.intp)
    _count_outside(len(counts), _limits(shape), read_only(coords), counts)
    return not any(counts.tolist())


def entries(core: np.ndarray, factors: Sequence[np.ndarray], coords: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` from a Tucker core, or from CP weights, at `coords` of dtype intp."""
    parts = parts_for(len(out) * (core.size + _GATHER_CYCLES * len(factors)))
    if core.ndim < len(factors):
        stacked = np.concatenate([*[factor.ravel() for factor in factors], core, _PADDING])
        _cp_entries(parts, stacked, mode_table(tuple(map(len, factors)), len(core)), len(core), read_only(coords), out)
        return
    starts = np.array([0, *itertools.accumulate([factor.size for factor in factors[:-1]])])
    stacked, space = np.concatenate(factors, axis=None), workspace(parts, core.size, out.dtype)
    _tucker_entries(parts, stacked, starts, np.array(core.shape), read_only(core), read_only(coords), out, space)
