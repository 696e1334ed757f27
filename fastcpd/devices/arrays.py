"""Arrays where they lie, and copies between a device and the host."""

import contextlib
import functools
import math
import sys
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np

from fastcpd.devices.settings import full_precision

Array = Any  # of any library that follows the standard

_DLPACK_CPU = 1
_STANDARD_TYPES = tuple(map(np.dtype, ["d", "f", "D", "F", "?", "i8", "i4", "i2", "i1", "u1", "u2", "u4", "u8"]))
_SINGLE = {np.dtype("d"): np.dtype("f"), np.dtype("D"): np.dtype("F")}
_DEVICES: dict[tuple[type, str], Device] = {}  # on a GPU, finding a device's traits again would rival a product


@dataclass(frozen=True)
class Device:
    """One device of one library, whose namespace is `xp`."""

    xp: Any
    place: Any

    @classmethod
    def of(cls, array: Array) -> Device:
        if (key := (type(array), repr(array.device))) not in _DEVICES:
            _DEVICES[key] = cls(compat.array_namespace(array), array.device)
        return _DEVICES[key]

    @functools.cached_property
    def library(self) -> str:
        return self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]

    def __str__(self) -> str:
        return f"{self.library}'s device {self.place}"

    def working(self) -> contextlib.AbstractContextManager[None]:
        """The context for all work here."""
        return full_precision(self.library, self.place)

    @functools.cached_property
    def has_float64(self) -> bool:
        if self.library == "torch":  # it would make an array of each dtype to find out
            return self.place.type != "mps"
        with self.working():
            return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.place)

    @functools.cached_property
    def _dtypes(self) -> dict[np.dtype, Any]:
        return {dtype: getattr(self.xp, dtype.name) for dtype in _STANDARD_TYPES if hasattr(self.xp, dtype.name)}

    def numpy_dtype(self, own: Any) -> np.dtype | None:
        """NumPy's counterpart of one of the library's dtypes. None for float16, bfloat16 and the like."""
        return next((dtype for dtype, each in self._dtypes.items() if each == own), None)

    def dtype(self, dtype: np.dtype) -> Any:
        """The library's counterpart of a NumPy dtype, in single precision if the device has no other."""
        return self._dtypes[dtype if self.has_float64 else _SINGLE.get(dtype, dtype)]

    def put(self, array: np.ndarray, dtype: np.dtype | None = None) -> Array:
        """A copy here."""
        dtype = dtype or array.dtype
        # PyTorch takes neither read-only arrays nor negative strides.
        return self.xp.asarray(np.array(array, dtype, order="C"), dtype=self.dtype(dtype), device=self.place)

    def get(self, array: Array, dtype: np.dtype | None = None) -> np.ndarray:
        """A C-contiguous, writable array on the host."""
        return np.require(np.from_dlpack(array, device="cpu"), dtype, ["C", "W"])

    def convert(self, array: Array, dtype: np.dtype) -> Array:
        return array if array.dtype == (own := self.dtype(dtype)) else self.xp.astype(array, own)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """An array that Numba's kernels cannot read: one on a device, or one of complex numbers.

    It has the attributes that checks look at. Its `dtype` is NumPy's, and is float32 for narrower floats.
    """

    array: Array
    device: Device
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Array, device: Device | None = None) -> DeviceArray:
        device = device or Device.of(array)
        if (dtype := device.numpy_dtype(array.dtype)) is None:
            dtype = np.dtype(np.complex64 if device.xp.isdtype(array.dtype, "complex floating") else np.float32)
        return cls(array, device, dtype, tuple(array.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> DeviceArray:
        """The transpose of a matrix, or a vector as it is."""
        return DeviceArray(self.array.mT, self.device, self.dtype, self.shape[::-1]) if self.ndim == 2 else self

    @property
    def strides(self) -> tuple[int, ...] | None:
        """In elements. The standard has none, so a library that does not show them is taken to use C order."""
        if hasattr(self.array, "strides"):
            return tuple(stride // self.array.itemsize for stride in self.array.strides)
        return self.array.stride() if hasattr(self.array, "stride") else None

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.array)

    def to_host(self) -> np.ndarray:
        with self.device.working():
            return self.device.get(self.device.convert(self.array, self.dtype))


def is_foreign(value: Any) -> bool:
    """Whether it is an array of a library that has devices: not NumPy, Dask or pydata/sparse."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__") or hasattr(value, "nnz"):
        return False
    return compat.is_array_api_obj(value)


def is_sparse(value: Any) -> bool:
    """Whether it is a sparse PyTorch tensor."""
    return hasattr(value, "to_sparse_coo") and str(value.layout).startswith("torch.sparse")


def in_host_memory(array: Array, device: Device) -> bool:
    """Whether it is on the device where its library puts NumPy's memory."""
    if device.library == "torch":
        return device.place.type == "cpu"
    return array.__dlpack_device__()[0] == _DLPACK_CPU and device.place == device.xp.from_dlpack(np.ones(1, "f")).device


def _why_unreadable(value: Array) -> str | None:
    """What keeps its cells from being read as those of one plain array, if anything does."""
    if compat.is_jax_array(value):
        if isinstance(value, sys.modules["jax"].core.Tracer):
            return "is being traced; call fastcpd outside jit, grad and vmap"
        if (count := len(value.devices())) > 1:
            return f"is sharded over {count} devices, but must lie on one"
    elif compat.is_torch_array(value):
        # DLPack exports such a wrapper, as a MaskedTensor or DTensor is, with memory that does not hold its values.
        if type(value).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            return f"must be a plain tensor, but is a {type(value).__name__}"
        for kind in "meta", "nested", "quantized", "mkldnn":
            if getattr(value, f"is_{kind}"):
                return f"must be a plain tensor, but is {kind}"
    return None


def adopted(value: Array, name: str) -> np.ndarray | DeviceArray:
    """A foreign array as a NumPy view, if it is dense and in host memory. Gradients are not recorded."""
    if reason := _why_unreadable(value):
        raise TypeError(f"{name} {reason}")
    if compat.is_torch_array(value) and (value.requires_grad or value.is_conj() or value.is_neg()):
        value = value.detach().resolve_conj().resolve_neg()
    held = DeviceArray.of(value)
    if held.is_sparse or not in_host_memory(value, held.device):
        return held
    return np.from_dlpack(value) if held.device.numpy_dtype(value.dtype) is not None else held.to_host()


def fetched(value: Any) -> Any:
    """A small array, such as a factor, as NumPy's if it is dense and of another library. Anything else as it is."""
    value = adopted(value, "an array") if is_foreign(value) and not is_sparse(value) else value
    return value.to_host() if type(value) is DeviceArray else value


def in_library_of(like: Any, result: Any) -> Any:
    """A result as an array of the same library as `like`, and on its device."""
    if type(result) is DeviceArray:
        result = result.array
    if not (isinstance(result, np.ndarray) and is_foreign(like)):
        return result
    device = Device.of(like)
    with device.working() if device.library == "jax" else contextlib.nullcontext():  # JAX would round to float32
        if in_host_memory(like, device):
            return device.xp.from_dlpack(np.require(result, requirements="W"))
        return device.put(result)
