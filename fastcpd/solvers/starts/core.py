"""A Tucker core that is a little larger than the rank, on which whole fits take about a millisecond."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.checks import doubled
from fastcpd.storage.base import Storage
from fastcpd.storage.dense import conjugated

_SPARE = 2  # vectors beyond the rank, in each mode
_MOST_ROUNDS = 5  # of orthogonal iteration; a component that is still hidden then is about as weak as the noise
_CLEAR_GAP = 10  # in squared singular values, between the last component and the first spare vector
_ROUNDING = 1e-15  # of the largest squared singular value: a smaller one is zero
_BLOCKS = 16  # of rows, in the QR decomposition of a long basis
_SHORT = 8  # rows for each vector, up to which forming M Mᵀ is cheaper than multiplying by M and Mᵀ in turn


def core_shape(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """That of the core which `compress` makes."""
    return tuple(min(length, rank + _SPARE) for length in shape)


def long_modes(shape: Sequence[int], rank: int, room: int) -> list[int]:
    """Those for which the product along all other modes would have over `room` cells."""
    small = core_shape(shape, rank)
    return [mode for mode, length in enumerate(shape) if math.prod(small) // small[mode] * length > room]


def unfolded(array: np.ndarray, mode: int) -> np.ndarray:
    """A matrix with a row for each index of `mode`. Only for arrays that are small enough to copy."""
    return array.swapaxes(0, mode).reshape(array.shape[mode], -1)


def _times_transposed(array: np.ndarray, mode: int, basis: np.ndarray) -> np.ndarray:
    before, after, basis = array.shape[:mode], array.shape[mode + 1 :], basis.conj()
    if after:
        return (basis.T @ array.reshape(math.prod(before), len(basis), -1)).reshape(*before, -1, *after)
    return (array.reshape(-1, len(basis)) @ basis).reshape(*before, -1)


class Core(NamedTuple):
    """A tensor is about `array` times an orthonormal basis in each mode. The slices of `array` fall in size."""

    array: np.ndarray
    bases: list[np.ndarray]
    rank: int  # the highest that it serves
    squared_norm: float  # of the tensor
    eps: float  # of the precision in which it was projected

    def for_rank(self, rank: int) -> Core:
        """The leading part, which is all that a lower rank needs."""
        shape = core_shape(self.array.shape, rank)
        array = np.ascontiguousarray(self.array[tuple(map(slice, shape))])
        bases = [basis[:, :n] for basis, n in zip(self.bases, shape, strict=True)]
        return self._replace(array=array, bases=bases, rank=rank)

    def expanded(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The core's factors as the tensor's."""
        return list(map(np.matmul, self.bases, factors, strict=True))


def _groups(shape: Sequence[int], small: Sequence[int], room: int) -> list[list[int]]:
    """The modes to compress, in groups that one pass over the tensor serves. That leaves the group's modes whole."""
    groups: list[list[int]] = []
    modes = sorted((mode for mode, length in enumerate(small) if length < shape[mode]), key=shape.__getitem__)
    for mode in modes:
        group = [*groups[-1], mode] if groups and mode != modes[-1] else []
        if group and math.prod(shape[m] if m in group else n for m, n in enumerate(small)) <= room:
            groups[-1] = group
        else:
            groups.append([mode])
    return groups


def _iterated(matrix: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Two steps of subspace iteration with M Mᵀ, which is formed if that is cheaper."""
    adjoint = matrix.conj().T
    gram = matrix @ adjoint if len(matrix) <= min(_SHORT * basis.shape[1], matrix.shape[1]) else None
    for _ in range(2):
        basis = np.linalg.qr(matrix @ (adjoint @ basis) if gram is None else gram @ basis)[0]
    return basis


def _orthonormalised(tall: np.ndarray) -> np.ndarray:
    """The Q of its QR decomposition, in place and by blocks of rows. `np.linalg.qr` would make four copies."""
    blocks, triangles = np.array_split(tall, min(_BLOCKS, len(tall) // tall.shape[1])), []
    for block in blocks:
        block[:], triangle = np.linalg.qr(block)
        triangles.append(triangle)
    for block, turn in zip(blocks, np.split(np.linalg.qr(np.vstack(triangles))[0], len(blocks)), strict=True):
        block[:] = block @ turn
    return tall


def compress(tensor: Storage, rank: int, rng: np.random.Generator, room: int) -> Core:
    """Higher-order orthogonal iteration from random bases, until the leading `rank` vectors stand out.

    `room` is the number of cells that a partial product may have. A mode too long for that is iterated on the tensor.
    """
    small, eps = core_shape(tensor.shape, rank), float(np.finfo(tensor.dtype).eps)
    bases: list[Any] = [
        rng.standard_normal((n, k)) if k < n else None for n, k in zip(tensor.shape, small, strict=True)
    ]
    groups = _groups(tensor.shape, small, 0 if tensor.on_device else room) or [[]]
    long, dtype = long_modes(tensor.shape, rank, room), doubled(tensor.dtype)
    for _ in range(_MOST_ROUNDS if len(groups) > 1 or long else 1):
        for group in groups:
            whole = [mode for mode in group if mode not in long]
            for mode in set(group) - set(whole):
                bases[mode] = _orthonormalised(tensor.fibre_gram(mode)(bases[mode].astype(dtype, copy=False)))
            array = tensor.projected(conjugated([None if mode in whole else each for mode, each in enumerate(bases)]))
            array = np.ascontiguousarray(array, dtype)
            for mode in whole:
                matrix = unfolded(array, mode)
                bases[mode] = _iterated(matrix, bases[mode])
                array = _times_transposed(array, mode, bases[mode])
        if group and _has_gap(unfolded(array, group[-1]), rank):
            break
    turned = []
    for mode, basis in enumerate(bases):
        matrix = unfolded(array, mode)
        vectors = np.linalg.eigh(matrix @ matrix.conj().T)[1][:, ::-1]
        array = _times_transposed(array, mode, vectors)
        turned.append(vectors if basis is None else basis @ vectors)
    return Core(array, turned, rank, tensor.squared_norm, eps)


def _has_gap(matrix: np.ndarray, rank: int) -> bool:
    values = np.linalg.eigvalsh(matrix @ matrix.conj().T)[::-1]
    return bool(values[rank] <= max(values[rank - 1] / _CLEAR_GAP, _ROUNDING * values[0]))
