"""The public kernels for arrays on a device, and for complex ones. They are computed where those lie."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from fastcpd import checks
from fastcpd.devices.arrays import Array, Device, DeviceArray, in_library_of
from fastcpd.output import inverse, write_result
from fastcpd.storage.device import products
from fastcpd.storage.device.given import DeviceDense


def _is_list(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return True
    return not hasattr(value, "shape") and hasattr(value, "append")  # such as PyTorch's ParameterList


def leading_array(value: Any) -> Any:
    """The array that stands for a list of them, or for a model."""
    value = getattr(value, "factors", value)
    while _is_list(value) and len(value):
        value = value[0] if value[-1] is None else value[-1]
    return value


def answers_in_kind[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    """Return a kernel's result in the library, and on the device, of its first argument."""
    first = kernel.__code__.co_varnames[0]

    @functools.wraps(kernel)
    def call(*arguments: Any, **options: Any) -> Any:
        result, like = kernel(*arguments, **options), arguments[0] if arguments else options[first]
        if type(like) is not np.ndarray:
            like = leading_array(like)
        if type(result) is type(like) or result is options.get("out"):
            return result
        return in_library_of(like, result)

    return cast(Kernel, call)


def needed(*arrays: Any) -> bool:
    """Whether any is an array that Numba's kernels cannot read."""
    return DeviceArray in map(type, arrays)


def _device_of(arrays: Sequence[Any], tensor: Any = None) -> Device:
    """Where to work. Matrices may be copied there from the host, but a `tensor` is never moved."""
    devices = [each.device for each in arrays if type(each) is DeviceArray and each.device.library != "numpy"]
    device = tensor.device if tensor is not None else devices[0] if devices else Device.of(np.empty(0))
    for other in devices:
        if other != device:
            raise TypeError(f"some arguments lie on {other}, and others on {device}; move them to one device")
    return device


def _dense(tensor: Any, what: str) -> DeviceArray:
    if type(tensor) is np.ndarray:
        return DeviceArray.of(tensor)
    if type(tensor) is not DeviceArray:
        raise TypeError(f"{what} of a sparse or chunked tensor needs real matrices in host memory")
    if tensor.is_sparse:
        raise TypeError(f"a sparse tensor on {tensor.device} does not support {what}")
    return tensor


def _sent(matrix: Any, device: Device, dtype: np.dtype) -> Array:
    if type(matrix) is DeviceArray and matrix.device == device:
        return device.convert(matrix.array, dtype)
    return device.put(getattr(matrix, "array", matrix), dtype)


def _result(array: Array, device: Device, out: Any) -> Any:
    if out is None:
        return DeviceArray.of(array, device)
    if device.library != "numpy":
        raise TypeError(f"out cannot be used with arrays on {device}")
    return write_result(out, array.shape, array.dtype, (), lambda target: np.copyto(target, array))


def _room(shape: Sequence[int], dtype: np.dtype, device: Device) -> None:
    if device.library == "numpy":
        checks.room_for_array(shape, dtype, "the result")


def _weighted_dtype(arrays: Sequence[Any], weights: Sequence[Any]) -> np.dtype:
    """Weights can make a result complex, but do not change its precision."""
    return np.result_type(checks.result_dtype(*arrays), *(1j for vector in weights if vector.dtype.kind == "c"))


def mttkrp(tensor: Any, factors: list[Any], mode: int, weights: list[Any], out: Any) -> Any:
    """`factors[mode]` is not read, and each vector of `weights` multiplies the columns."""
    tensor = _dense(tensor, "mttkrp")
    device = _device_of([*factors, *weights], tensor)
    dtype = _weighted_dtype([tensor, *factors], weights)
    with device.working():
        sent = [None if other == mode else _sent(factor, device, dtype) for other, factor in enumerate(factors)]
        dense = DeviceDense(tensor, dtype)
        rows = [factor if factor is None else factor.mT for factor in dense.layout.by_axis(sent)]
        result = dense.mttkrp_here(rows, dense.axes[mode]).mT
        for vector in weights:
            result = result * _sent(vector, device, dtype)
        return _result(device.xp.reshape(device.xp.reshape(result, (-1,)), result.shape), device, out)


def multiply_all(tensor: Any, operands: dict[int, Any], out: Any) -> Any:
    """The product with a matrix or a vector for some modes. A vector drops its mode."""
    tensor = _dense(tensor, "mode products")
    device, dtype = _device_of(list(operands.values()), tensor), checks.result_dtype(tensor, *operands.values())
    changed = {mode: operand.shape[:-1] for mode, operand in operands.items()}
    shape = tuple(n for mode, length in enumerate(tensor.shape) for n in changed.get(mode, (length,)))
    _room(shape, dtype, device)
    with device.working():
        dense = DeviceDense(tensor, dtype)
        sent = {mode: _sent(operand, device, dtype) for mode, operand in operands.items()}
        sent = {mode: matrix if matrix.ndim == 2 else matrix[None, :] for mode, matrix in sent.items()}
        product = dense.multiplied([sent.get(mode) for mode in dense.layout.modes]).as_array()
        return _result(device.xp.reshape(product, shape), device, out)


def _of_matrices(
    product: Callable[..., Array], matrices: list[Any], shape: tuple[int, ...], out: Any, weights: Sequence[Any] = ()
) -> Any:
    dtype, matrices = _weighted_dtype(matrices, weights), [*weights, *matrices]
    device = _device_of(matrices)
    _room(shape, dtype, device)
    with device.working():
        array = product(device.xp, [_sent(matrix, device, dtype) for matrix in matrices])
        return _result(device.xp.reshape(array, shape, copy=True if len(matrices) == 1 else None), device, out)


def kron(matrices: list[Any], shape: tuple[int, ...], out: Any) -> Any:
    """The Kronecker product, reshaped. A vector counts as a row."""

    def product(xp: Any, sent: list[Array]) -> Array:
        def pair(a: Array, b: Array) -> Array:
            return xp.reshape(a[:, None, :, None] * b[None, :, None, :], (a.shape[0] * b.shape[0], -1))

        return functools.reduce(pair, [matrix if matrix.ndim == 2 else matrix[None, :] for matrix in sent])

    return _of_matrices(product, matrices, shape, out)


def khatri_rao(matrices: list[Any], weights: list[Any], out: Any) -> Any:
    """Each vector of `weights` multiplies the columns."""

    def product(xp: Any, sent: list[Array]) -> Array:
        rows = [matrix if matrix.ndim == 2 else matrix[None, :] for matrix in sent]
        return functools.reduce(lambda a, b: xp.reshape(a[:, None, :] * b[None, :, :], (-1, a.shape[1])), rows)

    return _of_matrices(product, matrices, (math.prod(map(len, matrices)), matrices[0].shape[1]), out, weights)


def sent_like(like: Any, array: np.ndarray) -> Any:
    """An array of the host, on the device of `like` if that is a `DeviceArray`."""
    if type(like) is not DeviceArray:
        return checks.number_array(array, "model")
    with like.device.working():
        return DeviceArray.of(like.device.put(array), like.device)


def reconstruct(factors: list[Any], out: Any) -> Any:
    """The CP model with unit weights."""

    def product(xp: Any, sent: list[Array]) -> Array:
        return products.reconstruct(xp, [factor.mT for factor in sent])

    return _of_matrices(product, factors, tuple(map(len, factors)), out)


def unfold(tensor: DeviceArray, modes: tuple[int, ...], out: Any) -> Any:
    """The matrix whose rows count the first of `modes`."""
    xp, shape = _dense(tensor, "unfold").device.xp, [tensor.shape[mode] for mode in modes]
    with tensor.device.working():
        matrix = xp.reshape(xp.permute_dims(tensor.array, modes), (shape[0], math.prod(shape[1:])))
        return _result(matrix, tensor.device, out)


def fold(matrix: DeviceArray, modes: tuple[int, ...], shape: tuple[int, ...], out: Any) -> Any:
    """The inverse of `unfold`."""
    xp = _dense(matrix, "fold").device.xp
    with matrix.device.working():
        tensor = xp.permute_dims(xp.reshape(matrix.array, tuple(shape[mode] for mode in modes)), inverse(modes))
        return _result(tensor, matrix.device, out)
