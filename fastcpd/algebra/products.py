"""Outer, Kronecker and Khatri-Rao products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcpd import checks
from fastcpd.algebra import device
from fastcpd.kernels import factors as factor_kernels
from fastcpd.kernels.dense import kronecker
from fastcpd.output import write_result


def _product(
    kernel: Callable[..., Any], matrices: list[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, out: Any
) -> np.ndarray:
    """Run `kernel(matrices, result)`. The matrices are converted only after the result passes the memory check."""

    def fill(result: np.ndarray) -> None:
        kernel([matrix.astype(dtype, copy=False) for matrix in matrices], result)

    return write_result(out, shape, dtype, matrices, fill)


def _kron(matrices: list[np.ndarray], shape: tuple[int, ...], out: Any) -> np.ndarray:
    if device.needed(*matrices):
        return device.kron(matrices, shape, out)
    matrices = matrices if matrices[0].ndim == 2 else [vector[None] for vector in matrices]
    return _product(kronecker.kron, matrices, shape, checks.working_dtype(*matrices), out)


@device.answers_in_kind
def outer(vectors: Sequence[ArrayLike], *, out: np.ndarray | None = None) -> np.ndarray:
    """The tensor with entries vectors[0][i] · vectors[1][j] · …

    Parameters
    ----------
    vectors : sequence of array_like
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray
        With one mode for each vector.

    Examples
    --------
    >>> fc.outer([[1, 2], [3, 4, 5]])
    array([[ 3.,  4.,  5.],
           [ 6.,  8., 10.]])
    """
    checked = checks.arrays(vectors, "vectors", 1)
    return _kron(checked, tuple(map(len, checked)), out)


@device.answers_in_kind
def kron(matrices: Sequence[ArrayLike], *, out: np.ndarray | None = None) -> np.ndarray:
    """The Kronecker product matrices[0] ⊗ matrices[1] ⊗ …

    Parameters
    ----------
    matrices : sequence of array_like
        Of shapes (Iₙ, Jₙ).
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray of shape (∏ Iₙ, ∏ Jₙ)

    Examples
    --------
    >>> fc.kron([[[1, 2]], [[1], [10]]])
    array([[ 1.,  2.],
           [10., 20.]])
    """
    checked = checks.arrays(matrices, "matrices", 2)
    shape = math.prod(map(len, checked)), math.prod([matrix.shape[1] for matrix in checked])
    return _kron(checked, shape, out)


def _khatri_rao(matrices: list[np.ndarray], name: str, weights: Any, out: Any) -> np.ndarray:
    rank, dtype = checks.shared_rank(matrices, name), checks.working_dtype(*matrices)
    vectors = [] if weights is None else [checks.weight_vector(weights, rank)]
    if device.needed(*vectors, *matrices):
        return device.khatri_rao(matrices, vectors, out)
    matrices = [vectors[0][None], *matrices] if vectors else matrices
    return _product(factor_kernels.khatri_rao, matrices, (math.prod(map(len, matrices)), rank), dtype, out)


@device.answers_in_kind
def khatri_rao(
    matrices: Sequence[ArrayLike], weights: ArrayLike | None = None, *, out: np.ndarray | None = None
) -> np.ndarray:
    """The column-wise Kronecker product matrices[0] ⊙ matrices[1] ⊙ …

    Parameters
    ----------
    matrices : sequence of array_like
        Of shapes (Iₙ, rank).
    weights : array_like of shape (rank,), optional
        A multiplier for each column.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray of shape (∏ Iₙ, rank)
        The last matrix's row index varies fastest.

    Examples
    --------
    >>> fc.khatri_rao([[[1, 2], [3, 4]], [[1, 1], [10, 100]]])
    array([[  1.,   2.],
           [ 10., 200.],
           [  3.,   4.],
           [ 30., 400.]])
    """
    return _khatri_rao(checks.arrays(matrices, "matrices", 2), "matrices", weights, out)


@device.answers_in_kind
def khatri_rao_except(
    factors: Sequence[ArrayLike], mode: int, order: str = "F", *, out: np.ndarray | None = None
) -> np.ndarray:
    """The Khatri-Rao product Bₙ of all factors but `factors[mode]`.

    Parameters
    ----------
    factors : sequence of array_like
        A matrix of shape (Iₙ, rank) for every mode.
    mode : int
    order : {"F", "C"}
        "F" gives … ⊙ factors[1] ⊙ factors[0], and "C" the reverse.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray
        A CP model with unit weights has `unfold(X, n, order) == factors[n] @ Bₙ.T`.
    """
    checks.choice(order, "order", ("F", "C"))
    items = checks.array_list(factors, "factors")
    if len(items) < 2:
        raise ValueError("factors must hold at least 2 matrices")
    others = checks.arrays(items, "factors", 2, skip=checks.index(mode, len(items)))
    return _khatri_rao(others[::-1] if order == "F" else others, "factors", None, out)


def identity_tensor(size: int, ndim: int) -> np.ndarray:
    """The tensor with ones on its superdiagonal.

    Parameters
    ----------
    size : int
        The length of every mode.
    ndim : int
        The number of modes.

    Returns
    -------
    ndarray
        Of float64.

    Examples
    --------
    >>> fc.identity_tensor(2, 3).ravel()
    array([1., 0., 0., 0., 0., 0., 0., 1.])
    """
    size, ndim = checks.integer(size, "size", 1), checks.integer(ndim, "ndim", 1)
    checks.dense_order(ndim, "the result")
    checks.fits_in_memory(8 * size**ndim, "the result")
    tensor = np.zeros((size,) * ndim)
    tensor.ravel()[:: sum(size**mode for mode in range(ndim))] = 1
    return tensor
