"""The Tucker objective. A state's `factors` are an orthonormal basis for each mode, or None if it is left whole."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.data.chunked.observations import is_dask
from fastcpd.data.device import DeviceData
from fastcpd.data.in_memory import DenseData, SparseData
from fastcpd.data.intake import take_in
from fastcpd.losses.gaussian import SquaredErrorAccuracy
from fastcpd.solvers.objective import Objective
from fastcpd.solvers.state import State
from fastcpd.solvers.tucker.residuals import Residual, dense_residual, device_residual, sparse_residual
from fastcpd.solvers.tucker.ttm import DenseProducts, SparseProducts
from fastcpd.storage.dense import Bases
from fastcpd.storage.scans import in_safe_units
from fastcpd.storage.sparse_ttm import stays_sparse

_METHODS: dict[type, tuple[Any, Any]] = {
    DenseData: (DenseProducts, dense_residual),
    SparseData: (SparseProducts, sparse_residual),
    DeviceData: (DenseProducts, device_residual),
}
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


class Tucker(Objective):
    """Minimise ‖X - model‖² over the known cells, and the Tucker models of these ranks."""

    tensor: Any
    _residual: tuple[Any, Any]  # the core that was last evaluated, and its residual

    def __init__(self, tensor: Any, ranks: Any, observed: Any = None) -> None:
        if is_dask(tensor):
            raise TypeError("tucker needs a tensor that is in memory or memory-mapped, not a Dask array")
        self.data = take_in(tensor, observed, whole=True)
        self.products_of, self._residual_of = _METHODS.get(type(self.data)) or self.data.tensor.refuse("tucker")
        shape, self.dtype = self.data.shape, self.data.dtype
        self.ranks = _checked_ranks(ranks, shape)
        self._check_room(shape)
        self.tensor = in_safe_units(self.data.storage(self.dtype), True)
        self.shape, self.scale, self.squared_norm = shape, self.tensor.scale, self.tensor.squared_norm
        self.accuracy = SquaredErrorAccuracy(self.tensor, _EXACT_ERROR)
        if not self.tensor.complete and self._residual_of is dense_residual:
            checks.room_for_array(shape, self.dtype, "the residual of a Tucker fit with missing cells")
        self.products = self.products_of(self.tensor)
        self.forget()

    def _check_room(self, shape: tuple[int, ...]) -> None:
        checks.dense_order(len(shape), "the core")
        sizes = list(zip(self.ranks, shape, strict=True))
        core = math.prod(rank or length for rank, length in sizes)
        size = checks.doubled(self.dtype).itemsize * (
            _CORE_COPIES * core + _FACTOR_COPIES * sum(length * (rank or 1) for rank, length in sizes)
        )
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
        return self.products.all_but(bases, mode).ttm(mode, bases[mode].conj())

    def evaluate(self, state: State) -> float:
        self.forget()
        self._residual = state.core, self._residual_of(self.data, self.tensor, state)
        return self._residual[1].squared_norm

    def residual(self, state: State) -> Residual:
        """That of the last `evaluate` is kept."""
        if self._residual[0] is not state.core:
            self.evaluate(state)
        return self._residual[1]

    def forget(self) -> None:
        """Free the last residual."""
        self._residual = None, None
