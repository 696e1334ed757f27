"""The cells that a fit was told to ignore, as a saved fit holds them."""

import functools
import math
import operator
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.data.intake import Masks
from fastcpd.data.observations import check_broadcasts
from fastcpd.fitting.alignment import unpacked_known
from fastcpd.tensors.coo import as_coo, has_sparse_chunks


def packed_mask(hidden: Any, shape: tuple[int, ...]) -> list[Any]:
    """The shape of a fit's mask, which broadcasts to `shape`, and its packed bits. A lazy mask is computed.

    For sparse data, a row of indices for each hidden cell takes the place of the bits.
    """
    if not isinstance(hidden, Masks):
        return [list(shape), hidden]
    masks = [mask for mask in hidden if mask is not None]
    if hidden.observed is None and has_sparse_chunks(hidden.entry_weights):
        weights: Any = as_coo(hidden.entry_weights)
        return [list(shape), weights.coords[weights.values == 0]]
    checks.fits_in_memory(3 * math.prod(np.broadcast_shapes(*map(np.shape, masks))), "saving the fit's mask")
    known = functools.reduce(
        operator.and_, ((np.asarray(as_coo(mask)) if has_sparse_chunks(mask) else mask) != 0 for mask in masks)
    )
    return [list(known.shape), np.packbits(np.asarray(~known))]


def unpacked_mask(record: list[Any], shape: tuple[int, ...]) -> Any:
    """The inverse of `packed_mask`, checked."""
    lengths, bits = checks.shape(record[0], least=1), checks.any_array(record[1], "its mask")
    check_broadcasts(lengths, "its mask", shape)
    if bits.ndim == 2:
        return checks.coordinates(bits, shape).astype(np.intp)
    if (bits.dtype, bits.shape) != (np.uint8, ((math.prod(lengths) + 7) // 8,)):
        raise ValueError(f"its mask does not suit the shape {lengths}")
    return bits if lengths == shape else Masks(unpacked_known(bits, lengths), None)
