"""The entries of a model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcpd import checks
from fastcpd.algebra.contractions import multi_mode_dot
from fastcpd.kernels.entries import entries
from fastcpd.kernels.reconstruct import reconstruct
from fastcpd.models import TuckerModel, as_model
from fastcpd.output import write_result


def to_tensor(model: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The dense tensor that a CP or Tucker model stands for.

    Examples
    --------
    >>> fc.to_tensor(fc.CPModel(np.array([2.0]), [np.array([[1.0], [3.0]]), np.array([[1.0], [10.0]])]))
    array([[ 2., 20.],
           [ 6., 60.]])
    """
    checked = as_model(model)
    if isinstance(checked, TuckerModel):
        return multi_mode_dot(checked.core, checked.factors, out=out)
    weights, factors = checked
    factors[0] = factors[0] * weights
    shape = tuple(map(len, factors))
    return write_result(out, shape, weights.dtype, factors, lambda result: reconstruct(factors, result.ravel()))


def predict(model: Any, coords: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
    """A CP or Tucker model's entries at `coords`, of shape (n, N), without forming the tensor.

    Examples
    --------
    >>> model = fc.CPModel(np.array([2.0]), [np.array([[1.0], [3.0]]), np.array([[1.0], [10.0]])])
    >>> fc.predict(model, [[1, 1], [0, 0]])
    array([60.,  2.])
    """
    core, factors = as_model(model)
    places = np.require(checks.coordinates(coords, tuple(map(len, factors))), np.intp, ["C", "A"])
    inputs = core, places
    return write_result(out, (len(places),), core.dtype, inputs, lambda result: entries(core, factors, places, result))
