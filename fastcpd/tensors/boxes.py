"""Cut a dense tensor, or a model of one, into boxes that are small enough to copy."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastcpd.kernels.dense.reconstruct import reconstruct


def tiles(shape: Sequence[int], steps: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most those lengths that cover a shape."""
    return itertools.product(*map(ranges, shape, steps))


def ranges(length: int, step: int) -> list[slice]:
    """Ranges of at most `step` indices that cover a mode."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def box_steps(shape: Sequence[int], size: int) -> list[int]:
    """The lengths of boxes that are unbroken in C order and hold at most `size` cells."""
    return [max(1, size // math.prod(shape[mode + 1 :])) for mode in range(len(shape))]


def model_tiles(factors: Sequence[np.ndarray]) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """A model with unit weights, in boxes small enough for the cache."""
    shape = [len(factor) for factor in factors]
    for tile in tiles(shape, box_steps(shape, 1 << 17)):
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
