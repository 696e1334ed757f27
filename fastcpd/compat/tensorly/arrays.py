"""TensorLy's NumPy back end, with stand-ins for what else a fit spends its time on."""

import functools
from typing import Any

import numpy as np
from tensorly.backend.numpy_backend import NumpyBackend

from fastcpd import checks
from fastcpd.compat.handover import is_small
from fastcpd.compat.tensorly.svd import thin_svd
from fastcpd.runtime.blas import serial_blas
from fastcpd.storage.dense import Dense

_FLOATS = checks.FLOAT32, checks.FLOAT64
_UNTHREADED = 8192  # elements below which BLAS does not wake its threads
_WIDEST = 256  # the longest side that is taken for a rank

_NUMPY = NumpyBackend()


def _norm(tensor: Any, order: Any = 2, axis: Any = None) -> Any:
    """TensorLy's own makes two copies of the tensor."""
    if order == 2 and axis is None and type(tensor) in (np.ndarray, np.memmap) and tensor.dtype in _FLOATS:
        if tensor.size < _UNTHREADED:
            return np.sqrt(np.vdot(tensor, tensor))
        if tensor.ndim > 1 and not is_small(tensor, 4):
            return tensor.dtype.type(Dense(checks.real_array(tensor, "tensor"), tensor.dtype).squared_norm ** 0.5)
    return _NUMPY.norm(tensor, order, axis)


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    """A Gram matrix, or a product with one, gains less from threads than their spinning costs the next kernel."""
    if not (type(a) is type(b) is np.ndarray and b.ndim == 2):
        return np.dot(a, b, out)
    rank = b.shape[1]
    if a.size * rank >= 16 * _UNTHREADED and rank <= _WIDEST and (a.shape == (rank, len(b)) or len(a) > len(b) == rank):
        with serial_blas:
            return a.dot(b, out)
    return a.dot(b, out)


def _solve(a: Any, b: Any) -> Any:
    """So does a solve with one."""
    if type(a) is type(b) is np.ndarray and b.size >= _UNTHREADED and len(b) <= _WIDEST:
        with serial_blas:
            return np.linalg.solve(a, b)
    return np.linalg.solve(a, b)


def _svd(a: Any, full_matrices: bool = True, *args: Any, **kwargs: Any) -> Any:
    if full_matrices or args or kwargs or type(a) is not np.ndarray or a.ndim != 2 or a.dtype not in _FLOATS:
        return np.linalg.svd(a, full_matrices, *args, **kwargs)
    return thin_svd(a)


@functools.lru_cache(maxsize=256)
def _moved_axes(ndim: int, source: int, destination: int) -> tuple[int, ...]:
    return np.moveaxis(np.broadcast_to(0, range(ndim)), source, destination).shape


def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """NumPy's checks cost more than unfolding a tiny tensor does. Saving them pays for the tests in our stand-ins."""
    if type(a) is np.ndarray and type(source) is type(destination) is int:
        return a.transpose(_moved_axes(a.ndim, source, destination))
    return np.moveaxis(a, source, destination)


# A subclass would need a name of its own, and code that asks for the name expects "numpy".
ARRAYS = NumpyBackend()
vars(ARRAYS).update(norm=_norm, svd=_svd, dot=_dot, solve=_solve, moveaxis=_moveaxis)
