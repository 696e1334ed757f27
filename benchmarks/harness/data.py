"""Tensors, named by labels such as "300x300x300 r16 F f4" or "amino r3"."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyttb
import tensorly.datasets

from .timing import TINY


def _amino():
    if "FASTCPD_DATA" not in os.environ:
        raise NotImplementedError("FASTCPD_DATA is not set")  # asv's way to skip
    return np.load(Path(os.environ["FASTCPD_DATA"]) / "dense" / "amino.npy")


def _collinear():
    """Rank 8, with every pair of columns at cosine 0.9, and 1% noise."""
    rng, mixing = np.random.default_rng(0), np.linalg.cholesky(0.9 + 0.1 * np.eye(8)).T
    factors = [np.linalg.qr(rng.standard_normal((100, 8)))[0] @ mixing for _ in range(3)]
    signal = np.einsum("ir,jr,kr->ijk", *factors)
    return signal + 0.01 * signal.std() * rng.standard_normal(signal.shape)


_NAMED = {
    "amino": _amino,
    "collinear": _collinear,
    "kinetic": lambda: tensorly.datasets.load_kinetic().tensor,
    "pines": lambda: tensorly.datasets.load_indian_pines().tensor,
}


def shrunk(shape):
    return tuple(min(length, 5) if TINY else length for length in shape)


def shape_of(text):
    return shrunk(map(int, text.split("x")))


class Case(NamedTuple):
    tensor: np.ndarray
    rank: int
    nonnegative: bool

    def by_rows(self):
        """The tensor as TensorLy and NumPy like it. Strided data stays, since a copy is part of the work."""
        return np.ascontiguousarray(self.tensor) if self.tensor.flags.forc else self.tensor

    def by_columns(self):
        """A function that gives pyttb's tensor. Again, strided data is converted in each call."""
        if not self.tensor.flags.forc:
            return lambda: pyttb.tensor(self.tensor)
        tensor = pyttb.tensor(self.tensor)
        return lambda: tensor

    def factors(self, seed=0):
        rng = np.random.default_rng(seed)
        dtype = np.float32 if self.tensor.dtype == np.float32 else np.float64
        return [rng.random((length, self.rank), dtype) for length in self.tensor.shape]


def load(label):
    """A shape or a name, "r" and the rank, then any of "F" or "S" (strided), a dtype and "nonneg"."""
    name, rank, *options = label.split()
    dtype = next((option for option in options if option in ("f4", "u1", "u2")), "f8")
    if name in _NAMED:
        tensor = np.asarray(_NAMED[name]())
        tensor = tensor[tuple(map(slice, shrunk(tensor.shape)))]
    elif dtype.startswith("u"):
        tensor = np.random.default_rng(0).integers(0, 256, shape_of(name), dtype)
    else:
        tensor = np.random.default_rng(0).random(shape_of(name), dtype)
    tensor = np.asarray(tensor, dtype, order="F" if "F" in options else "C")
    if "S" in options:  # every second index along one mode of a larger array
        mode = sum(tensor.shape) % tensor.ndim
        tensor = tensor.repeat(2, mode)[(*[slice(None)] * mode, slice(None, None, 2))]
    return Case(tensor, min(int(rank[1:]), 2) if TINY else int(rank[1:]), "nonneg" in options)
