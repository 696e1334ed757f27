"""Look through a tensor's values, however it is stored: to refuse, count, sample or rescale them."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastcpd.storage.base import Cells, Local, Origin, Storage, in_parts
from fastcpd.storage.dense import Dense
from fastcpd.tensors.boxes import box_steps, slabs, tiles
from fastcpd.tensors.sorting import narrowed


def _values(part: Local) -> Iterator[np.ndarray]:
    """The stored values, in the order of their memory or their file."""
    if isinstance(part, Dense):
        return slabs(part.array.transpose(part.modes), 1 << 18)
    return (values for values, _ in part.pieces())


def _first_cell(bad: Callable[[np.ndarray], np.ndarray], part: Local, origin: Origin) -> tuple[Origin, float] | None:
    if not any(bad(values).any() for values in _values(part)):
        return None
    for values, cells in part.pieces():
        if (found := bad(values)).any():
            place = np.argmax(found, keepdims=True)
            where = tuple(index.item() + start for index, start in zip(cells(place), origin, strict=True))
            return where, values[place].item()
    return None


def refuse_cells(tensor: Storage, bad: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    """Raise for the first value that is `bad`."""
    if found := list(filter(None, in_parts(tensor, functools.partial(_first_cell, bad)))):
        where, value = min(found)
        raise ValueError(f"tensor has {value} at index {where}; {rule}")


def count_cells(tensor: Storage, chosen: Callable[[np.ndarray], np.ndarray]) -> int:
    """How many stored values are `chosen`."""
    return sum(in_parts(tensor, lambda part, _: sum(int(np.count_nonzero(chosen(v))) for v in _values(part))))


def cells_where(tensor: Local, chosen: Callable[[np.ndarray], np.ndarray]) -> tuple[Cells, np.ndarray]:
    """The cells whose values are `chosen`, in C order, and those values."""
    found = []
    for values, cells in tensor.pieces():
        places = np.flatnonzero(chosen(values))
        found.append((values[places], *narrowed(cells(places), tensor.shape)))
    values, *columns = map(np.concatenate, zip(*found, strict=True))
    return tuple(columns), values


def _largest_in(part: Local, _: Origin) -> float:
    extremes = (pick.reduce(values, None, initial=0) for values in _values(part) for pick in (np.fmax, np.fmin))
    return max(abs(float(extreme)) for extreme in extremes)


def refuse_infinity(tensor: Storage) -> None:
    """Raise for the first infinite value."""
    refuse_cells(tensor, np.isinf, "every value must be finite, or NaN if it is missing")


def _largest_magnitude(tensor: Storage) -> float:
    refuse_infinity(tensor)
    return max(in_parts(tensor, _largest_in))


def in_safe_units(tensor: Storage, may_scale: bool) -> Storage:
    """The tensor, known to be finite, and scaled by a power of two if its squares need that."""
    most = float(np.finfo(tensor.dtype).max)
    reach = most ** (0.3 if may_scale or tensor.dtype == np.float64 else 0.75)
    if 1 / reach < tensor.squared_norm < reach or not (largest := _largest_magnitude(tensor)):
        return tensor
    if not may_scale:
        raise ValueError(
            f"tensor's values, up to {largest:.3g}, are too {'large' if largest > 1 else 'small'} for {tensor.dtype} "
            "under this loss and these constraints, which depend on its units; rescale it"
        )
    tensor = tensor.converted(tensor.dtype, math.ldexp(1, min(math.frexp(most)[1] - 1, -math.frexp(largest)[1])))
    if math.sqrt(tensor.squared_norm) / tensor.scale > most:
        raise ValueError(f"tensor's norm is too large for {tensor.dtype}, so no weights could hold it; scale it down")
    return tensor


def _drawn_cells(share: float, part: Local, origin: Origin) -> list[np.ndarray]:
    """The values and indices of that share of the positive cells, drawn by a hash of where they lie in the whole."""
    multipliers = np.random.default_rng(0).integers(1 << 63, size=len(origin), dtype=np.uint64) * 2 + 1
    limit, found = np.uint64(min(int(share * 2**64), 2**64 - 1)), []

    def keys(indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        shifted = zip(indices, origin, multipliers, strict=True)
        return [(index.astype(np.uint64) + np.uint64(start)) * multiplier for index, start, multiplier in shifted]

    if isinstance(part, Dense):  # its cells are too many to list first
        array, by_axis = part.array.transpose(part.modes), part.by_axis(keys(list(map(np.arange, part.shape))))
        for box in tiles(array.shape, box_steps(array.shape, 1 << 16)):
            hashes = functools.reduce(np.add.outer, [each[cut] for each, cut in zip(by_axis, box, strict=True)])
            inside = np.unravel_index(np.flatnonzero((hashes <= limit) & (array[box] > 0)), hashes.shape)
            found.append((array[box][inside], *(inside[axis] + box[axis].start for axis in part.axes)))
    else:
        for values, cells in part.pieces():
            places = np.flatnonzero(values > 0)
            places = places[sum(keys(cells(places))) <= limit]
            found.append((values[places], *cells(places)))
    values, *columns = map(np.concatenate, zip(*found, strict=True))
    return [values, *(column.astype(np.int64) + start for column, start in zip(columns, origin, strict=True))]


def positive_cells(tensor: Storage, count: int) -> tuple[Cells, np.ndarray]:
    """About `count` cells above zero, the same however the tensor is stored, and their scaled values in float64."""
    share = count / max(count, count_cells(tensor, lambda values: values > 0))
    found = in_parts(tensor, functools.partial(_drawn_cells, share))
    values, *columns = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort(columns[::-1])
    return tuple(column[order] for column in columns), values[order].astype(np.float64) * tensor.scale
