"""TensorLy's NumPy back end, with faster versions of the array functions that take most of a fit's time."""

import functools
from typing import Any

import numpy as np
from tensorly.backend.numpy_backend import NumpyBackend

from fastcpd import checks
from fastcpd.compat.fallback import LOW_OVERHEAD, is_small
from fastcpd.compat.tensorly.svd import thin_svd
from fastcpd.runtime.blas import serial_blas
from fastcpd.storage.dense import Dense

_FLOATS = checks.FLOAT32, checks.FLOAT64
_UNTHREADED = 8192  # elements below which BLAS does not wake its threads
_UNTHREADED_PRODUCT = 16 * _UNTHREADED  # the same limit for a matrix product, in multiplications
_HIGHEST_RANK = 256  # a longer side is taken to be a mode, whose products do gain from threads

_NUMPY = NumpyBackend()


def _norm(tensor: Any, order: Any = 2, axis: Any = None) -> Any:
    """The Frobenius norm in one pass. TensorLy's makes two copies of the tensor."""
    if order == 2 and axis is None and type(tensor) in (np.ndarray, np.memmap) and tensor.dtype in _FLOATS:
        if tensor.size < _UNTHREADED:
            return np.sqrt(np.vdot(tensor, tensor))
        if tensor.ndim > 1 and not is_small(tensor, LOW_OVERHEAD):
            return tensor.dtype.type(Dense(checks.real_array(tensor, "tensor"), tensor.dtype).squared_norm ** 0.5)
    return _NUMPY.norm(tensor, order, axis)


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    """Form or apply a Gram matrix on one thread: BLAS's idle threads would spin, and slow our next kernel."""
    if not (type(a) is type(b) is np.ndarray and b.ndim == 2):
        return np.dot(a, b, out)
    rank = b.shape[1]
    is_threaded = a.size * rank >= _UNTHREADED_PRODUCT
    if is_threaded and rank <= _HIGHEST_RANK and (a.shape == (rank, len(b)) or len(a) > len(b) == rank):
        with serial_blas:
            return a.dot(b, out)
    return a.dot(b, out)


def _solve(a: Any, b: Any) -> Any:
    """Solve with a Gram matrix on one thread, for the same reason as in `_dot`."""
    if type(a) is type(b) is np.ndarray and b.size >= _UNTHREADED and len(b) <= _HIGHEST_RANK:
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
    """`numpy.moveaxis` with its checks cached. On tiny tensors, that saves as much time as our own checks take."""
    if type(a) is np.ndarray and type(source) is type(destination) is int:
        return a.transpose(_moved_axes(a.ndim, source, destination))
    return np.moveaxis(a, source, destination)


# A subclass would need a name of its own, and code that asks for the name expects "numpy".
ARRAYS = NumpyBackend()
vars(ARRAYS).update(norm=_norm, svd=_svd, dot=_dot, solve=_solve, moveaxis=_moveaxis)
