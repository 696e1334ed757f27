"""The sparse tensor that users build."""

import copy
import functools
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastcpd import checks
from fastcpd.devices.arrays import is_sparse
from fastcpd.tensors.frames import entries_of
from fastcpd.tensors.layouts import Layouts
from fastcpd.tensors.sorting import first_of_each, index_dtype, narrowed, stable_order


def _frozen(array: np.ndarray) -> np.ndarray:
    """A view that, unlike its owner, cannot be made writable again."""
    array.setflags(write=False)
    return array.view()


def check_indexable(order: int, name: str) -> None:
    """Refuse an array whose cells NumPy cannot pick by their coordinates."""
    if order > (most := checks.MOST_DENSE_MODES - 1):
        raise ValueError(f"{name} has {order} modes, but may have at most {most} if it is dense")


class COO:
    """A sparse tensor: values at listed coordinates, and zero elsewhere. It never changes.

    Entries are sorted, and those with equal coordinates are summed. The tensor keeps the
    layouts that `mttkrp` and `cp` sort it into, so only their first call pays for that.

    Parameters
    ----------
    coords : array_like of shape (nnz, N)
        Zero-based.
    values : array_like of shape (nnz,)
        float32 stays float32, and other real numbers become float64.
    shape : sequence of int, optional
        By default, just large enough for `coords`.

    Examples
    --------
    >>> x = fc.COO([[0, 0], [1, 2], [0, 0]], [1, 4, 2])
    >>> x.nnz, x.shape
    (2, (2, 3))
    >>> x.to_dense()
    array([[3., 0., 0.],
           [0., 0., 4.]])
    """

    def __init__(self, coords: ArrayLike, values: ArrayLike, shape: Sequence[int] | None = None) -> None:
        lengths = None if shape is None else checks.shape(shape, least=1)
        places = checks.coordinates(coords, lengths)
        numbers = checks.real_array(values, "values", 1, may_be_empty=True)
        if len(numbers) != len(places):
            raise ValueError(f"values has {len(numbers)} entries, but coords has {len(places)} rows")
        if lengths is None and not len(places):
            raise ValueError("shape is needed when there are no entries")
        self._shape = lengths or tuple(int(column.max()) + 1 for column in places.T)

        indices = [column.astype(index_dtype(length)) for column, length in zip(places.T, self._shape, strict=True)]
        order = stable_order(indices, self._shape)
        for mode, column in enumerate(indices):
            indices[mode] = column.take(order)
        dtype, numbers, new = checks.working_dtype(numbers), numbers.take(order), first_of_each(indices)
        if not new.all():
            numbers = np.add.reduceat(numbers, np.flatnonzero(new), dtype=np.float64)
            indices = [column[new] for column in indices]
        self._hold(indices, numbers.astype(dtype, copy=False))
        # `indices`, `layouts` and `as_given` serve the package, and are not part of the public interface.
        self.as_given = bool(new.all() and (order[1:] > order[:-1]).all())

    def _hold(self, indices: Sequence[np.ndarray], values: np.ndarray) -> None:
        self.indices, self._values = tuple(map(_frozen, indices)), _frozen(values)
        self._labels: dict[Hashable, np.ndarray] | None = None
        self.layouts = Layouts(self.indices, self._values, self._shape)

    @classmethod
    def from_dense(cls, x: ArrayLike) -> COO:
        """The nonzero entries of an array.

        Parameters
        ----------
        x : array_like
            One or more modes of real numbers. NaN counts as nonzero.

        Returns
        -------
        COO

        Examples
        --------
        >>> fc.COO.from_dense([[0, 2], [3, 0]]).coords.tolist()
        [[0, 1], [1, 0]]
        """
        array = checks.real_array(x, "x", min_ndim=1)
        check_indexable(array.ndim, "x")
        indices = np.unravel_index(np.flatnonzero(array != 0), array.shape)  # several times faster than `nonzero`
        return from_sorted(indices, array[indices].astype(checks.working_dtype(array), copy=False), array.shape)

    @classmethod
    def from_frame(cls, frame: Any, modes: Sequence[Hashable], values: Hashable | None = None) -> COO:
        """A tensor from a pandas table, to which each row adds one entry.

        Parameters
        ----------
        frame : pandas.DataFrame
        modes : sequence of column names
            A column for each mode. The mode's `labels` are its distinct values, sorted, or its categories.
        values : column name, optional
            The column to sum. By default rows are counted. A cell is missing only if all its rows are NaN.

        Returns
        -------
        COO

        Examples
        --------
        >>> import pandas as pd
        >>> x = fc.COO.from_frame(pd.DataFrame({"user": ["b", "a", "b"], "day": [1, 2, 1]}), ["user", "day"])
        >>> x.labels["user"].tolist(), x.to_dense().tolist()
        (['a', 'b'], [[0.0, 1.0], [2.0, 0.0]])
        """
        coords, numbers, labels = entries_of(frame, modes, values)
        tensor = cls(coords, numbers, list(map(len, labels.values())))
        tensor._labels = {name: _frozen(each) for name, each in labels.items()}
        return tensor

    @functools.cached_property
    def coords(self) -> np.ndarray:
        """The coordinates, of shape (nnz, N), in C order of the tensor."""
        return _frozen(np.stack(self.indices, axis=1, dtype=np.int64))

    @property
    def values(self) -> np.ndarray:
        """The value at each row of `coords`."""
        return self._values

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each mode."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of modes."""
        return len(self._shape)

    @property
    def dtype(self) -> np.dtype:
        """That of `values`: float32 or float64."""
        return self._values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries. Zeros that were given count."""
        return len(self._values)

    @property
    def labels(self) -> dict[Hashable, np.ndarray] | None:
        """From `from_frame`: each mode's name, in order, and the label of each of its indices."""
        return self._labels and dict(self._labels)

    def to_dense(self, fill: float = 0) -> np.ndarray:
        """The whole array, if it fits in memory.

        Parameters
        ----------
        fill : float
            The value of the absent cells.

        Returns
        -------
        ndarray
        """
        if not isinstance(fill, Real | np.bool_):
            raise TypeError(f"fill must be a number, not {fill!r}")
        check_indexable(self.ndim, "the array")
        checks.room_for_array(self._shape, self.dtype, f"a dense array of shape {self._shape}")
        array = np.full(self._shape, fill, self.dtype) if fill else np.zeros(self._shape, self.dtype)
        places = self.indices[0].astype(index_dtype(array.size + 1))  # NumPy is twice as fast with one index
        for column, length in zip(self.indices[1:], self._shape[1:], strict=True):
            places *= length
            places += column
        array.ravel()[places.astype(np.intp, copy=False)] = self._values
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a COO cannot become an array without a copy")
        return self.to_dense().astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the entries and not the layouts."""
        state = {"_labels": self._labels, "as_given": self.as_given}
        return COO, (np.transpose(self.indices), self._values, self._shape), state

    def __repr__(self) -> str:
        return f"COO(shape={self._shape}, nnz={self.nnz}, dtype={self.dtype})"


def from_sorted(indices: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...]) -> COO:
    """A COO of distinct cells in C order, from arrays that nothing will change. They are not checked."""
    tensor = COO.__new__(COO)
    tensor._shape, tensor.as_given = shape, True
    tensor._hold(narrowed(indices, shape), values)
    return tensor


def with_labels(tensor: COO, labels: Any) -> COO:
    """A COO that nothing else refers to yet, labelled."""
    tensor._labels = labels
    return tensor


def with_values(tensor: COO, values: np.ndarray) -> COO:
    """The same cells, with other values. They are sorted for each mode only once."""
    other = from_sorted(tensor.indices, values, tensor.shape)
    other.layouts = tensor.layouts.with_values(other.values)
    return other


def to_pydata(tensor: COO) -> Any:
    """The same tensor in the `sparse` package, whose arrays Dask and xarray can hold."""
    import sparse  # noqa: PLC0415

    return sparse.COO(tensor.coords.T, tensor.values.copy(), tensor.shape, has_duplicates=False, sorted=True)


def is_data_array(value: Any) -> bool:
    """Whether it is xarray's `DataArray`, without importing that."""
    return hasattr(value, "dims") and hasattr(value, "coords") and hasattr(value, "shape")


def unlabelled(value: Any) -> Any:
    """What a `DataArray` holds, and anything else as it is."""
    return value.data if is_data_array(value) else value


def has_sparse_chunks(value: Any) -> bool:
    """Whether it is a Dask array of sparse arrays."""
    return hasattr(getattr(value, "_meta", None), "nnz")


def absent_value(value: Any) -> float:
    """What a sparse array, or a Dask array of them, holds in the cells that it does not store. 0 for any other."""
    array = getattr(value := unlabelled(value), "_meta", value)
    return getattr(array, "fill_value", 0) if hasattr(array, "nnz") else 0


def keeps_order(value: Any, tensor: COO) -> bool:
    """Whether `tensor`, made from the sparse array `value`, lists its entries in the order that `value` stores them."""
    value = unlabelled(value)
    if getattr(value, "format", "coo") == "coo":
        return tensor.as_given
    if not (isinstance(data := getattr(value, "data", None), np.ndarray) and data.shape == (tensor.nnz,)):
        return False
    numbered = copy.copy(value)  # the conversion to coordinates may itself sort the entries
    numbered.data = np.arange(1.0, tensor.nnz + 1)
    return np.array_equal(cast(COO, as_coo(numbered, any_fill=True)).values, numbered.data)


def as_coo(value: Any, name: str = "tensor", any_fill: bool = False) -> COO | None:
    """`value` as a COO if it is sparse: ours, pyttb's, SciPy's, pydata/sparse's, or PyTorch's on the host.

    Sparse chunks are computed.
    """
    value = unlabelled(value)
    value = value.compute() if has_sparse_chunks(value) else value
    if isinstance(value, COO):
        return value
    if hasattr(value, "subs") and hasattr(value, "vals"):
        return COO(np.reshape(value.subs, (-1, len(value.shape))), np.ravel(value.vals), value.shape)
    if is_sparse(value) and value.is_cpu:
        if value.dense_dim():
            raise TypeError(f"{name} has dense dimensions; pass {name}.to_dense().to_sparse()")
        entries = value.detach().to_sparse_coo().coalesce()
        return COO(entries.indices().T, entries.values(), entries.shape)
    if not hasattr(value, "asformat"):
        return None
    entries = value.asformat("coo")
    if not any_fill and absent_value(entries) != 0:
        raise ValueError(f"{name} has fill_value {entries.fill_value}, but absent entries must be 0")
    coords = entries.coords if hasattr(entries, "coords") else (entries.row, entries.col)
    return COO(np.transpose(coords), entries.data, entries.shape)


def as_tensor(value: Any, min_ndim: int, name: str = "tensor", check: Any = checks.real_array) -> Any:
    """A dense array as `check` gives it, or a COO."""
    sparse = None if type(value) is np.ndarray else as_coo(value, name)
    if sparse is None:
        return check(value if type(value) is np.ndarray else unlabelled(value), name, min_ndim=min_ndim)
    checks.dimensions(sparse.shape, name, min_ndim=min_ndim)
    return sparse
