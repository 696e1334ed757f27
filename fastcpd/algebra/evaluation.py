"""The entries of a model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcpd import checks
from fastcpd.algebra import device
from fastcpd.algebra.contractions import multiply_all
from fastcpd.devices.arrays import DeviceArray, fetched, in_library_of
from fastcpd.kernels.dense.reconstruct import reconstruct
from fastcpd.kernels.entries import all_within
from fastcpd.models import TuckerModel, as_model, is_fit, is_identity, model_at
from fastcpd.output import write_result
from fastcpd.tensors.labels import Labels, indices_of

_INDEX = np.dtype(np.intp)


@device.answers_in_kind
def to_tensor(model: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """A CP or Tucker model as a dense array.

    Parameters
    ----------
    model : CPModel, TuckerModel, pair or fit
        Or one of TensorLy's or pyttb's. Weights of None are ones.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray
        The length of mode n is the number of rows of factor n.

    Examples
    --------
    >>> fc.to_tensor(fc.CPModel(np.array([2.0]), [np.array([[1.0], [3.0]]), np.array([[1.0], [10.0]])]))
    array([[ 2., 20.],
           [ 6., 60.]])
    """
    checked, like = as_model(model, may_be_complex=True), checks.where_it_lies(device.leading_array(model), "model")
    if isinstance(checked, TuckerModel):
        modes = [mode for mode, factor in enumerate(checked.factors) if not is_identity(factor)] or [0]
        return multiply_all(device.sent_like(like, checked.core), {mode: checked.factors[mode] for mode in modes}, out)
    weights, factors = checked
    shape = tuple(map(len, factors))
    shortest = shape.index(min(shape))
    factors[shortest] = factors[shortest] * weights
    if type(like) is DeviceArray or weights.dtype.kind == "c":
        return device.reconstruct([device.sent_like(like, factor) for factor in factors], out)
    return write_result(out, shape, weights.dtype, factors, lambda result: reconstruct(factors, result.ravel()))


def _checked_coords(coords: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`coords` as valid indices. A kernel checks them, since at low ranks NumPy's check would double the time."""
    ready = type(coords) is np.ndarray and coords.dtype == _INDEX and coords.shape[1:] == (len(shape),)
    if ready and coords.flags.aligned and all_within(coords, shape):
        return coords
    return np.require(checks.coordinates(fetched(coords), shape), _INDEX, ["C", "A"])


def _labelled_coords(table: Any, labels: Labels) -> np.ndarray:
    """A table of labels as an array of indices, with a row for each cell."""
    if lacking := [name for name in labels if name not in table.columns]:
        raise ValueError(f"coords needs a column for each of the fit's modes, but lacks {lacking}")
    columns = [table[name] if known is None else indices_of(table[name], known, name) for name, known in labels.items()]
    return np.transpose(columns)


@device.answers_in_kind
def predict(model: Any, coords: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
    """A CP or Tucker model's entries at `coords`, without forming the tensor.

    Parameters
    ----------
    model : CPModel, TuckerModel, pair or fit
        As for `to_tensor`. A fit predicts the data's expected value under its loss.
    coords : array_like of shape (n, N)
        Zero-based indices, one row for each cell. A labelled fit also takes a pandas table of
        labels, with a column named for each mode.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray of shape (n,)

    Examples
    --------
    >>> model = fc.CPModel(np.array([2.0]), [np.array([[1.0], [3.0]]), np.array([[1.0], [10.0]])])
    >>> fc.predict(model, [[1, 1], [0, 0]])
    array([60.,  2.])
    """
    checked = as_model(model, may_be_complex=True)
    if (labels := getattr(model, "labels", None)) and hasattr(coords, "columns"):
        coords = _labelled_coords(coords, labels)
    places = _checked_coords(coords, tuple(map(len, checked.factors)))

    def fill(result: np.ndarray) -> None:
        model_at(checked, places, result)
        if loss is not None:
            result[:] = loss.mean(result)

    loss = getattr(model, "loss", None) if is_fit(model) else None
    result = write_result(out, (len(places),), checked[0].dtype, (checked[0], places), fill)
    return result if out is not None or type(coords) is np.ndarray else in_library_of(coords, result)
