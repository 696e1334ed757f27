"""pyttb's solvers on our kernels. The names of the methods' arguments are pyttb's."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyttb
from pyttb.pyttb_utils import get_mttkrp_factors, tt_dimscheck

from fastcpd import checks
from fastcpd.algebra import contractions, unfolding
from fastcpd.compat.handover import instead_of, is_small, require, require_plain
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.threads import serial_kernels
from fastcpd.solvers.cp.normalize import leading_signs
from fastcpd.storage.base import storage
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import sparse_product
from fastcpd.tensors.coo import COO, as_tensor

__all__ = ["accelerate"]

_THREADED_RANK = 32
_BRIEF = 2 * 10**8  # multiplications: a few milliseconds


def accelerate(tensor: Any) -> Any:
    """The same tensor, but one that pyttb's `cp_als` and `tucker_als` run on our kernels.

    Parameters
    ----------
    tensor : pyttb.tensor or pyttb.sptensor

    Returns
    -------
    pyttb.tensor or pyttb.sptensor
        Of a subclass. A dense tensor shares its data with it. A sparse one is checked and sorted
        into a copy.

    Examples
    --------
    >>> import pyttb
    >>> x = fc.compat.pyttb.accelerate(pyttb.tenrand((20, 30, 40)))
    >>> pyttb.cp_als(x, 2, printitn=0)[0].shape
    (20, 30, 40)
    """
    if isinstance(tensor, AcceleratedTensor | AcceleratedSptensor):
        return tensor
    if isinstance(tensor, pyttb.tensor):
        return AcceleratedTensor.holding(tensor.data, tensor.shape)
    if not isinstance(tensor, pyttb.sptensor):
        raise TypeError(f"tensor must be a pyttb.tensor or a pyttb.sptensor, not {type(tensor).__name__}")
    result = AcceleratedSptensor()
    result.subs, result.vals, result.shape = tensor.subs, tensor.vals, tensor.shape
    if tensor.nnz and tensor.vals.dtype.kind in "fiub":
        result._operand()
    return result


def _mttkrp(self: Any, U: Any, n: Any) -> np.ndarray:
    factors = get_mttkrp_factors(U, n, self.ndims)
    require(n >= 0)
    return contractions.mttkrp(self._operand(*(factor for i, factor in enumerate(factors) if i != n)), factors, n)


def _innerprod(self: Any, other: Any) -> float:
    require(isinstance(other, pyttb.ktensor) and other.shape == self.shape)
    factors = other.factor_matrices
    return float(np.einsum("ir,ir,r->", _mttkrp(self, factors, 0), factors[0], other.weights))


def _by_mode(order: int, matrices: Any, dims: Any, exclude_dims: Any) -> dict[int, np.ndarray]:
    """The matrices that `ttm` is asked to multiply by."""
    if not isinstance(matrices, Sequence):
        matrices = [matrices]
    modes, places = tt_dimscheck(order, len(matrices), dims, exclude_dims)
    chosen = {mode: matrices[place] for mode, place in zip(modes.tolist(), places.tolist(), strict=True)}
    require(len(chosen) == len(modes) and all(np.ndim(matrix) == 2 for matrix in chosen.values()))
    return chosen


class AcceleratedTensor(pyttb.tensor):
    """A dense tensor. It keeps nothing between calls, so its data may change."""

    @classmethod
    def holding(cls, data: np.ndarray, shape: tuple[int, ...]) -> "AcceleratedTensor":
        result = cls()
        result.data, result.shape = data, shape
        return result

    def _operand(self, *matrices: Any) -> np.ndarray:
        require_plain(self.data, *matrices)
        return self.data

    innerprod = instead_of(pyttb.tensor.innerprod)(_innerprod)

    @instead_of(pyttb.tensor.mttkrp)
    def mttkrp(self, U: Any, n: int) -> np.ndarray | None:
        if is_small(self.data):
            return None
        rank = get_mttkrp_factors(U, n, self.ndims)[n - 1].shape[-1]
        if rank == 1 and is_small(self.data, 32):  # a matrix times a vector, in cache
            return None
        # At high ranks pyttb's own work leaves BLAS's threads spinning, and a brief kernel would wait for a core.
        crowded = rank >= _THREADED_RANK and self.data.size * rank < _BRIEF
        with serial_kernels() if crowded else contextlib.nullcontext():
            return _mttkrp(self, U, n)

    @instead_of(pyttb.tensor.norm)
    def norm(self) -> float | None:
        if is_small(self.data, 4):
            return None
        data = as_tensor(self.data, 2)
        return math.sqrt(storage(data, checks.working_dtype(data)).squared_norm)

    @instead_of(pyttb.tensor.ttm)
    def ttm(self, matrix: Any, dims: Any = None, exclude_dims: Any = None, transpose: bool = False) -> Any:
        chosen = _by_mode(self.ndims, matrix, dims, exclude_dims)
        matrices = list(chosen.values())
        data = contractions.multi_mode_dot(self._operand(*matrices), matrices, list(chosen), transpose)
        return self.holding(np.asfortranarray(data), data.shape)

    @instead_of(pyttb.tensor.nvecs)
    def nvecs(self, n: int, r: int, flipsign: bool = True) -> np.ndarray:
        """From the Gram matrix of the unfolding's shorter side, where pyttb always takes that of mode `n`."""
        require(n >= 0 and self.data.dtype.kind in "fiub")
        matrix = unfolding.unfold(self.data, n).astype(np.float64, copy=False)
        require(0 < r <= min(matrix.shape) <= 1000)  # beyond that, pyttb's Lanczos method is quicker
        with serial_blas:
            if len(matrix) <= matrix.shape[1]:
                vectors = np.linalg.eigh(matrix @ matrix.T)[1][:, : -r - 1 : -1]
            else:
                vectors = np.linalg.qr(matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, : -r - 1 : -1])[0]
        return np.asfortranarray(vectors * leading_signs(vectors) if flipsign else vectors)


class AcceleratedSptensor(pyttb.sptensor):
    """A sparse tensor that keeps its sorted layouts. So that they stay true, `subs` and `vals` are read-only."""

    subs: np.ndarray
    vals: np.ndarray
    _sorted: tuple[Any, Any] = None, None  # the COO, and the `vals` that show its values

    def _operand(self, *matrices: Any) -> COO:
        """The entries, sorted again if `subs`, `vals` or `shape` has been replaced."""
        require(self.nnz)
        coo, vals = self._sorted
        if coo is None or self.subs is not coo.coords or self.vals is not vals or self.shape != coo.shape:
            coo = COO(self.subs, self.vals.ravel(), self.shape)
            self.subs, self.vals = coo.coords, coo.values[:, None]
            self._sorted = coo, self.vals
        require_plain(coo.values, *matrices)
        return coo

    def __setitem__(self, key: Any, value: Any) -> None:
        self.subs, self.vals = self.subs.copy(), self.vals.copy()
        super().__setitem__(key, value)

    mttkrp = instead_of(pyttb.sptensor.mttkrp)(_mttkrp)
    innerprod = instead_of(pyttb.sptensor.innerprod)(_innerprod)

    @instead_of(pyttb.sptensor.norm)
    def norm(self) -> float:
        coo = self._operand()
        return math.sqrt(storage(coo, coo.dtype).squared_norm)

    @instead_of(pyttb.sptensor.ttm)
    def ttm(self, matrices: Any, dims: Any = None, exclude_dims: Any = None, transpose: bool = False) -> Any:
        """Ours along all modes but one, which is what `tucker_als` asks for."""
        chosen = _by_mode(self.ndims, matrices, dims, exclude_dims)
        coo = self._operand(*chosen.values())
        (mode,) = set(range(self.ndims)) - set(chosen)
        dtype = checks.working_dtype(coo, *chosen.values())
        bases = {other: (matrix if transpose else matrix.T).astype(dtype) for other, matrix in chosen.items()}
        require(all(len(basis) == self.shape[other] and basis.size for other, basis in bases.items()))
        data = sparse_product(Sparse(coo, dtype), [bases.get(other) for other in range(self.ndims)], mode)
        return AcceleratedTensor.holding(np.asfortranarray(data), data.shape)
