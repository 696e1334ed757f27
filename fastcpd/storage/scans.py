"""Look through a tensor's values, however it is stored: to refuse, count, sample or rescale them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcpd.storage.base import Cells, Origin, Storage

# ‖X‖² should stay within this power of the largest float, so that products of Gram matrices cannot overflow.
_SAFE_POWER = 0.3
_WIDEST_POWER = 0.75  # for float32 data that cannot be rescaled, whose Gram matrices are in float64 anyway


def _refuse_first(tensor: Storage, first: Callable[[Storage], tuple[Origin, Any] | None], rule: str) -> None:
    def in_whole(part: Storage, origin: Origin) -> tuple[Origin, Any] | None:
        found = first(part)
        return found and (tuple(map(operator.add, found[0], origin, strict=True)), found[1])

    if found := list(filter(None, tensor.map_parts(in_whole))):
        where, value = min(found)
        raise ValueError(f"tensor has {value} at index {where}; {rule}")


def refuse_cells(tensor: Storage, bad: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    """Raise for the first value that is `bad`."""
    _refuse_first(tensor, operator.methodcaller("first_cell", bad), rule)


def refuse_infinity(tensor: Storage) -> None:
    """Raise for the first infinite value."""
    _refuse_first(
        tensor, operator.methodcaller("first_infinite"), "every value must be finite, or NaN if it is missing"
    )


def count_cells(tensor: Storage, chosen: Callable[[np.ndarray], np.ndarray]) -> int:
    """How many stored values are `chosen`."""
    return sum(tensor.map_parts(lambda part, _: sum(int(np.count_nonzero(chosen(v))) for v in part.values())))


def _largest_magnitude(tensor: Storage) -> float:
    refuse_infinity(tensor)
    return max(tensor.map_parts(lambda part, _: part.largest_magnitude()))


def in_safe_units(tensor: Storage, may_scale: bool) -> Storage:
    """The tensor, known to be finite, and scaled by a power of two if its squares need that."""
    most = float(np.finfo(tensor.dtype).max)
    reach = most ** (_SAFE_POWER if may_scale or np.finfo(tensor.dtype).bits == 64 else _WIDEST_POWER)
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


def _drawn_cells(share: float, part: Storage, origin: Origin) -> list[np.ndarray]:
    """The values and indices of that share of the positive cells, drawn by a hash of where they lie in the whole."""
    multipliers = np.random.default_rng(0).integers(1 << 63, size=len(origin), dtype=np.uint64) * 2 + 1
    limit = min(int(share * 2**64), 2**64 - 1)

    def keys(indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        shifted = zip(indices, origin, multipliers, strict=True)
        return [(index.astype(np.uint64) + np.uint64(start)) * multiplier for index, start, multiplier in shifted]

    values, *columns = map(np.concatenate, zip(*part.hashed_cells(keys, limit), strict=True))
    return [values, *(column.astype(np.int64) + start for column, start in zip(columns, origin, strict=True))]


def positive_cells(tensor: Storage, count: int) -> tuple[Cells, np.ndarray]:
    """About `count` cells above zero, the same however the tensor is stored, and their scaled values in float64."""
    share = count / max(count, count_cells(tensor, lambda values: values > 0))
    found = tensor.map_parts(functools.partial(_drawn_cells, share))
    values, *columns = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort(columns[::-1])
    return tuple(column[order] for column in columns), values[order].astype(np.float64) * tensor.scale
