"""`impute`: the data, with its gaps filled from a fit."""

import functools
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra.evaluation import predict
from fastcpd.data.observations import Observations
from fastcpd.data.parts import joined_parts
from fastcpd.fitting.alignment import fitted_data
from fastcpd.fitting.results import Result, any_fit
from fastcpd.models import CPModel, TuckerModel, is_long_identity
from fastcpd.output import write_result
from fastcpd.storage.dense import gaps_filled
from fastcpd.tensors.boxes import model_tiles
from fastcpd.tensors.coo import COO, is_data_array, to_pydata
from fastcpd.tensors.labels import with_labels


def summands(model: CPModel | TuckerModel) -> list[np.ndarray]:
    """The factors of the same tensor as a CP model with unit weights. Each longest fibre of a core is a component."""
    first, factors = model
    if isinstance(model, CPModel):
        return [factors[0] * first, *factors[1:]]
    mode = first.shape.index(max(first.shape))
    fibres = np.moveaxis(first, mode, 0)
    columns = iter(np.indices(fibres.shape[1:]).reshape(first.ndim - 1, -1))
    fibres = fibres.reshape(len(fibres), -1)
    fibres = np.ascontiguousarray(fibres) if is_long_identity(factors[mode]) else factors[mode] @ fibres
    return [fibres if other == mode else factor[:, next(columns)].copy() for other, factor in enumerate(factors)]


def _filled(kind: Any, first: np.ndarray, data: Observations, factors: Any, out: Any = None) -> np.ndarray | COO:
    given = data.tensor
    if isinstance(given, COO) and not data.stored:
        if out is not None:
            raise TypeError("out cannot be used with a sparse tensor, whose result is a COO")
        values, gaps = given.values.copy(), np.isnan(given.values)
        coords = np.stack([column[gaps] for column in given._indices], axis=1, dtype=np.intp)
        values[gaps] = predict((first, factors), coords)
        return with_labels(COO._of_sorted(given._indices, values, given.shape), data.labels)
    known = given.to_dense(np.nan) if isinstance(given, COO) else given

    def fill(result: np.ndarray) -> np.ndarray:
        for tile, values in model_tiles(summands(kind(first, factors))):
            gaps_filled(known[tile], values, result[tile])
        return result

    if out is None and known is not given:
        return fill(known)
    return write_result(out, known.shape, checks.working_dtype(known), [known], fill)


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
    data, alignment = fitted_data(any_fit(fit), tensor, observed)
    model = alignment.model(fit.model)
    filled = joined_parts(data, functools.partial(_filled, type(model), model[0]), model.factors, out)
    if is_data_array(tensor):
        return tensor.copy(data=to_pydata(filled) if isinstance(filled, COO) else filled)
    return filled
