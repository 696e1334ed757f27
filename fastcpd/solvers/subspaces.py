"""Leading left singular vectors of an unfolding that is never formed."""

import math
from collections.abc import Callable

import numpy as np

from fastcpd import checks
from fastcpd.storage.base import Storage

_EXACT = 256  # mode length up to which one pass builds the whole Gram matrix
_POWER_PASSES, _SPARE_VECTORS = 4, 4  # of randomised subspace iteration (Halko, Martinsson and Tropp 2011)
_SHORT, _NEAR_RANK = 64, 4  # up to this length, or multiple of the rank, an exact solve is as quick as an iteration
_FAINT = 1e-6  # an eigenvalue below this share of the largest has lost too many digits to the squaring

TimesGram = Callable[[np.ndarray | None], np.ndarray]


def orthonormal(matrix: np.ndarray) -> np.ndarray:
    """Orthonormal columns, in double precision, that span at least what the matrix does."""
    return np.linalg.qr(matrix.astype(checks.doubled(matrix.dtype), copy=False))[0]


def gaussian(rng: np.random.Generator, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Normal entries in double precision. They are complex if `dtype` is, since real ones might stay real."""
    matrix = rng.standard_normal(shape)
    return matrix + 1j * rng.standard_normal(shape) if dtype.kind == "c" else matrix


def _leading_pairs(gram: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _ritz(times_gram: TimesGram, basis: np.ndarray | None, count: int) -> np.ndarray:
    """The best vectors within a basis, or of all."""
    values, vectors = _leading_pairs(times_gram(None) if basis is None else basis.conj().T @ times_gram(basis), count)
    vectors = vectors if basis is None else basis @ vectors
    for _ in range(2 * (values[-1] < _FAINT * values[0])):  # the map itself squares nothing
        vectors = orthonormal(times_gram(np.ascontiguousarray(vectors, checks.doubled(vectors.dtype))))
    return vectors


def _from_other_side(tensor: Storage, mode: int, count: int) -> np.ndarray | None:
    """Exact, where the unfolding has so few columns that it is no larger than the other methods' workspace."""
    length = tensor.shape[mode]
    width = math.prod(tensor.shape) // length
    if (
        not (count <= width <= _NEAR_RANK * count and length > max(_SHORT, width))
        or (matrix := tensor.unfolding(mode)) is None
    ):
        return None
    values, vectors = _leading_pairs(matrix.conj().T @ matrix, count)
    if not values[-1] > _FAINT * values[0]:
        return None
    basis = matrix @ (vectors / np.sqrt(values))
    return basis @ (1.5 * np.eye(count) - 0.5 * (basis.conj().T @ basis))  # a Newton step restores what squaring lost


def leading_vectors(tensor: Storage, mode: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` of them: exact for a short mode, and by power iteration for a long one."""
    if (vectors := _from_other_side(tensor, mode, count)) is not None:
        return vectors
    length, times_gram = tensor.shape[mode], tensor.fibre_gram(mode)
    if length <= max(_EXACT, count + _SPARE_VECTORS):
        return _ritz(times_gram, None, count)
    checks.fits_in_memory(5 * 8 * length * (count + _SPARE_VECTORS), "a start from singular vectors")
    image = rng.standard_normal((length, count + _SPARE_VECTORS)).astype(tensor.dtype, copy=False)
    for _ in range(_POWER_PASSES - 1):
        image = times_gram(np.linalg.qr(image)[0])
    return _ritz(times_gram, np.linalg.qr(image)[0], count)


def refined_vectors(tensor: Storage, mode: int, old: np.ndarray) -> np.ndarray:
    """Vectors that capture at least as much as `old`: exact for a short mode, and one Krylov step for a long one."""
    if (vectors := _from_other_side(tensor, mode, old.shape[1])) is not None:
        return vectors
    (length, count), times_gram = old.shape, tensor.fibre_gram(mode)
    if length <= max(_SHORT, _NEAR_RANK * count):
        return _ritz(times_gram, None, count)
    krylov = np.hstack([old, times_gram(old.astype(checks.doubled(old.dtype), copy=False))])
    krylov = orthonormal(krylov)
    return _ritz(times_gram, krylov, count)
