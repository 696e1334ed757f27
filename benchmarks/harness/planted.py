"""Families of planted problems on which alternating least squares crawls or fails. Most are ordinary in spectroscopy.

A family takes a random generator to a `Planted`.
"""

from typing import NamedTuple

import numpy as np
import tensorly


class Planted(NamedTuple):
    tensor: np.ndarray
    rank: int
    nonnegative: bool
    signal: np.ndarray  # the planted model's tensor

    def is_solved_by(self, model):
        """Whether a model is as close to the known entries as the planted one is, or within 1e-8 of exact data."""
        weights, factors = model
        full = tensorly.cp_to_tensor((np.float64(weights), [np.float64(factor) for factor in factors]))
        error, planted, whole = (np.nansum((self.tensor - each) ** 2) for each in (full, self.signal, np.float64(0)))
        return bool(error <= max(planted, 1e-16 * whole))


def plant(rng, factors, weights=None, noise=0.0, dtype="f8", nonnegative=False):
    """`noise` is the standard deviation, as a share of the signal's root mean square."""
    rank = factors[0].shape[1]
    signal = tensorly.cp_to_tensor((np.ones(rank) if weights is None else np.asarray(weights, float), factors))
    tensor = signal + noise * np.sqrt(np.mean(signal**2)) * rng.standard_normal(signal.shape)
    return Planted(tensor.astype(dtype), rank, nonnegative, signal)


def overlapping_peaks(rng, shape=(40, 100, 40), rank=6, **options):
    """Random concentrations of broad Gaussian peaks, whose neighbours have a cosine of 0.9."""
    centres = np.linspace(0.3, 0.7, rank)
    peaks = [np.exp(-((np.linspace(0, 1, n)[:, None] - rng.permutation(centres)) ** 2) / 0.03) for n in shape[1:]]
    return plant(rng, [rng.random((shape[0], rank)), *peaks], **options)


def weak_components(rng, shape=(60, 50, 40), weights=(1, 0.3, 0.1, 0.05, 0.03), **options):
    return plant(rng, [rng.random((n, len(weights))) for n in shape], weights, 0.01, **options)


def offset(rng, level, shape=(40, 30, 20), rank=4, **options):
    """Components of unit variance and noise of 0.01, on a constant baseline."""
    factors = [np.c_[rng.standard_normal((n, rank - 1)), np.ones(n)] for n in shape]
    return plant(rng, factors, [1] * (rank - 1) + [level], 0.01 / level, **options)


def collinear(rng, cosine, shape=(20, 20, 20), rank=5, **options):
    mixing = np.linalg.cholesky((1 - cosine) * np.eye(rank) + cosine).T
    return plant(rng, [np.linalg.qr(rng.standard_normal((n, rank)))[0] @ mixing for n in shape], **options)


def mass_spectra(rng, shape=(15, 40, 1000), rank=13, **options):
    """Two separations and a spectrum of eight lines, with sizes over two decades."""

    def narrow(length, width):
        return np.exp(-(((np.arange(length)[:, None] - rng.uniform(2, length - 2, rank)) / width) ** 2) / 2)

    factors = [narrow(shape[0], 1.5), narrow(shape[1], 3), sum(narrow(shape[2], 1.5) for _ in range(8))]
    return plant(rng, factors, 10 ** rng.uniform(4, 6, rank), nonnegative=True, **options)


FAMILIES = {
    "overlapping peaks": overlapping_peaks,
    "overlapping peaks, 1% noise": lambda rng: overlapping_peaks(rng, noise=0.01),
    "overlapping peaks, nonneg": lambda rng: overlapping_peaks(rng, nonnegative=True),
    "overlapping peaks, float32": lambda rng: overlapping_peaks(rng, noise=0.01, dtype="f4"),
    "weak components": weak_components,
    "weak components, float32": lambda rng: weak_components(rng, dtype="f4"),
    "offset of 1000": lambda rng: offset(rng, 1000),
    "offset of 300, float32": lambda rng: offset(rng, 300, dtype="f4"),
    "cosine 0.99": lambda rng: collinear(rng, 0.99),
    "rank 20 in 10x10x10": lambda rng: plant(rng, [rng.standard_normal((10, 20)) for _ in range(3)]),
    "rank 12 in 8x8x8, positive": lambda rng: plant(rng, [rng.random((8, 12)) for _ in range(3)]),
    "mass spectra, nonneg": mass_spectra,
}
