"""The SVD of an unfolding, which is where TensorLy's default starts and Tucker sweeps spend their time."""

import contextlib
from typing import Any

import numpy as np

from fastcpd.runtime.blas import serial_blas

_SMALL = 8192  # elements below which LAPACK is as quick, and runs on one thread
_LARGE = 1 << 20  # elements from which BLAS's threads gain more than their spinning costs the next kernel
_ELONGATED = 4  # the ratio of the sides from which a QR first, and an SVD of its small triangle, saves work
_NEARLY_ORTHONORMAL = 0.1  # the most ‖QQᵀ - I‖ after one round; the second then reaches full accuracy
_SVDResult: Any = type(np.linalg.svd(np.ones((1, 1))))  # the named tuple (U, S, Vh), which NumPy does not export


def _by_cholesky(wide: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The thin SVD by CholeskyQR2: two rounds of Cholesky QR, then the SVD of the triangular factor.

    It is as accurate as LAPACK's Householder QR if the first round leaves the rows nearly
    orthonormal (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya 2015). If not, the result is None.
    """
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        first = np.linalg.cholesky(wide @ wide.T)
        rows = np.linalg.inv(first) @ wide
        gram = rows @ rows.T
        if np.linalg.norm(gram - np.eye(len(gram))) < _NEARLY_ORTHONORMAL:
            second = np.linalg.cholesky(gram)
            u, s, vh = np.linalg.svd(first @ second)
            return u, s, np.linalg.solve(second.T, vh.T).T @ rows
    return None


def thin_svd(matrix: np.ndarray) -> Any:
    """`numpy.linalg.svd(matrix, full_matrices=False)`, up to the signs of the singular vectors."""
    if matrix.size < _SMALL:
        return np.linalg.svd(matrix, full_matrices=False)
    transposed = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if transposed else matrix
    with serial_blas if matrix.size < _LARGE else contextlib.nullcontext():
        found = _by_cholesky(tall.T) if len(tall) >= _ELONGATED * tall.shape[1] else None
        if found:
            u, s, vh = found[2].T, found[1], found[0].T
        else:
            u, s, vh = np.linalg.svd(tall, full_matrices=False)
    return _SVDResult(*map(np.ascontiguousarray, (vh.T, s, u.T) if transposed else (u, s, vh)))
