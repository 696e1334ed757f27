"""Algebra on factors for users' compiled code: the same workers, on one thread."""

import numpy as np

from fastcpd.kernels.update.bands import BAND, band_starts, write_band
from fastcpd.kernels.update.gram import gram_kernel
from fastcpd.kernels.update.least_squares import SECTIONS, hals_cycle, read_problem
from fastcpd.kernels.update.terms import TERM, unconstrained
from fastcpd.runtime.jit import entry_point, jitable
from fastcpd.runtime.memory import aligned_empty, as_input, workspace

_gram_worker = gram_kernel.worker
jitable(unconstrained)


@entry_point
def gram_matrix(factor: np.ndarray) -> np.ndarray:
    """AᵀA. Unlike BLAS, it starts no threads.

    Parameters
    ----------
    factor : ndarray of shape (Iₙ, rank)
        float32 or float64.

    Returns
    -------
    ndarray of shape (rank, rank)
        Of float64.
    """
    rank, rows = factor.shape[1], as_input(factor.ravel().reshape(factor.shape))
    grams, space = np.zeros((1, rank, rank)), workspace(1, rank * BAND, np.float64)
    _gram_worker(
        0, 1, space, as_input(np.empty(0, TERM)), 0.0, rows, rows, 0.0, np.empty((0, rank), factor.dtype), grams
    )
    return grams[0]


@entry_point
def hals_update(factor: np.ndarray, gram: np.ndarray, mttkrp: np.ndarray, lower: float = 0.0) -> None:
    """One cycle of HALS, in place: minimise over each column of `factor` in turn. Nothing is checked.

    Parameters
    ----------
    factor : ndarray of shape (Iₙ, rank)
        It is overwritten.
    gram : ndarray of shape (rank, rank)
        The elementwise product of the other factors' Gram matrices, in float64. A column whose
        diagonal entry is zero is left as it is.
    mttkrp : ndarray of shape (Iₙ, rank)
    lower : float
        The least value of an entry, or `-np.inf` for no bound.
    """
    rank = factor.shape[1]
    band, terms = aligned_empty(SECTIONS * rank * BAND, np.float64), unconstrained(rank)
    for term in terms:
        term.lower = lower
    for row in band_starts(len(factor), 0, 1):
        read_problem(terms, factor, mttkrp, row, band)
        hals_cycle((gram, np.intp(0)), terms, band)
        write_band(band, row, factor)
