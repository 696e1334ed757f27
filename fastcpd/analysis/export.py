"""`to_xarray`: a fit as labelled arrays."""

from typing import Any

import numpy as np

from fastcpd.extras import optional
from fastcpd.fitting.results import Result, any_fit
from fastcpd.models import CPModel


def _index(pandas: Any, labels: np.ndarray) -> Any:
    """Zoned times, periods and intervals as pandas' index of that kind, which selects and aligns as the data's does."""
    if labels.dtype != object:
        return labels
    index = pandas.Index(labels.tolist(), tupleize_cols=False)
    return index if index.inferred_type in ("datetime64", "period", "interval") else labels


def to_xarray(fit: Result) -> Any:
    """A copy of the model as an `xarray.Dataset`, with the data's labels as coordinates.

    A dimension "time" gives the variable "time_factor", over "time" and "component", beside
    "weights". A Tucker model has "core", over "time_component" and the like. Unnamed modes are
    "mode_0" and so on. A name of ours that the data has taken gets a "_" at its end.

    Parameters
    ----------
    fit : CPResult or TuckerResult

    Returns
    -------
    xarray.Dataset
        Its `attrs` hold the fit's error, objective, sweeps, stop reason and loss.

    Examples
    --------
    >>> list(fc.to_xarray(fc.cp(np.ones((2, 3)), 1)))
    ['weights', 'mode_0_factor', 'mode_1_factor']
    """
    dimensions = any_fit(fit).dimensions
    xarray, pandas = (optional(name, "xarray", "to_xarray") for name in ("xarray", "pandas"))
    (first, factors), is_cp = fit.model, isinstance(fit.model, CPModel)

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in dimensions else name

    inner = [unused("component" if is_cp else f"{name}_component") for name in dimensions]
    variables: dict[str, Any] = {unused("weights" if is_cp else "core"): (inner[: first.ndim], first.copy())}
    coords = {
        name: ([name], _index(pandas, labels.copy())) for name, labels in dimensions.items() if labels is not None
    }
    for name, component, factor in zip(dimensions, inner, factors, strict=True):
        # The identity of a long whole mode is a read-only view, which a copy would blow up.
        variables[unused(f"{name}_factor")] = [name, component], factor.copy() if factor.flags.forc else factor
        if component not in coords:
            coords[component] = [component], pandas.Index(np.arange(factor.shape[1]), copy=False)
    attrs = {field: getattr(fit, field) for field in ("rel_error", "objective", "n_iter", "stop_reason")}
    return xarray.Dataset(variables, coords, attrs | {"loss": getattr(fit.setting.loss, "name", fit.setting.loss)})
