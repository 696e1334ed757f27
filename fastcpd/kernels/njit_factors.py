"""Algebra on factors for users' compiled code: the same workers, on one thread."""

import numpy as np

from fastcpd.kernels.bands import BAND, band_starts, write_band
from fastcpd.kernels.gram import _gram
from fastcpd.kernels.least_squares import _SECTIONS, _hals, _read
from fastcpd.kernels.terms import TERM, unconstrained
from fastcpd.runtime.jit import entry_point, jitable
from fastcpd.runtime.memory import aligned_empty, as_input, workspace

_gram_worker = _gram.worker
jitable(unconstrained)


@entry_point
def gram_matrix(factor: np.ndarray) -> np.ndarray:
    """AᵀA, in float64, of a float32 or float64 matrix. Unlike BLAS, it starts no threads."""
    rank, rows = factor.shape[1], as_input(factor.ravel().reshape(factor.shape))
    grams, space = np.zeros((1, rank, rank)), workspace(1, rank * BAND, np.float64)
    _gram_worker(0, 1, space, np.empty(0, TERM), 0.0, rows, rows, 0.0, np.empty((0, rank), factor.dtype), grams)
    return grams[0]


@entry_point
def hals_update(factor: np.ndarray, gram: np.ndarray, mttkrp: np.ndarray, lower: float = 0.0) -> None:
    """One cycle of HALS, in place: minimise over each column of `factor` in turn. Nothing is checked.

    `gram` is the elementwise product of the other factors' Gram matrices, and `mttkrp` has the
    shape of `factor`. Entries stay at or above `lower`, which may be `-np.inf`. A column whose
    diagonal entry in `gram` is zero is left as it is.
    """
    rank = factor.shape[1]
    band, terms = aligned_empty(_SECTIONS * rank * BAND, np.float64), unconstrained(rank)
    for term in terms:
        term.lower = lower
    for row in band_starts(len(factor), 0, 1):
        _read(terms, factor, mttkrp, row, band)
        _hals((gram, np.intp(0)), terms, band)
        write_band(band, row, factor)
