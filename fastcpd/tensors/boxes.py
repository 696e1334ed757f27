"""Cut a dense tensor or a CP model into boxes: subtensors given by a slice for each mode."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastcpd.kernels.dense.reconstruct import reconstruct

_MODEL_CELLS = 1 << 17  # in one box of a model: 1 MiB of float64, which stays in cache while it is used


def tiles(shape: Sequence[int], steps: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Boxes that cover `shape`, each at most `steps[n]` long in mode n."""
    return itertools.product(*map(ranges, shape, steps, strict=True))


def ranges(length: int, step: int) -> list[slice]:
    """Ranges of at most `step` indices that cover a mode."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def box_steps(shape: Sequence[int], size: int) -> list[int]:
    """The `steps` for boxes that are contiguous in C order and hold at most `size` cells."""
    return [max(1, size // math.prod(shape[mode + 1 :])) for mode in range(len(shape))]


def model_tiles(factors: Sequence[np.ndarray]) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Each box of the CP model with unit weights, as (slices, dense values)."""
    shape = [len(factor) for factor in factors]
    for tile in tiles(shape, box_steps(shape, _MODEL_CELLS)):
        some = [factor[rows] for factor, rows in zip(factors, tile, strict=True)]
        model = np.empty([len(factor) for factor in some], some[0].dtype)
        reconstruct(some, model.ravel())
        yield tile, model


def slabs(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Views of at most `size` elements that cover `array` in C order."""
    step = size // (array.size // len(array))
    for start in range(0, len(array), step or 1):
        if step:
            yield array[start : start + step]
        else:
            yield from slabs(array[start], size)
