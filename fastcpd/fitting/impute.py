"""`impute`: the data, with its gaps filled from a fit."""

import functools
from typing import Any

import numpy as np

from fastcpd.devices.arrays import in_library_of
from fastcpd.fitting.results import Result, any_fit, fitted_data
from fastcpd.losses import Loss
from fastcpd.storage.base import Factors
from fastcpd.tensors.coo import COO, is_data_array, to_pydata


def _filled(kind: Any, first: np.ndarray, loss: Loss, part: Any, factors: Factors, out: Any = None) -> np.ndarray | COO:
    return part.filled(kind(first, factors), loss.mean, out)


def impute(fit: Result, tensor: Any, *, observed: Any = None, out: np.ndarray | None = None) -> Any:
    """A copy of `tensor` with the model's values in its missing cells.

    Parameters
    ----------
    fit : CPResult or TuckerResult
    tensor : array_like or sparse tensor
        NaN and masked cells are missing, and so are those that the fit was told are.
    observed : array_like or "stored", optional
        As in `cp`, in place of the fit's.
    out : ndarray, optional
        Where to write a dense result. To fill a mapped file without holding it, pass another.

    Returns
    -------
    ndarray, COO, DataArray or Dask array
        A sparse tensor stays sparse if its absent cells are zeros. If they are missing the result is
        dense; `predict` gives single cells. A `DataArray` comes back as one, in its own order, and a
        Dask array as a lazy one.

    Examples
    --------
    >>> x = np.array([[1, 2], [3, 6], [5, np.nan]])
    >>> fc.impute(fc.cp(x, 1), x).round(6)[2]
    array([ 5., 10.])
    """
    data, alignment = fitted_data(any_fit(fit), tensor, observed, weighted=False)
    model = alignment.model(fit.model)
    filled = data.join_parts(functools.partial(_filled, type(model), model[0], fit.loss), model.factors, out)
    if is_data_array(tensor):
        return tensor.copy(data=to_pydata(filled) if isinstance(filled, COO) else filled)
    return filled if out is not None else in_library_of(tensor, filled)
