"""The names of a tensor's modes and the labels of their indices, and how two sets of them line up."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from fastcpd import checks
from fastcpd.tensors.coo import COO, is_data_array

# Each mode's name, in order, and the label of each of its indices, or None if they have only their positions.
Labels = dict[Hashable, np.ndarray | None]
_NAMED = 4  # labels in an error message


def _coordinate(array: Any) -> np.ndarray:
    """Times keep their zone, which `datetime64` would drop."""
    return np.array(array.to_index() if hasattr(array.dtype, "tz") else array)


class Axis(NamedTuple):
    """One dimension of an xarray or pandas object."""

    name: Hashable
    labels: np.ndarray | None
    numbered: bool = False  # whether they are only the numbers that pandas gives an axis with no labels

    def labels_among(self, others: np.ndarray | None) -> np.ndarray | None:
        """Its labels, or None if they are pandas' own numbers and `others` are something else."""
        if self.numbered and others is not None and set(_keys(others)) != set(range(len(others))):
            return None
        return self.labels


def axes_of(value: Any) -> list[Axis]:
    """Those of a `DataArray`, a `DataFrame` or a `Series`, and none for anything else."""
    if is_data_array(value):
        return [Axis(name, _coordinate(value[name]) if name in value.coords else None) for name in value.dims]
    if not hasattr(value, "iloc"):
        return []
    numbered = (type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1) for index in value.axes)
    return [Axis(index.name, np.array(index), plain) for index, plain in zip(value.axes, numbered, strict=True)]


def labels_of(tensor: Any, like: Labels | None = None) -> Labels | None:
    """Those of a `DataArray`, a `DataFrame`, or a COO from a table. A table's axes are matched to those of `like`."""
    if isinstance(tensor, COO):
        return tensor.labels  # type: ignore[return-value]
    if type(tensor) is np.ndarray or not (axes := axes_of(tensor)):
        return None
    names = [axis.name for axis in axes]
    if not is_data_array(tensor):
        if len(axes) != 2:
            return None
        wanted = list(like) if like and len(like) == 2 else None
        if wanted:  # one name in the other's place shows that the table is transposed
            names = wanted[::-1] if wanted[1] == names[0] or wanted[0] == names[1] else wanted
        else:
            names = [
                f"mode_{mode}" if name is None or names[0] == names[1] else name for mode, name in enumerate(names)
            ]
    if len(set(names)) < len(names):
        raise ValueError(f"each dimension needs a name of its own, but they are {names}")
    return {name: axis.labels_among((like or {}).get(name)) for name, axis in zip(names, axes, strict=True)}


def rows_in_order(
    matrix: np.ndarray, axes: list[Axis], name: Hashable, labels: np.ndarray | None, owner: str
) -> np.ndarray:
    """A matrix with those `axes`, turned and sorted to have a row for each of the `labels` of dimension `name`."""
    turned = name is not None and len(axes) == 2 and axes[1].name == name
    rows = positions(labels, axes[turned].labels_among(labels), f"{name!r} in tensor", owner)
    return (matrix.T if turned else matrix)[rows]


def along_mode(matrix: Any, tensor: Any, mode: int, name: str, by_columns: bool = False) -> Any:
    """A labelled vector or matrix, with its rows, or its columns, in the order of one mode of a labelled tensor."""
    if type(tensor) is np.ndarray or not 0 < len(axes := axes_of(matrix)) < 3 or not (labels := labels_of(tensor)):
        return matrix
    array, dimension = checks.real_array(matrix, name), list(labels.items())[mode]
    if by_columns:
        return rows_in_order(array.T, axes[::-1], *dimension, name).T
    return rows_in_order(array, axes, *dimension, name)


def unnamed(order: int) -> Labels:
    """What stands in for the labels of data that has none."""
    return {f"mode_{mode}": None for mode in range(order)}


def is_blank(label: Any) -> bool:
    """Whether it is None, NaN, NaT or pandas' NA, which is neither equal nor unequal to itself."""
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _keys(labels: np.ndarray) -> list[Any]:
    """Values that are equal where labels are: across dtypes and units of time, and from NaN to NaN."""
    return [None if is_blank(label) else label for label in (labels if labels.dtype.kind in "mM" else labels.tolist())]


def listed(items: Any, most: int, show: Callable[[Any], str] = str) -> str:
    """The first few items, and how many are left out."""
    return ", ".join(map(show, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


def _quoted(key: Any) -> str:
    return repr(key) if isinstance(key, str) else str(key)


def absent(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Those of `labels` that are not among `others`."""
    known = set(_keys(others))
    return labels[[key not in known for key in _keys(labels)]]


def positions(labels: np.ndarray | None, among: np.ndarray | None, what: str, owner: str) -> np.ndarray | slice:
    """Where each label is `among` the same ones. If either side has none, indices pair off in order."""
    if labels is None or among is None or (keys := _keys(labels)) == (known := _keys(among)):
        return slice(None)
    faults = [
        f"{fault} {listed(_keys(found), _NAMED, _quoted)}"
        for fault, found in (("it has the unknown", absent(labels, among)), ("it lacks", absent(among, labels)))
        if len(found)
    ]
    if faults:
        raise ValueError(f"the labels of {what} do not match {owner}'s: {'; '.join(faults)}")
    places = {key: place for place, key in enumerate(known)}
    if not len(places) == len(keys) == len(known):
        raise ValueError(f"the labels of {what} repeat, so they must be in the same order as {owner}'s")
    return np.array([places[key] for key in keys])


def check_names(labels: Labels, wanted: Labels, name: str, owner: str, *, may_lack: bool = False) -> None:
    """Refuse dimensions other than those `wanted`, in any order."""
    if not (labels.keys() <= wanted.keys() if may_lack else labels.keys() == wanted.keys()):
        raise ValueError(f"{name} has the dimensions {list(labels)}, but {owner} has {list(wanted)}")


def laid_out(value: Any, labels: Labels | None, name: str) -> Any:
    """A labelled mask or set of weights, in the order of a tensor's `labels`. It may lack dimensions if dense."""
    if labels is None or (own := labels_of(value, labels)) is None:
        return value
    check_names(own, labels, name, "tensor", may_lack=not isinstance(value, COO))
    rows = {dim: positions(own[dim], labels[dim], f"{dim!r} in {name}", "tensor") for dim in own}
    moved = {dim: places for dim, places in rows.items() if not isinstance(places, slice)}
    if isinstance(value, COO):
        columns, lengths = dict(zip(own, value.indices, strict=True)), dict(zip(own, value.shape, strict=True))
        coords = [moved[dim][columns[dim]] if dim in moved else columns[dim] for dim in labels]
        return COO(np.transpose(coords), value.values, [lengths[dim] for dim in labels])
    array: Any = value.data if is_data_array(value) else checks.any_array(value, name)
    for axis, dim in enumerate(own):
        array = array[(*[slice(None)] * axis, np.argsort(moved[dim]))] if dim in moved else array
    array = array.transpose([list(own).index(dim) for dim in labels if dim in own])
    return array[tuple(slice(None) if dim in own else None for dim in labels)]


def indices_of(keys: Any, labels: np.ndarray, name: Hashable) -> np.ndarray:
    """The index of each of `keys` among the labels of dimension `name`."""
    places = {key: place for place, key in enumerate(_keys(labels))}
    if len(places) < len(labels):
        raise ValueError(f"the labels of {name!r} repeat, so they cannot name a cell; give indices instead")
    if len(unknown := absent(keys := np.array(keys), labels)):
        raise ValueError(
            f"the fit has no label {listed(list(dict.fromkeys(_keys(unknown))), _NAMED, _quoted)} in {name!r}"
        )
    return np.array([places[key] for key in _keys(keys)], np.intp)
