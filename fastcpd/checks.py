"""Check and convert what users pass. Code below this point trusts its arguments."""

import functools
import math
import mmap
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastcpd.devices.arrays import DeviceArray, adopted, is_foreign
from fastcpd.kernels.entries import all_within

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FLOATS, _SINGLES = (FLOAT64, FLOAT32), {FLOAT32, np.dtype(np.complex64)}
LONGEST_MODE = 2**63 - 1
_MANY_INDICES = 1 << 16  # below this, checking them a column at a time is too quick to repay a kernel
MOST_DENSE_MODES = 64  # NumPy's limit
_ALWAYS_FITS = 64 << 20  # bytes, fewer than importing Numba takes. It spares small work the search for the limit


def _is_masked(value: Any) -> bool:
    return isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)


def loaded(value: Any, name: str) -> np.ndarray:
    """`value` as an array in memory, which is a masked one if it hides cells. `np.asarray` would drop the mask."""
    if type(value) is np.ndarray:
        return value
    if any(kind.__module__ == "pyttb.tensor" for kind in type(value).__mro__):
        return value.data
    if hasattr(value, "dims") and is_foreign(held := getattr(value, "data", None)):  # xarray would move it
        value = held
    if is_foreign(value):
        value = adopted(value, name)
    if type(value) is DeviceArray:
        kind = "a sparse tensor" if value.is_sparse else "an array"
        raise TypeError(f"{name} must be a dense array in host memory for this call, but is {kind} on {value.device}")
    if hasattr(value, "nnz"):
        raise TypeError(f"{name} must be a dense array, not {type(value).__name__}")
    if getattr(value, "chunks", None):  # Dask, Zarr or HDF5, about to be read whole
        fits_in_memory(value.size * value.dtype.itemsize, f"{name}, as an array in memory,")
        value = value.compute() if hasattr(value, "compute") else value
    if hasattr(value, "iloc") and hasattr(value, "columns") and all(each.kind in "fiub" for each in value.dtypes):
        plain = all(isinstance(each, np.dtype) and each.kind != "b" for each in value.dtypes)
        value = value if plain else value.to_numpy(float, na_value=np.nan)  # else NumPy would get objects
    nested = isinstance(value, list | tuple) and value and not set(map(type, value)) <= {int, float, bool}
    items = [item if hasattr(item, "nnz") else loaded(item, name) for item in value] if nested else None
    try:
        if items:
            array = np.ma.stack(items) if any(map(_is_masked, items)) else np.asarray(items)
        else:
            array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    return array if _is_masked(array) else np.asarray(array)


def any_array(value: Any, name: str) -> np.ndarray:
    """`value` as a plain array of any dtype, copied only if it is not one already."""
    if type(value) is not np.ndarray and type(value := loaded(value, name)) is not np.ndarray:
        raise ValueError(f"{name} has masked entries; only the tensor of a fit may have missing values")
    return value


def dimensions(lengths: tuple[int, ...], name: str, ndim: int | None = None, min_ndim: int = 0) -> None:
    """Refuse a shape with the wrong number of modes."""
    if len(lengths) < min_ndim or ndim not in (None, len(lengths)):
        wanted = {1: "a vector", 2: "a matrix"}[ndim] if ndim else f"a tensor of {min_ndim} or more modes"
        raise ValueError(f"{name} must be {wanted}, but has shape {lengths}")


def is_mapped(value: Any) -> bool:
    """Whether it is an array, or a view of one, whose memory is a mapped file."""
    while hasattr(value, "base"):
        value = value.base
    return isinstance(value, mmap.mmap)


def readable_dtype(
    array: Any, name: str, ndim: int | None = None, min_ndim: int = 0, may_be_empty: bool = False
) -> np.dtype:
    """The type that kernels read an array as. Only its shape and dtype are looked at."""
    dtype = array.dtype
    if dtype.kind not in "fiub":
        raise TypeError(f"{name} must be an array of real numbers, not dtype {dtype}")
    dimensions(array.shape, name, ndim, min_ndim)
    if not (array.size or may_be_empty):
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    if dtype.kind == "f":
        return FLOAT32 if dtype.itemsize <= 4 else FLOAT64
    return dtype.newbyteorder("=")


def is_ready(value: Any) -> bool:
    """Whether kernels read it as it is. In a tiny call, the full checks would cost more than the work."""
    return type(value) is np.ndarray and value.dtype in _FLOATS and value.size > 0 and value.flags.aligned


def real_array(
    value: Any, name: str, ndim: int | None = None, min_ndim: int = 0, may_be_empty: bool = False
) -> np.ndarray:
    """`value` as an array of a type that kernels read."""
    if is_ready(value) and (value.ndim == ndim or (ndim is None and value.ndim >= min_ndim)):
        return value
    array = any_array(value, name)
    if not array.ndim and array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be an array of real numbers, not {type(value).__name__}")
    dtype = readable_dtype(array, name, ndim, min_ndim, may_be_empty)
    if dtype == array.dtype and array.flags.aligned:
        return array
    room_for_array(array.shape, dtype, f"a copy of {name} in {dtype}")
    return array.astype(dtype)


def where_it_lies(value: Any, name: str) -> Any:
    """An array of another library as a NumPy view or, if it is on a device, as a `DeviceArray`. All else as it is."""
    return adopted(value, name) if is_foreign(value) else value


def number_array(value: Any, name: str, ndim: int | None = None, min_ndim: int = 0) -> Any:
    """`real_array`, or a `DeviceArray` for one that is complex or on a device."""
    if is_ready(value) and (value.ndim == ndim or (ndim is None and value.ndim >= min_ndim)):
        return value
    if type(array := where_it_lies(value, name)) is not DeviceArray:
        array = any_array(array, name)
        if array.dtype.kind != "c":
            return real_array(array if array.ndim else value, name, ndim, min_ndim)
        array = DeviceArray.of(array.astype(result_dtype(array), copy=False))
    dimensions(array.shape, name, ndim, min_ndim)
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    return array


def sequence(values: Any, name: str, of: str) -> Iterable[Any]:
    """Refuse what has no items, and text and dicts, whose items are not what was meant."""
    if type(values) not in (list, tuple) and (not np.iterable(values) or isinstance(values, str | bytes | Mapping)):
        raise TypeError(f"{name} must be a sequence of {of}, not {type(values).__name__}")
    return values


def instance(value: Any, kind: type, name: str) -> None:
    """Refuse a value of another class."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")


def function(value: Any, name: str) -> None:
    """Refuse what cannot be called."""
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")


def array_list(values: Any, name: str) -> list[Any]:
    """The items of a non-empty sequence of arrays, not yet checked themselves."""
    items = list(sequence(values, name, "arrays"))
    if not items:
        raise ValueError(f"{name} is empty")
    return items


def arrays(values: Any, name: str, ndim: int, skip: int | None = None, check: Any = number_array) -> list[Any]:
    """Each of `values` but number `skip`, checked."""
    return [
        item if is_ready(item) and item.ndim == ndim else check(item, f"{name}[{i}]", ndim)
        for i, item in enumerate(array_list(values, name))
        if i != skip
    ]


def shared_rank(matrices: Sequence[np.ndarray], name: str) -> int:
    """The number of columns, which must be the same in all."""
    rank = matrices[0].shape[1]
    for matrix in matrices:
        if matrix.shape[1] != rank:
            columns = [each.shape[1] for each in matrices]
            raise ValueError(f"{name} must all have the same number of columns, but have {columns}")
    return rank


def weight_vector(weights: Any, rank: int, name: str = "weights") -> Any:
    """One weight for each component, as `number_array` gives them."""
    vector = number_array(weights, name, 1)
    if len(vector) != rank:
        raise ValueError(f"{name} has {len(vector)} entries, but the factors have {rank} columns")
    return vector


def working_dtype(*arrays: Any) -> np.dtype:
    """float32 if all the arrays are, else float64."""
    for array in arrays:
        if array.dtype != FLOAT32:
            return FLOAT64
    return FLOAT32


def result_dtype(*arrays: Any) -> np.dtype:
    """The same for arrays that may be complex."""
    dtypes = {array.dtype for array in arrays}
    real = FLOAT32 if dtypes <= _SINGLES else FLOAT64
    return np.result_type(real, 1j) if any(dtype.kind == "c" for dtype in dtypes) else real


def doubled(dtype: np.dtype) -> np.dtype:
    """float64, or complex128 for complex numbers."""
    return np.promote_types(dtype, FLOAT64)


def integer(value: Any, name: str, least: int | None = None) -> int:
    """`value` as an int."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, int | np.integer)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = int(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def shape(value: Any, least: int) -> tuple[int, ...]:
    """The length of each of one or more modes."""
    given = sequence(value, "shape", "integers")
    lengths = tuple(integer(length, f"shape[{i}]", least) for i, length in enumerate(given))
    if not lengths or max(lengths) > LONGEST_MODE:
        raise ValueError(f"shape must have one or more lengths, each below 2^63, but is {lengths}")
    return lengths


def first_bad_row(coords: np.ndarray, lengths: Sequence[int], base: int = 0) -> int | None:
    """The first row of numbers that is not an index into a shape, counting from `base`."""
    integers = coords.dtype.kind != "f" and coords.dtype.isnative and coords.flags.aligned and coords.flags.c_contiguous
    if integers and not base and coords.size >= _MANY_INDICES and all_within(coords, tuple(lengths)):
        return None
    bad = np.zeros(len(coords), bool)
    for column, length in zip(coords.T, lengths, strict=True):
        if column.dtype.kind == "f":
            bad |= ~((column >= base) & (column - base < np.float64(length)) & (column == np.floor(column)))
        elif len(column) and not base <= int(column.min()) <= int(column.max()) < length + base:
            bad |= (column < base) | (column >= length + base)
    return int(bad.argmax()) if bad.any() else None


def coordinates(value: Any, lengths: tuple[int, ...] | None) -> np.ndarray:
    """A row of indices for each entry, within `lengths` if those are given. Its dtype may be any real one."""
    array = any_array(value, "coords")
    if array.dtype.kind not in "iuf":
        raise TypeError(f"coords must be an array of integers, not dtype {array.dtype}")
    if lengths and array.shape == (0,):
        array = array.reshape(0, len(lengths))
    if array.ndim != 2 or not array.shape[1] or array.shape[1] != len(lengths or array.T):
        raise ValueError(f"coords must have shape (n, {len(lengths) if lengths else 'N'}), but has shape {array.shape}")
    row = first_bad_row(array, lengths or [LONGEST_MODE] * array.shape[1])
    if row is not None:
        wanted = f"an index into shape {lengths}" if lengths else "a whole number from 0 in each mode"
        raise ValueError(f"coords[{row}] is {array[row].tolist()}, which is not {wanted}")
    return array


def nonnegative_number(value: Any, name: str) -> float:
    """`value` as a float that is neither negative nor NaN."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be zero or more, not {value}")
    return float(value)


def index(value: Any, count: int, name: str = "mode", things: str = "modes") -> int:
    """A possibly negative index into `count` things, counted from 0."""
    number = value if type(value) is int else integer(value, name)
    if not -count <= number < count:
        raise ValueError(f"{name} is {number}, which is out of range for {count} {things}")
    return number % count


def mode(value: Any, count: int, names: Sequence[Hashable], name: str = "mode") -> int:
    """A mode, given by its number or by the name of its dimension."""
    if isinstance(value, int | np.integer) or not (names or isinstance(value, str)):
        return index(value, count, name)
    if not names:
        raise TypeError(f"{name} must be an integer, not {value!r}: the tensor's dimensions have no names")
    if not isinstance(value, Hashable) or value not in names:
        raise ValueError(f"{name} is {value!r}, but the tensor's dimensions are {list(names)}")
    return names.index(value)


def choice(value: Any, name: str, options: tuple[Any, ...]) -> None:
    """Refuse anything but one of `options`."""
    if not isinstance(value, (str, bool, np.bool_)) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


@functools.cache
def memory_limit() -> float:
    """The bytes that this process may use: its container's quota, or else the machine's memory."""
    import proclimits  # noqa: PLC0415 - it would add a twentieth to the time of a small fit in a new process

    quota = proclimits.get_memory_budget()
    return quota.limit if quota else proclimits.get_machine_memory_bytes() or math.inf


def stays_cached(size: int) -> bool:
    """Whether a file of `size` bytes can be expected to stay in the page cache once it is read."""
    return size <= _ALWAYS_FITS or size <= memory_limit() / 2


def fits_in_memory(size: int, what: str) -> None:
    """Refuse work of `size` bytes that the machine cannot hold, before it is killed for trying."""
    if size > _ALWAYS_FITS and size > memory_limit():
        needed = (
            f"about 10^{math.log10(size) - 9:.0f}" if size >= 10**30 else f"{size // 10**9 or round(size / 1e9, 2):,}"
        )
        raise ValueError(f"{what} needs {needed} GB, but this machine has {memory_limit() / 1e9:.4g} GB of memory")


def dense_order(order: int, what: str) -> None:
    """Refuse more modes than an array can have."""
    if order > MOST_DENSE_MODES:
        raise ValueError(f"{what} would have {order} modes, but an array can have at most {MOST_DENSE_MODES}")


def room_for_array(lengths: Sequence[int], dtype: np.dtype, what: str) -> None:
    """Refuse an array that cannot be made."""
    dense_order(len(lengths), what)
    fits_in_memory(math.prod(lengths) * dtype.itemsize, what)


def generator(rng: Any) -> np.random.Generator:
    """A generator from a seed, from a generator, or from fresh entropy."""
    if rng is None or isinstance(rng, np.random.Generator):
        return np.random.default_rng(rng)
    if not isinstance(rng, numbers.Integral):
        raise TypeError(f"rng must be an integer, a numpy.random.Generator or None, not {type(rng).__name__}")
    return np.random.default_rng(integer(rng, "rng", 0))
