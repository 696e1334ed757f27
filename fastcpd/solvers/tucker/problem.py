"""The Tucker objective. A state's `factors` are an orthonormal basis for each mode, or None if it is left whole."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.data.chunked.observations import is_dask
from fastcpd.data.intake import take_in
from fastcpd.losses.gaussian import SquaredErrorAccuracy
from fastcpd.models import TuckerModel, model_at
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import State
from fastcpd.solvers.tucker.ttm import DenseProducts, SparseProducts, as_dense, ttm
from fastcpd.storage.base import Storage
from fastcpd.storage.dense import PIECE, Bases, Dense
from fastcpd.storage.scans import in_safe_units
from fastcpd.storage.sparse import Sparse
from fastcpd.storage.sparse_ttm import stays_sparse
from fastcpd.tensors.boxes import box_steps, tiles
from fastcpd.tensors.coo import with_values

_EXACT_ERROR = 16  # the relative error of an exact fit, in units of eps: the bases are orthonormal only to rounding
_CORE_COPIES, _FACTOR_COPIES = 3, 12  # the most that a sweep holds


def _checked_ranks(ranks: Any, shape: tuple[int, ...]) -> list[Any]:
    ranks = ranks.tolist() if isinstance(ranks, np.ndarray) else ranks
    given = list(ranks) if isinstance(ranks, Sequence) and not isinstance(ranks, str) else [ranks] * len(shape)
    if len(given) != len(shape):
        raise ValueError(f"ranks has {len(given)} entries, but tensor has {len(shape)} modes")
    result = [None if rank is None else checks.integer(rank, f"ranks[{mode}]", 1) for mode, rank in enumerate(given)]
    for mode, (rank, length) in enumerate(zip(result, shape, strict=True)):
        if rank and rank > length:
            raise ValueError(f"ranks[{mode}] is {rank}, but mode {mode} has length {length}")
    if not any(result):
        raise ValueError("ranks leaves every mode whole, so there is nothing to fit")
    return result


def in_dtype(parts: Bases, dtype: np.dtype) -> tuple[Any, ...]:
    """Bases and a core, converted."""
    return tuple(None if part is None else np.ascontiguousarray(part, dtype) for part in parts)


def sum_of_squares(array: np.ndarray) -> float:
    """The squared norm, summed in float64."""
    flat = array.ravel(order="K")
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64))


class Tucker(Objective):
    """Minimise ‖X - model‖² over the known cells, and the Tucker models of these ranks."""

    tensor: Any

    def __init__(self, tensor: Any, ranks: Any, observed: Any = None) -> None:
        if is_dask(tensor):
            raise TypeError("tucker needs a tensor that is in memory or memory-mapped, not a Dask array")
        if isinstance(tensor, Storage):
            tensor.refuse("tucker")
        self.data = take_in(tensor, observed, whole=True)
        shape, self.dtype = self.data.shape, checks.working_dtype(self.data.tensor)
        self.ranks = _checked_ranks(ranks, shape)
        self._check_room(shape)
        self.tensor = in_safe_units(self.data.storage(self.dtype), True)
        self.shape, self.scale, self.squared_norm = shape, self.tensor.scale, self.tensor.squared_norm
        self.accuracy = SquaredErrorAccuracy(self.tensor, _EXACT_ERROR)
        if not (self.tensor.complete or self.data.is_sparse):
            checks.room_for_array(shape, self.dtype, "the residual of a Tucker fit with missing cells")
        self.products_of: Any = SparseProducts if self.data.is_sparse else DenseProducts
        self.products = self.products_of(self.tensor)
        self._residual: tuple[Any, Any] = None, None

    def _check_room(self, shape: tuple[int, ...]) -> None:
        checks.dense_order(len(shape), "the core")
        sizes = list(zip(self.ranks, shape, strict=True))
        core = math.prod(rank or length for rank, length in sizes)
        size = 8 * (_CORE_COPIES * core + _FACTOR_COPIES * sum(length * (rank or 1) for rank, length in sizes))
        for mode in self.modes(None) if self.data.is_sparse else ():  # an update holds one mode at full length
            if stays_sparse(shape, self.ranks, mode, self.data.tensor.nnz):
                product = _CORE_COPIES * self.data.tensor.nnz * math.prod(filter(None, self.ranks))
            else:
                product = core * shape[mode]
            size = max(size, _CORE_COPIES * product // self.ranks[mode] * self.dtype.itemsize)
        checks.fits_in_memory(size, f"a fit of ranks {tuple(self.ranks)} to shape {shape}")

    def modes(self, modes: Sequence[int] | None) -> list[int]:
        return [mode for mode, rank in enumerate(self.ranks) if rank] if modes is None else list(modes)

    def best_core(self, bases: Bases) -> np.ndarray:
        """For the data with zeros in its gaps."""
        mode = max(self.modes(None), key=lambda mode: self.ranks[mode] / self.shape[mode])  # shrinks least
        return self.products.all_but(bases, mode).ttm(mode, bases[mode])

    def _dense_residuals(self, array: np.ndarray, state: State) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        """X - model, a box at a time, with 0 in missing cells."""
        bases, core = state.factors, state.core
        for tile in tiles(self.shape, box_steps(self.shape, PIECE)):
            some = core[tuple(rows if basis is None else slice(None) for rows, basis in zip(tile, bases, strict=True))]
            residuals = ttm(some, [None if b is None else b[rows] for rows, b in zip(tile, bases, strict=True)])
            np.subtract(array[tile] if self.scale == 1 else array[tile] * self.scale, residuals, out=residuals)
            if not self.tensor.complete:
                np.copyto(residuals, 0, where=np.isnan(residuals))
            yield tile, residuals

    def evaluate(self, state: State) -> float:
        """Where cells are missing, it also keeps what `residual` returns."""
        data, kept = self.data.tensor, None
        if self.data.is_sparse:
            *bases, core = in_dtype([*state.factors, state.core], checks.FLOAT64)
            model = model_at(TuckerModel(core, bases), data.coords, np.empty(data.nnz))
            residuals = np.nan_to_num(data.values * np.float64(self.scale) - model)
            elsewhere = 0 if self.data.stored else _squared_model_norm(state) - np.square(model).sum()
            objective = float(np.square(residuals).sum() + max(elsewhere, 0))
            if not self.tensor.complete:
                kept = (residuals if self.data.stored else residuals + model).astype(self.dtype)
        else:
            objective, self._residual = 0.0, (None, None)
            kept = None if self.tensor.complete else np.empty(self.shape, self.dtype)
            for tile, residuals in self._dense_residuals(data, state):
                objective += sum_of_squares(residuals)
                if kept is not None:
                    kept[tile] = residuals
        self._residual = state.core, kept
        return objective

    def residual(self, state: State) -> tuple[Dense | Sparse, float]:
        """X - model on the known cells, as a tensor less that multiple of the model."""
        if self._residual[0] is not state.core:
            self.evaluate(state)
        data, kept = self.data.tensor, self._residual[1]
        if self.data.is_sparse:
            return Sparse(with_values(data, kept), self.dtype), float(not self.data.stored)
        return as_dense(kept), 0.0

    def forget(self) -> None:
        """Free the last residual."""
        self._residual = None, None


def _squared_model_norm(state: State) -> float:
    """‖model‖², with the rounding of its bases allowed for."""
    *bases, core = in_dtype([*state.factors, state.core], checks.FLOAT64)
    return float((ttm(core, [None if b is None else b.T @ b for b in bases]) * core).sum())
