"""The entries of a tensor, from the rows of a pandas table."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.tensors.sorting import first_of_each


def _column(frame: Any, name: Hashable) -> Any:
    found = list(frame.columns).count(name) if isinstance(name, Hashable) else 0
    if found != 1:
        raise ValueError(f"frame has {found or 'no'} columns named {name!r}; its columns are {list(frame.columns)}")
    return frame[name]


def _factorized(column: Any) -> tuple[np.ndarray, Any]:
    codes, labels = (column.cat.codes, column.cat.categories) if hasattr(column, "cat") else column.factorize(sort=True)
    codes = np.asarray(codes)
    if codes.min() < 0:
        raise ValueError(f"column {column.name!r} has no label in row {column.index[codes.argmin()]!r}")
    return codes, labels


def _numbers(column: Any) -> np.ndarray:
    if column.dtype.kind not in "fiub":
        raise TypeError(f"column {column.name!r} must hold real numbers, not {column.dtype}")
    return column.to_numpy(np.float32 if column.dtype == np.float32 else np.float64, na_value=np.nan)


def summable(coords: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows' values, ready to be summed by cell: a NaN becomes 0 if another row of its cell has a value."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    order = np.lexsort(coords.T)
    first = first_of_each([column[order] for column in coords.T])
    cell_is_known = np.logical_or.reduceat(~missing[order], np.flatnonzero(first))
    missing[order] &= cell_is_known[np.cumsum(first) - 1]
    return np.where(missing, 0, values)


def entries_of(frame: Any, modes: Any, values: Any) -> tuple[np.ndarray, np.ndarray, dict[Hashable, np.ndarray]]:
    """The coordinates and the value of each row, and each mode's labels."""
    if not hasattr(frame, "columns") or not hasattr(frame, "iloc"):
        raise TypeError(f"frame must be a pandas DataFrame, not {type(frame).__name__}")
    names = list(checks.sequence(modes, "modes", "column names"))
    columns = [_column(frame, name) for name in names]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"modes must name one or more different columns, but is {names}")
    if not len(frame):
        raise ValueError("frame has no rows")
    codes, labels = zip(*map(_factorized, columns), strict=True)
    numbers = np.ones(len(frame)) if values is None else _numbers(_column(frame, values))
    coords = np.transpose(codes)
    return coords, summable(coords, numbers), dict(zip(names, map(np.array, labels), strict=True))
