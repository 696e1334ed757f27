"""A sparse tensor multiplied by the transposes of all Tucker factors but one."""

import math
from collections.abc import Iterator

import numpy as np

from fastcpd import checks
from fastcpd.storage.dense import Bases
from fastcpd.storage.sparse import Sparse
from fastcpd.tensors.boxes import ranges

_COLUMNS = 32  # of one sparse MTTKRP


def _columns(basis: np.ndarray | None, length: int, chosen: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (
        (np.arange(length)[:, None] == chosen).astype(dtype)
        if basis is None
        else np.ascontiguousarray(basis[:, chosen])
    )


def _widths(shape: tuple[int, ...], bases: Bases, mode: int) -> list[int]:
    return [shape[other] if basis is None else basis.shape[1] for other, basis in enumerate(bases) if other != mode]


def sparse_columns(tensor: Sparse, bases: Bases, mode: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The unfolding, in C order, of the product along all modes but one, a few columns at a time.

    They are an MTTKRP with a column for each combination of the other bases' columns.
    """
    widths, others = _widths(tensor.shape, bases, mode), [other for other in range(len(bases)) if other != mode]
    for some in ranges(math.prod(widths), _COLUMNS):
        chosen = zip(others, np.unravel_index(np.arange(some.start, some.stop), widths), strict=True)
        factors = [_columns(bases[other], tensor.shape[other], columns, tensor.dtype) for other, columns in chosen]
        yield some, tensor.mttkrp([*factors[:mode], factors[0], *factors[mode:]], mode)[:, : some.stop - some.start]


def sparse_product(tensor: Sparse, bases: Bases, mode: int) -> np.ndarray:
    """The whole of that product."""
    length, widths = tensor.shape[mode], _widths(tensor.shape, bases, mode)
    checks.room_for_array((length, *widths), tensor.dtype, "the product")
    out = np.empty((length, math.prod(widths)), tensor.dtype)
    for some, columns in sparse_columns(tensor, bases, mode):
        out[:, some] = columns
    return np.moveaxis(out.reshape(length, *widths), 0, mode)
