"""The names of a tensor's modes and the labels of their indices, and how two sets of them line up."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fastcpd.tensors.coo import COO, is_data_array

# Each mode's name, in order, and the label of each of its indices, or None if they have only their positions.
Labels = dict[Hashable, np.ndarray | None]
_NAMED = 4


def _coordinate(array: Any) -> np.ndarray:
    """Times keep their zone, which `datetime64` would drop."""
    return np.array(array.to_index() if hasattr(array.dtype, "tz") else array)


def labels_of(tensor: Any) -> Labels | None:
    """Those of a `DataArray`, or of a COO from a table."""
    if not is_data_array(tensor):
        return tensor.labels if isinstance(tensor, COO) else None  # type: ignore[return-value]
    if len(set(tensor.dims)) < len(tensor.dims):
        raise ValueError(f"each dimension needs a name of its own, but they are {list(tensor.dims)}")
    return {name: _coordinate(tensor[name]) if name in tensor.coords else None for name in tensor.dims}


def unnamed(order: int) -> Labels:
    """What stands in for the labels of data that has none."""
    return {f"mode_{mode}": None for mode in range(order)}


def with_labels(coo: COO, labels: Any) -> COO:
    """A COO that nothing else refers to yet, labelled."""
    coo._labels = labels
    return coo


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
    if labels is None or (own := labels_of(value)) is None:
        return value
    check_names(own, labels, name, "tensor", may_lack=not isinstance(value, COO))
    rows = {dim: positions(own[dim], labels[dim], f"{dim!r} in {name}", "tensor") for dim in own}
    moved = {dim: places for dim, places in rows.items() if not isinstance(places, slice)}
    if isinstance(value, COO):
        columns, lengths = dict(zip(own, value._indices, strict=True)), dict(zip(own, value.shape, strict=True))
        coords = [moved[dim][columns[dim]] if dim in moved else columns[dim] for dim in labels]
        return COO(np.transpose(coords), value.values, [lengths[dim] for dim in labels])
    value = value.isel({dim: np.argsort(places) for dim, places in moved.items()})
    return value.expand_dims([dim for dim in labels if dim not in own]).transpose(*labels).data
