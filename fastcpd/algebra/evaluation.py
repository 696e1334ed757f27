"""The entries of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcpd import checks
from fastcpd.algebra.contractions import multiply_all
from fastcpd.kernels.dense.reconstruct import reconstruct
from fastcpd.kernels.entries import all_within, entries
from fastcpd.models import TuckerModel, as_model, is_long_identity
from fastcpd.output import write_result

_INDEX = np.dtype(np.intp)


def to_tensor(model: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The dense tensor that a CP or Tucker model stands for.

    Parameters
    ----------
    model : CPModel, TuckerModel or pair
        Or one of TensorLy's or pyttb's. Weights of None are ones.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray
        Mode n has as many indices as factor n has rows.

    Examples
    --------
    >>> fc.to_tensor(fc.CPModel(np.array([2.0]), [np.array([[1.0], [3.0]]), np.array([[1.0], [10.0]])]))
    array([[ 2., 20.],
           [ 6., 60.]])
    """
    checked = as_model(model)
    if isinstance(checked, TuckerModel):
        modes = [mode for mode, factor in enumerate(checked.factors) if not is_long_identity(factor)] or [0]
        return multiply_all(checked.core, {mode: checked.factors[mode] for mode in modes}, out)
    weights, factors = checked
    shape = tuple(map(len, factors))
    shortest = shape.index(min(shape))
    factors[shortest] = factors[shortest] * weights
    return write_result(out, shape, weights.dtype, factors, lambda result: reconstruct(factors, result.ravel()))


def model_at(core: np.ndarray, factors: Sequence[Any], coords: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`entries`, where a factor may be None for the identity: its index then picks a part of the core."""
    whole = [mode for mode, factor in enumerate(factors) if factor is None]
    if not whole:
        entries(core, factors, coords, out)
        return out
    core = np.moveaxis(core, whole, range(len(whole)))
    for start in range(0, len(out), step := max(1, (1 << 18) // core[(0,) * len(whole)].size)):
        indices = coords[start : start + step].T
        rest = core[tuple(indices[whole])]
        for factor, rows in zip(factors, indices, strict=True):
            rest = rest if factor is None else np.einsum("nr...,nr->n...", rest, factor[rows])
        out[start : start + step] = rest
    return out


def _checked_coords(coords: Any, shape: tuple[int, ...]) -> np.ndarray:
    """At low ranks, NumPy's check of good indices would take as long as the entries."""
    ready = type(coords) is np.ndarray and coords.dtype == _INDEX and coords.shape[1:] == (len(shape),)
    if ready and coords.flags.aligned and all_within(coords, shape):
        return coords
    return np.require(checks.coordinates(coords, shape), _INDEX, ["C", "A"])


def predict(model: Any, coords: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
    """A CP or Tucker model's entries at `coords`, without forming the tensor.

    Parameters
    ----------
    model : CPModel, TuckerModel or pair
        As for `to_tensor`.
    coords : array_like of shape (n, N)
        A cell's indices in each row, counted from 0.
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
    core, factors = as_model(model)
    places = _checked_coords(coords, tuple(map(len, factors)))
    bases = factors if core.ndim == 1 else [None if is_long_identity(factor) else factor for factor in factors]
    inputs = core, places
    return write_result(out, (len(places),), core.dtype, inputs, lambda result: model_at(core, bases, places, result))
