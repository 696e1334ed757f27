"""Sparse tensors, named by labels such as "babynames r16" or "200000x150000x1000:3M r16"."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fastcpd as fc

from .timing import TINY

REAL = ["sotu_trigrams", "babynames", "flights5"]


class SparseCase(NamedTuple):
    coords: np.ndarray  # int64, shuffled
    values: np.ndarray
    shape: tuple
    rank: int

    def tensor(self):
        return fc.COO(self.coords, self.values, self.shape)

    def factors(self, rank=None):
        rng = np.random.default_rng(0)
        return [rng.random((length, rank or self.rank)) for length in self.shape]


def _generated(shape, count, rng):
    """About `count` distinct cells. Slices are skewed, as in real counts, and in no order."""
    coords = np.empty((count, len(shape)), np.int64)
    for mode, length in enumerate(shape):
        coords[:, mode] = rng.permutation(length)[(length * rng.random(count) ** 3).astype(int)]
    cells = np.sort(np.ravel_multi_index(coords.T, shape))
    cells = cells[np.diff(cells, prepend=-1) > 0]
    return np.stack(np.unravel_index(cells, shape), axis=1), 1.0 + rng.poisson(1, len(cells))


@functools.lru_cache(maxsize=1)
def load(label):
    name, rank = label.split()[:2]
    rng = np.random.default_rng(0)
    if TINY:
        shape = (9, 8, 7)
        coords, values = _generated(shape, 200, rng)
    elif name in REAL:
        if "FASTCPD_DATA" not in os.environ:
            raise NotImplementedError("FASTCPD_DATA is not set")  # asv's way to skip
        with np.load(Path(os.environ["FASTCPD_DATA"]) / "sparse" / f"{name}.npz") as file:
            coords, values, shape = file["coords"].astype(np.int64), file["values"], tuple(file["shape"].tolist())
    else:
        lengths, millions = name.split(":")
        shape = tuple(map(int, lengths.split("x")))
        coords, values = _generated(shape, int(millions[:-1]) * 10**6, rng)
    order = rng.permutation(len(values))
    return SparseCase(coords[order], values[order], shape, 2 if TINY else int(rank[1:]))
