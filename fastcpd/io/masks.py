"""A fit's mask, as a saved fit holds it."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.data.mask import Mask
from fastcpd.data.observations import check_broadcasts
from fastcpd.tensors.coo import COO


def mask_record(mask: Mask) -> dict[str, Any]:
    """The keys `stored`, `hidden`, `weights` and `cell_weights`, which docs/files.md describes."""
    hidden, listed = None, mask.without_weights().cells
    if mask.known is not None:
        checks.fits_in_memory(2 * mask.known.size, "saving the fit's mask")
        hidden = [list(mask.known.shape), np.packbits(~np.asarray(mask.known))]
    elif listed:
        hidden = [list(listed.shape), listed.coords]
    record: dict[str, Any] = {"stored": bool(mask.stored), "hidden": hidden}
    if mask.weights is not None:
        record["weights"] = checks.any_array(mask.weights, "the fit's weights")
    if mask.cells:
        record["cell_weights"] = [mask.cells.coords, mask.cells.values]
    return record


def _checked_weights(weights: Any) -> np.ndarray:
    array = checks.real_array(weights, "its weights")
    if not (np.isfinite(array).all() and array.min() >= 0):
        raise ValueError("its weights are not all finite, and zero or more")
    return array


def read_mask(record: dict[str, Any], shape: tuple[int, ...]) -> Mask:
    """The inverse of `mask_record`, checked."""
    checks.choice(record["stored"], "stored", (True, False))
    known = weights = cells = None
    if (hidden := record["hidden"]) is not None:
        lengths, bits = checks.shape(hidden[0], least=1), checks.any_array(hidden[1], "its mask")
        check_broadcasts(lengths, "its mask", shape)
        if bits.ndim == 2:
            cells = COO(bits, np.zeros(len(bits)), shape)
        elif (bits.dtype, bits.shape) == (np.uint8, ((math.prod(lengths) + 7) // 8,)):
            known = np.unpackbits(~bits, count=math.prod(lengths)).reshape(lengths).view(bool)
        else:
            raise ValueError(f"its mask does not suit the shape {lengths}")
    if "weights" in record:
        check_broadcasts((weights := _checked_weights(record["weights"])).shape, "its weights", shape)
    if "cell_weights" in record:
        cells = COO(record["cell_weights"][0], _checked_weights(record["cell_weights"][1]), shape)
    return Mask(record["stored"], known, weights, cells)
