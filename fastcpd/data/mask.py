"""Which cells of a fit's data were known, and their weights, as the fit keeps them."""

import dataclasses
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.tensors.boxes import box_steps, ranges, tiles
from fastcpd.tensors.coo import COO, as_coo, from_sorted

_IN_MEMORY = 4 << 20  # bytes; a larger mask of chunked data is copied to a temporary file, as the data is not in memory
_DISK_SHARE = 0.25  # of the free space for temporary files that one copy may take
_BOX, _LAZY_BOX = 1 << 17, 1 << 24  # cells copied at a time. Each box of a Dask array costs a graph, so they are larger
_PROPORTIONAL = 1e-6  # how far weights may stray from a common pattern, which covers float32's rounding


def _boxes(array: Any) -> Iterator[tuple[slice, ...]]:
    return tiles(array.shape, box_steps(array.shape, _LAZY_BOX if hasattr(array, "numblocks") else _BOX))


def _copied(array: Any, convert: Callable[[np.ndarray], np.ndarray], to_disk: bool) -> Any:
    """A read-only copy of `convert(array)`, made a box at a time. One that no disk here can hold stays lazy."""
    dtype = convert(np.zeros(0, array.dtype)).dtype
    size = math.prod(array.shape) * dtype.itemsize
    to_disk = to_disk and size > _IN_MEMORY
    if to_disk and size > _DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free:
        return convert(array)

    def read(box: tuple[slice, ...]) -> np.ndarray:
        return convert(np.asarray(as_coo(array[box]) or array[box]))

    if to_disk:
        with tempfile.TemporaryFile() as file:  # it has no name, and goes when the map does
            file.writelines(read(box).tobytes() for box in _boxes(array))
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r", shape=array.shape))
    copy = np.empty(array.shape, dtype)
    for box in _boxes(array):
        copy[box] = read(box)
    copy.setflags(write=False)
    return copy


def _unrepeated(array: Any) -> Any:
    """Length 1 along each mode that a view only repeats."""
    strides = getattr(array, "strides", None)
    return array if strides is None else array[tuple(slice(None) if stride else slice(1) for stride in strides)]


def _usable(weights: np.ndarray) -> np.ndarray:
    """The weight of a missing cell is never checked, so one that is not valid becomes 1."""
    return np.where((weights >= 0) & (weights < np.inf), weights, 1).astype(checks.working_dtype(weights))


@dataclass(frozen=True, eq=False, repr=False)
class Mask:
    """What the user said of the cells of a tensor. It owns its arrays, in which length 1 stands for a whole mode.

    Attributes
    ----------
    stored : bool
        Whether the cells that a sparse tensor does not store are missing.
    known : ndarray or None
        False where `observed`, or a weight of 0, hid a cell.
    weights : ndarray or None
        None if they are all 0 or 1.
    cells : COO or None
        The weights of a sparse tensor's entries, where they are not 1.
    """

    stored: bool = False
    known: Any = None
    weights: Any = None
    cells: COO | None = None

    @classmethod
    def of(cls, stored: bool, observed: Any, weights: Any, cells: COO | None, to_disk: bool) -> Mask:
        """A copy of checked arguments. With `to_disk`, large arrays go to temporary files."""
        known = None if observed is None else _copied(_unrepeated(observed), lambda some: some != 0, to_disk)
        if weights is not None:
            weights = _copied(_unrepeated(weights), _usable, to_disk)
            if not weights.all():
                known = _copied(weights, lambda some: some != 0, to_disk) if known is None else known & (weights != 0)
            if not any(((weights[box] != 0) & (weights[box] != 1)).any() for box in _boxes(weights)):
                weights = None
        if cells is not None:
            cells = subset(cells, _usable(cells.values) != 1)
        return cls(stored, known, weights, cells)

    def replace(self, **changes: Any) -> Mask:
        return dataclasses.replace(self, **changes)

    def without_weights(self) -> Mask:
        """Only which cells are missing."""
        return self.replace(weights=None, cells=self.cells and subset(self.cells, self.cells.values == 0))

    def only_weights(self) -> Mask:
        """With no cell missing. Those of weight 0 get weight 1."""
        weights = None if self.weights is None else self.weights + (self.weights == 0)
        return Mask(weights=weights, cells=self.cells and subset(self.cells, self.cells.values != 0))

    def shared_gaps(self, mode: int, shape: tuple[int, ...]) -> Mask:
        """The cells that it hides in every slice of `mode`, for a tensor of `shape` that has other slices."""
        known = None if self.known is None else np.asarray(self.known.any(axis=mode, keepdims=True))
        hidden, cells = self.without_weights().cells, None
        if hidden is not None:
            others, counts = np.unique(np.delete(hidden.coords, mode, axis=1), axis=0, return_counts=True)
            others = others[counts == hidden.shape[mode]]
            slices = np.tile(np.arange(shape[mode]), len(others))
            coords = np.insert(others.repeat(shape[mode], axis=0), mode, slices, axis=1)
            cells = COO(coords, np.zeros(len(coords)), shape) if len(coords) else None
        return Mask(self.stored, None if known is None or known.all() else known, None, cells)

    def shared_weights(self, mode: int, up_to_scale: bool) -> np.ndarray | None:
        """The mean weights of a slice of `mode`, if every slice has them, or a multiple of them. Else None."""
        weights = self.weights
        cuts = ranges(weights.shape[mode], max(1, _BOX * weights.shape[mode] // weights.size))

        def batches() -> Iterator[np.ndarray]:
            return (np.asarray(weights[(*[slice(None)] * mode, rows)], np.float64) for rows in cuts)

        sums, counts = (
            sum(count(batch).sum(axis=mode, keepdims=True) for batch in batches()) for count in (np.abs, np.sign)
        )
        mean, others = sums / np.maximum(counts, 1), tuple(set(range(weights.ndim)) - {mode})
        for batch in batches():
            ratios = batch / np.where(mean > 0, mean, 1)
            least = ratios.min(others, where=batch > 0, initial=np.inf) if up_to_scale else 1
            if (ratios.max(others) > (1 + _PROPORTIONAL) * least).any():
                return None
        return mean


def subset(cells: COO, chosen: np.ndarray) -> COO | None:
    """Those of its entries, or None if there are none."""
    if not chosen.any():
        return None
    indices = cells.indices if chosen.all() else [column[chosen] for column in cells.indices]
    return from_sorted(indices, cells.values[chosen], cells.shape)
