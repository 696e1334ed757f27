"""pyttb's solvers on our kernels. The names of the methods' arguments are pyttb's."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra import contractions, unfolding
from fastcpd.compat import fallback
from fastcpd.compat.fallback import LOW_OVERHEAD, instead_of, is_small, require, require_mode, require_plain
from fastcpd.data.intake import complete_storage
from fastcpd.extras import importing
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.threads import serial_kernels
from fastcpd.solvers.cp.normalize import leading_signs
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import sparse_product
from fastcpd.tensors.coo import COO, as_tensor

with importing("pyttb", "1.8.2", "The pyttb adapter"):
    import pyttb
    from pyttb.pyttb_utils import get_mttkrp_factors, tt_dimscheck

__all__ = ["accelerate"]

_THREADED_RANK = 32  # from this rank, pyttb's own products wake BLAS's threads
_BRIEF = 2 * 10**8  # multiplications that take a few milliseconds: too few to wait for a core
_IN_CACHE = 32  # times `SMALLEST`: up to this size, pyttb's rank-1 MTTKRP is a matrix-vector product in cache
_DENSE_EIGEN = 1000  # the order of a Gram matrix beyond which pyttb's Lanczos method is quicker than `eigh`


def accelerate(tensor: Any) -> Any:
    """An equal tensor, for which pyttb's `cp_als` and `tucker_als` use our kernels.

    Parameters
    ----------
    tensor : pyttb.tensor or pyttb.sptensor

    Returns
    -------
    pyttb.tensor or pyttb.sptensor
        An instance of a subclass. Dense data is shared. Sparse data is checked, copied and sorted.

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
    with contextlib.suppress(fallback.Declined):  # an empty or complex tensor is left to pyttb
        result._operand()
    return result


def _mttkrp(self: Any, factors: Any, mode: Any) -> np.ndarray:
    factors = fallback.mttkrp_factors(self.shape, factors, mode)
    return contractions.mttkrp(self._operand(*factors), factors, mode)


def _innerprod(self: Any, other: Any) -> float:
    require(isinstance(other, pyttb.ktensor) and other.shape == self.shape)
    factors = other.factor_matrices
    return float(np.einsum("ir,ir,r->", _mttkrp(self, factors, 0), factors[0], other.weights))


def _by_mode(self: Any, matrices: Any, dims: Any, exclude_dims: Any, transpose: bool) -> dict[int, np.ndarray]:
    """The matrix for each mode that `ttm` is asked to multiply along."""
    if not isinstance(matrices, Sequence):
        require(isinstance(matrices, np.ndarray) and len(tt_dimscheck(self.ndims, None, dims, exclude_dims)[0]) == 1)
        matrices = [matrices]
    modes, places = tt_dimscheck(self.ndims, len(matrices), dims, exclude_dims)
    chosen = {mode: matrices[place] for mode, place in zip(modes.tolist(), places.tolist(), strict=True)}
    self._operand(*chosen.values())
    require(len(chosen) == len(modes) and all(matrix.ndim == 2 for matrix in chosen.values()))
    fallback.require_operands(self.shape, chosen, transpose)
    return chosen


class AcceleratedTensor(pyttb.tensor):
    """A dense tensor. It caches nothing, so its data may change between calls."""

    @classmethod
    def holding(cls, data: np.ndarray, shape: tuple[int, ...]) -> AcceleratedTensor:
        result = cls()
        result.data, result.shape = data, shape
        return result

    def _operand(self, *matrices: Any) -> np.ndarray:
        require_plain(self.data, *matrices)
        return self.data

    innerprod = instead_of(pyttb.tensor.innerprod)(_innerprod)

    @instead_of(pyttb.tensor.mttkrp)
    def mttkrp(self, U: Any, n: int) -> np.ndarray | None:
        if is_small(self.data) or self.ndims < 2:
            return None
        factors = fallback.mttkrp_factors(self.shape, get_mttkrp_factors(U, n, self.ndims), n)
        rank = factors[0].shape[1]
        if rank == 1 and is_small(self.data, _IN_CACHE):
            return None
        # BLAS's idle threads spin on the cores, so a brief kernel is quicker on the calling thread alone.
        crowded = rank >= _THREADED_RANK and self.data.size * rank < _BRIEF
        with serial_kernels() if crowded else contextlib.nullcontext():
            result = contractions.mttkrp(self._operand(*factors), factors, n)
        return np.asfortranarray(result, np.float64 if 0 < n < self.ndims - 1 else None)  # as pyttb's is

    @instead_of(pyttb.tensor.norm)
    def norm(self) -> float | None:
        if is_small(self.data, LOW_OVERHEAD) or self.ndims < 2 or not np.can_cast(self.data.dtype, np.float64):
            return None
        data = as_tensor(self.data, 2)
        return math.sqrt(complete_storage(data, checks.working_dtype(data)).squared_norm)

    @instead_of(pyttb.tensor.ttm)
    def ttm(self, matrix: Any, dims: Any = None, exclude_dims: Any = None, transpose: bool = False) -> Any:
        chosen = _by_mode(self, matrix, dims, exclude_dims, transpose)
        data = contractions.multi_mode_dot(self.data, list(chosen.values()), list(chosen), bool(transpose))
        return self.holding(np.asfortranarray(data), data.shape)

    @instead_of(pyttb.tensor.nvecs)
    def nvecs(self, n: int, r: int, flipsign: bool = True) -> np.ndarray:
        """The r leading left singular vectors of X₍ₙ₎, from its smaller Gram matrix. pyttb always uses X₍ₙ₎X₍ₙ₎ᵀ."""
        require_mode(n, self.ndims)
        require(self.data.size and self.data.dtype.kind in "fiub")
        matrix = unfolding.unfold(self.data, n).astype(np.float64, copy=False)
        require(0 < r <= min(matrix.shape) <= _DENSE_EIGEN)
        with serial_blas:
            if len(matrix) <= matrix.shape[1]:
                vectors = np.linalg.eigh(matrix @ matrix.T)[1][:, : -r - 1 : -1]
            else:
                vectors = np.linalg.qr(matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, : -r - 1 : -1])[0]
        return np.asfortranarray(vectors * leading_signs(vectors) if flipsign else vectors)


class AcceleratedSptensor(pyttb.sptensor):
    """A sparse tensor that caches its sorted entries. `subs` and `vals` are read-only, so the cache stays valid."""

    subs: np.ndarray
    vals: np.ndarray
    _sorted: tuple[Any, Any] = None, None  # the COO, and the `vals` array that was made from it

    def _operand(self, *matrices: Any) -> COO:
        """The entries, sorted again if `subs`, `vals` or `shape` has been replaced."""
        require(self.nnz and self.vals.dtype.kind in "fiub")
        coo, vals = self._sorted
        if coo is None or self.subs is not coo.coords or self.vals is not vals or self.shape != coo.shape:
            coo = COO(self.subs, self.vals.ravel(), self.shape)
            vals = coo.values.astype(self.vals.dtype, copy=False)  # integers stay so, unless their sums overflow
            vals = vals if vals is coo.values or np.array_equal(vals, coo.values) else coo.values
            vals.setflags(write=False)
            self.subs, self.vals = coo.coords, vals[:, None]
            self._sorted = coo, self.vals
        require_plain(coo.values, *matrices)
        return coo

    def __setitem__(self, key: Any, value: Any) -> None:
        self.subs, self.vals = self.subs.copy(), self.vals.copy()
        super().__setitem__(key, value)

    innerprod = instead_of(pyttb.sptensor.innerprod)(_innerprod)

    @instead_of(pyttb.sptensor.mttkrp)
    def mttkrp(self, U: Any, n: int) -> np.ndarray:
        return np.asfortranarray(_mttkrp(self, get_mttkrp_factors(U, n, self.ndims), n), np.float64)

    @instead_of(pyttb.sptensor.norm)
    def norm(self) -> float:
        coo = self._operand()
        return math.sqrt(complete_storage(coo, coo.dtype).squared_norm)

    @instead_of(pyttb.sptensor.ttm)
    def ttm(self, matrices: Any, dims: Any = None, exclude_dims: Any = None, transpose: bool = False) -> Any:
        """The product along all modes but one, which is what `tucker_als` asks for. Others are left to pyttb."""
        chosen, coo = _by_mode(self, matrices, dims, exclude_dims, transpose), self._operand()
        require(len(chosen) == self.ndims - 1)
        (mode,) = set(range(self.ndims)) - set(chosen)
        dtype = checks.working_dtype(coo, *chosen.values())
        bases = {other: (matrix if transpose else matrix.T).astype(dtype) for other, matrix in chosen.items()}
        data = sparse_product(Sparse(coo, dtype), [bases.get(other) for other in range(self.ndims)], mode)
        return AcceleratedTensor.holding(np.asfortranarray(data, np.float64), data.shape)
