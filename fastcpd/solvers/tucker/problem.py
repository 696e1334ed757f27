"""The Tucker objective.

A state's `factors` are an orthonormal basis for each mode, or None, and then the core.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra.evaluation import model_at
from fastcpd.data.intake import is_dask
from fastcpd.data.observations import observe
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import State
from fastcpd.solvers.tucker.ttm import ContractionTree, as_dense, times
from fastcpd.storage.dense import Bases, Dense
from fastcpd.storage.scans import in_safe_units
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.boxes import box_steps, tiles
from fastcpd.tensors.coo import COO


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

    tensor: Dense | Sparse
    rounding = 16

    def __init__(self, tensor: Any, ranks: Any, observed: Any = None) -> None:
        if is_dask(tensor):
            raise TypeError("tucker needs a tensor that is in memory or memory-mapped, not a Dask array")
        self.data = observe(tensor, observed)
        shape, self.dtype = self.data.tensor.shape, checks.working_dtype(self.data.tensor)
        self.ranks = _checked_ranks(ranks, shape)
        self._check_room(shape)
        super().__init__(in_safe_units(self.data.storage(self.dtype), True))
        if not (self.tensor.complete or self.data.is_sparse):
            checks.room_for_array(shape, self.dtype, "the residual of a Tucker fit with missing cells")
        self.tree = ContractionTree(self.tensor)
        self._misses: tuple[Any, Any] = None, None

    def _check_room(self, shape: tuple[int, ...]) -> None:
        checks.dense_order(len(shape), "the core")
        sizes = list(zip(self.ranks, shape, strict=True))
        core = math.prod(rank or length for rank, length in sizes)
        size = 8 * (3 * core + 12 * sum(length * (rank or 1) for rank, length in sizes))
        if self.data.is_sparse:  # an update holds the core with one mode at full length
            size = max(size, *(3 * core // rank * length * self.dtype.itemsize for rank, length in sizes if rank))
        checks.fits_in_memory(size, f"a fit of ranks {tuple(self.ranks)} to shape {shape}")

    def modes(self, modes: Sequence[int] | None) -> list[int]:
        return [mode for mode, rank in enumerate(self.ranks) if rank] if modes is None else list(modes)

    def best_core(self, bases: Bases) -> np.ndarray:
        """For the data with zeros in its gaps."""
        mode = max(self.modes(None), key=lambda mode: self.ranks[mode] / self.shape[mode])  # shrinks least
        return self.tree.all_but(bases, mode).shrunk(mode, bases[mode])

    def _dense_misses(self, array: np.ndarray, state: State) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        """X - model, a box at a time, with 0 in missing cells."""
        *bases, core = state.factors
        for tile in tiles(self.shape, box_steps(self.shape, 1 << 18)):
            some = core[tuple(rows if basis is None else slice(None) for rows, basis in zip(tile, bases, strict=True))]
            misses = times(some, [None if b is None else b[rows] for rows, b in zip(tile, bases, strict=True)])
            np.subtract(array[tile] if self.scale == 1 else array[tile] * self.scale, misses, out=misses)
            if not self.tensor.complete:
                np.copyto(misses, 0, where=np.isnan(misses))
            yield tile, misses

    def residual(self, state: State) -> float:
        """Where cells are missing, it also keeps what `misses` returns."""
        data, kept = self.data.tensor, None
        if isinstance(data, COO):
            *bases, core = in_dtype(state.factors, checks.FLOAT64)
            model = model_at(core, bases, data.coords, np.empty(data.nnz))
            misses = np.nan_to_num(data.values * np.float64(self.scale) - model)
            elsewhere = 0 if self.data.stored else _squared_model_norm(state) - np.square(model).sum()
            objective = float(np.square(misses).sum() + max(elsewhere, 0))
            if not self.tensor.complete:
                kept = (misses if self.data.stored else misses + model).astype(self.dtype)
        else:
            objective, self._misses = 0.0, (None, None)
            kept = None if self.tensor.complete else np.empty(self.shape, self.dtype)
            for tile, misses in self._dense_misses(data, state):
                objective += sum_of_squares(misses)
                if kept is not None:
                    kept[tile] = misses
        self._misses = state.factors, kept
        return objective

    def misses(self, state: State) -> tuple[Dense | Sparse, float]:
        """X - model on the known cells, as a tensor less that multiple of the model."""
        if self._misses[0] is not state.factors:
            self.residual(state)
        data, kept = self.data.tensor, self._misses[1]
        if isinstance(data, COO):
            return Sparse(data._with_values(kept), self.dtype), float(not self.data.stored)
        return as_dense(kept), 0.0

    def forget(self) -> None:
        """Free the last residual."""
        self._misses = None, None


def _squared_model_norm(state: State) -> float:
    """‖model‖², with the rounding of its bases allowed for."""
    *bases, core = in_dtype(state.factors, checks.FLOAT64)
    return float((times(core, [None if b is None else b.T @ b for b in bases]) * core).sum())
