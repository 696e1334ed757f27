"""Inputs that nobody has tuned to, drawn from a seed and named as `data.load` reads them."""

import math
import zlib

import numpy as np

CELLS = {"tiny": (8, 2000), "medium": (300_000, 1_500_000), "large": (5_000_000, 15_000_000)}
LONGEST_MODE, HIGHEST_RANK = 10**6, 300
_LARGEST_KHATRI_RAO = 40_000_000  # elements: the peers form it


def _log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _shape(rng, cells):
    """Of order 2 to 6. The logarithm of the size is cut at random, so that some modes are long and some are 1."""
    while True:
        shares = rng.dirichlet(np.full(rng.choice([2, 3, 3, 3, 4, 4, 5, 6]), rng.choice([0.8, 3, 10])))
        shape = [round(length) for length in _log_uniform(rng, *cells) ** shares]
        if max(shape) <= LONGEST_MODE and cells[0] <= math.prod(shape) <= cells[1]:
            return shape


def draw(call, size, number, seed):
    """A label: the call, a shape, a rank, a dtype, a layout and a mode."""
    rng = np.random.default_rng([seed, number, zlib.crc32(f"{call} {size}".encode())])
    shape = _shape(rng, CELLS[size])
    highest = min(8 if size == "tiny" else HIGHEST_RANK, _LARGEST_KHATRI_RAO * min(shape) // math.prod(shape))
    rank = _log_uniform(rng, 1, highest)
    dtype, layout = rng.choice(["f8", "f8", "f8", "f4", "f4", "u2"]), rng.choice(["C", "C", "F", "F", "S"])
    return f"{call} {'x'.join(map(str, shape))} r{rank} {dtype} {layout} {size} mode{rng.integers(len(shape))}"
