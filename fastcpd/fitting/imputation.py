"""`impute`: the data, with its gaps filled from a fit."""

from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.fitting.results import CPResult, checked_fit
from fastcpd.kernels.entries import entries
from fastcpd.tensors.coo import COO
from fastcpd.tensors.dense import model_tiles
from fastcpd.tensors.observations import Observations, observe


def fitted_data(fit: CPResult, tensor: Any, observed: Any = None) -> Observations:
    """The tensor of a fit, with the cells missing that were so in the fit, unless `observed` says otherwise."""
    data, setting = observe(tensor, observed), fit.setting
    shape = tuple(map(len, fit.model.factors))
    if data.tensor.shape != shape:
        raise ValueError(f"tensor has shape {data.tensor.shape}, but the fit has shape {shape}")
    if observed is not None:
        return data
    if setting.hidden is not None:
        known = np.unpackbits(~setting.hidden)[: np.prod(shape)].reshape(shape).view(bool)
        return observe(data.tensor, known)._replace(labels=data.labels)
    return data._replace(stored=setting.stored and isinstance(data.tensor, COO))


def impute(fit: CPResult, tensor: Any, *, observed: Any = None) -> Any:
    """A copy of `tensor` with the model's values in its missing cells.

    NaN and masked cells are missing, and so are those that the fit was told are, unless `observed`
    is given anew. A sparse tensor stays sparse if its absent cells are zeros. If they are missing
    the result is dense; `predict` gives single cells.

    Examples
    --------
    >>> x = np.array([[1, 2], [3, 6], [5, np.nan]])
    >>> fc.impute(fc.cp(x, 1), x).round(6)[2]
    array([ 5., 10.])
    """
    data = fitted_data(checked_fit(fit), tensor, observed)
    given, dtype = data.tensor, checks.working_dtype(data.tensor)
    weights, factors = fit.model
    if isinstance(given, COO) and not data.stored:
        values, gaps = given.values.copy(), np.isnan(given.values)
        coords = np.stack([column[gaps] for column in given._indices], axis=1, dtype=np.intp)
        entries(weights, factors, coords, found := np.empty(len(coords), weights.dtype))
        values[gaps] = found
        return COO._of_sorted(given._indices, values, given.shape)
    filled = given.to_dense(np.nan) if isinstance(given, COO) else np.array(given, dtype)
    for tile, model in model_tiles([factors[0] * weights, *factors[1:]]):
        np.copyto(filled[tile], model, where=np.isnan(filled[tile]))
    return filled
