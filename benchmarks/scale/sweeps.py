"""The cost of a sweep, from readings that a fit's callback takes."""

import time

import numpy as np

import fastcpd as fc

from ..harness.timing import TINY


def start_for(tensor, rank):
    rng = np.random.default_rng(0)
    return fc.CPModel(np.ones(rank), [rng.random((length, rank)) for length in tensor.shape])


def per_sweep_of(tensor, rank, sweeps, meter=time.perf_counter, window=None):
    """How far `meter` moves in a sweep after the first, and the fit.

    Each `window` sweeps are one try, and the least counts. By default there is one try.
    """
    readings, sweeps = [], 2 if TINY else sweeps
    fit = fc.cp(
        tensor, rank, init=start_for(tensor, rank), tol=0, max_iter=sweeps, progress=False,
        callback=lambda _: readings.append(meter()),
    )  # fmt: skip
    window = min(window or sweeps, sweeps - 1)
    return np.diff(readings[::window], axis=0).min(axis=0) / window, fit
