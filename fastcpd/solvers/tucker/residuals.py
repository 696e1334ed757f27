"""The residual of a Tucker model, for each kind of data: its squared norm and, if cells are missing, itself."""

from typing import Any, NamedTuple

import numpy as np

from fastcpd.checks import FLOAT64
from fastcpd.data.observations import Observations
from fastcpd.kernels.update.complex_factors import split
from fastcpd.models import TuckerModel, model_at
from fastcpd.solvers.state import State
from fastcpd.solvers.tucker.ttm import ttm
from fastcpd.storage.dense import PIECE, Bases
from fastcpd.storage.device.given import as_dense
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.boxes import box_steps, tiles
from fastcpd.tensors.coo import with_values


class Residual(NamedTuple):
    """X - model on the known cells is `tensor`, less `overlap` times the model."""

    squared_norm: float
    tensor: Any = None
    overlap: float = 0.0


def in_dtype(parts: Bases, dtype: np.dtype) -> tuple[Any, ...]:
    """Bases and a core, converted."""
    return tuple(None if part is None else np.ascontiguousarray(part, dtype) for part in parts)


def sum_of_squares(array: np.ndarray) -> float:
    """The squared norm, summed in float64."""
    flat = split(array.ravel(order="K"))
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64))


def dense_residual(data: Observations, tensor: Any, state: State) -> Residual:
    """It is made a box at a time."""
    array, bases, total = data.tensor, state.factors, 0.0
    kept = None if tensor.complete else np.empty(data.shape, tensor.dtype)
    for tile in tiles(data.shape, box_steps(data.shape, PIECE)):
        pairs = list(zip(tile, bases, strict=True))
        core = state.core[tuple(rows if basis is None else slice(None) for rows, basis in pairs)]
        residuals = ttm(core, [None if basis is None else basis[rows] for rows, basis in pairs])
        np.subtract(array[tile] if tensor.scale == 1 else array[tile] * tensor.scale, residuals, out=residuals)
        if kept is not None:
            np.copyto(residuals, 0, where=np.isnan(residuals))
            kept[tile] = residuals
        total += sum_of_squares(residuals)
    return Residual(total, None if kept is None else as_dense(kept))


def sparse_residual(data: Observations, tensor: Any, state: State) -> Residual:
    """Where absent cells are zeros, the residual there is minus the model."""
    coo, (*bases, core) = data.tensor, in_dtype([*state.factors, state.core], FLOAT64)
    model = model_at(TuckerModel(core, bases), coo.coords, np.empty(coo.nnz))
    residuals, elsewhere = np.nan_to_num(coo.values * np.float64(tensor.scale) - model), 0.0
    if not data.stored:  # the Gram matrices allow for the rounding of the bases
        elsewhere = (ttm(core, [None if b is None else b.T @ b for b in bases]) * core).sum() - np.square(model).sum()
    total = float(np.square(residuals).sum() + max(elsewhere, 0))
    if tensor.complete:
        return Residual(total)
    kept = (residuals if data.stored else residuals + model).astype(tensor.dtype)
    return Residual(total, Sparse(with_values(coo, kept), tensor.dtype), float(not data.stored))


def device_residual(data: Observations, tensor: Any, state: State) -> Residual:
    """It is never stored: each pass over it makes its boxes again."""
    residual = tensor.minus(tensor.tucker_reader(state.core, state.factors))
    return Residual(residual.squared_norm, residual)
