"""Bring a fit into the order of labelled data. The factors move, so that the data need not be copied."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastcpd.data.intake import Masks, take_in
from fastcpd.data.observations import Observations
from fastcpd.data.parts import without_cells
from fastcpd.fitting.results import Result
from fastcpd.models import TuckerModel
from fastcpd.tensors.labels import Labels, check_names, positions

Fit = TypeVar("Fit", bound=Result)


class Alignment(NamedTuple):
    """For each mode of some data, the fit's mode, and the fit's row for each of its indices."""

    modes: list[int]
    rows: list[Any]

    @classmethod
    def of(cls, fit: Result, labels: Labels | None, name: str, free: int | None = None) -> "Alignment":
        """By labels where both sides have them, and else by position. Mode `free` of the fit may have other labels."""
        own, order = fit.labels, len(fit.shape)
        if labels is None or own is None:
            return cls(list(range(order)), [slice(None)] * order)
        check_names(labels, own, name, "the fit")
        modes = [list(own).index(dim) for dim in labels]
        rows = [
            positions(None if mode == free else labels[dim], own[dim], f"{dim!r} in {name}", "the fit")
            for mode, dim in zip(modes, labels, strict=True)
        ]
        return cls(modes, rows)

    def factors(self, factors: list[np.ndarray]) -> list[np.ndarray]:
        """A matrix for each of the fit's modes, in the data's order."""
        return [factors[mode][rows] for mode, rows in zip(self.modes, self.rows, strict=True)]

    def model(self, model: Any) -> Any:
        first = np.ascontiguousarray(model.core.transpose(self.modes)) if isinstance(model, TuckerModel) else model[0]
        return type(model)(first, self.factors(model.factors))

    def cells(self, array: Any) -> Any:
        """An array that broadcasts to the fit's shape, in the data's order."""
        array = array.transpose(self.modes)
        for axis, rows in enumerate(self.rows):
            array = array[(*[slice(None)] * axis, rows)] if array.shape[axis] > 1 else array
        return array

    def coords(self, coords: np.ndarray) -> np.ndarray:
        """Rows of indices into the fit's shape, in the data's order."""
        pairs = zip(coords.T[self.modes], self.rows, strict=True)
        return np.transpose([column if isinstance(rows, slice) else np.argsort(rows)[column] for column, rows in pairs])

    def fit(self, fit: Fit) -> Fit:
        """The fit, with its model and its constraints in the data's order."""
        stacks = tuple(fit.setting.constraints[mode] for mode in self.modes)
        setting = dataclasses.replace(fit.setting, constraints=stacks, hidden=None, labels=None)
        return dataclasses.replace(fit, model=self.model(fit.model), starts=(), setting=setting)


def check_shape(data: Observations, factors: list[np.ndarray], owner: str) -> None:
    """Refuse data that the factors do not describe."""
    if data.tensor.shape != (shape := tuple(map(len, factors))):
        raise ValueError(f"tensor has shape {data.tensor.shape}, but {owner} has shape {shape}")


def unpacked_known(hidden: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """True where a cell's packed bit is not set."""
    return np.unpackbits(~hidden, count=math.prod(shape)).reshape(shape).view(bool)


def fitted_data(fit: Result, tensor: Any, observed: Any = None) -> tuple[Observations, Alignment]:
    """The tensor of a fit, with the cells missing that were so in the fit, unless `observed` says otherwise."""
    data = take_in(tensor, observed)
    alignment = Alignment.of(fit, data.labels, "tensor")
    check_shape(data, alignment.factors(fit.model.factors), "the fit")
    if observed is not None:
        return data, alignment
    hidden, stored = fit.setting.hidden, fit.setting.stored and data.is_sparse
    if isinstance(hidden, Masks):  # each chunk applies its own share
        known, weights = (mask if mask is None else alignment.cells(mask) for mask in hidden)
        return take_in(tensor, "stored" if stored else known, weights)._replace(weights=None), alignment
    if hidden is not None and hidden.ndim == 2:
        return without_cells(data._replace(stored=stored), alignment.coords(hidden)), alignment
    if hidden is not None and not stored:
        return take_in(tensor, alignment.cells(unpacked_known(hidden, fit.shape))), alignment
    return data._replace(stored=stored), alignment
