"""Bring a model, and a fit's mask, into the order of labelled data. They move, so that the data need not be copied."""

from typing import Any, NamedTuple

import numpy as np

from fastcpd.data.mask import Mask
from fastcpd.models import Model, TuckerModel, as_model, is_fit, is_identity
from fastcpd.tensors.coo import COO
from fastcpd.tensors.labels import Labels, axes_of, check_names, positions, unnamed


class Alignment(NamedTuple):
    """For each mode of some data, the model's mode, and the model's row for each of its indices."""

    modes: list[int]
    rows: list[Any]

    @classmethod
    def of(
        cls,
        own: Labels | None,
        order: int,
        labels: Labels | None,
        name: str,
        owner: str = "the fit",
        free: int | None = None,
    ) -> Alignment:
        """From a model with the labels `own` to data with `labels`, or by position if either has none.

        Mode `free` of the model may have other labels. `name` and `owner` stand for the two in errors.
        """
        if labels is None or own is None:
            return cls(list(range(order)), [slice(None)] * order)
        check_names(labels, own, name, owner)
        modes = [list(own).index(dim) for dim in labels]
        rows = [
            positions(None if mode == free else labels[dim], own[dim], f"{dim!r} in {name}", owner)
            for mode, dim in zip(modes, labels, strict=True)
        ]
        return cls(modes, rows)

    def factors(self, factors: list[np.ndarray]) -> list[np.ndarray]:
        """A matrix for each of the model's modes, in the data's order."""
        return [factors[mode][rows] for mode, rows in zip(self.modes, self.rows, strict=True)]

    def model(self, model: Any) -> Any:
        """In a Tucker mode that is left whole the core's slices move, so that the factor stays the identity."""
        if not isinstance(model, TuckerModel):
            return type(model)(model[0], self.factors(model.factors))
        core, factors = model.core.transpose(self.modes), [model.factors[mode] for mode in self.modes]
        for axis, rows in enumerate(self.rows):
            if is_identity(factors[axis]):
                core = core[(*[slice(None)] * axis, rows)]
            else:
                factors[axis] = factors[axis][rows]
        return TuckerModel(np.ascontiguousarray(core), factors)

    def _array(self, array: Any) -> Any:
        """An array that broadcasts to the model's shape, in the data's order."""
        if array is not None:
            array = array.transpose(self.modes)
            for axis, rows in enumerate(self.rows):
                array = array[(*[slice(None)] * axis, rows)] if array.shape[axis] > 1 else array
        return array

    def mask(self, mask: Mask) -> Mask:
        if cells := mask.cells:
            pairs = zip([cells.indices[mode] for mode in self.modes], self.rows, strict=True)
            coords = [column if isinstance(rows, slice) else np.argsort(rows)[column] for column, rows in pairs]
            cells = COO(np.transpose(coords), cells.values, [cells.shape[mode] for mode in self.modes])
        return Mask(mask.stored, self._array(mask.known), self._array(mask.weights), cells)


def labelled_model(
    model: Any, name: str, like: Labels | None = None, may_be_complex: bool = False
) -> tuple[Model, Labels | None]:
    """A checked model, and the labels of a fit, or of factors that are xarray or pandas objects.

    A factor's rows are along whichever of its dimensions `like` names, or else along its first.
    """
    if is_fit(model):
        return as_model(model, name, may_be_complex), getattr(model, "labels", None)
    pair = list(model) if isinstance(model, tuple | list) or hasattr(model, "factors") else []
    if len(pair) != 2 or not isinstance(pair[1], list | tuple) or not any(map(axes_of, pair[1])):
        return as_model(model, name, may_be_complex), None
    factors, labels = list(pair[1]), dict[Any, Any]()
    for mode, dim in enumerate(like if like and len(like) == len(factors) else unnamed(len(factors))):
        axes = axes_of(factors[mode])
        if len(axes) == 2 and axes[1].name in (like or ()):
            factors[mode], axes = factors[mode].T, axes[::-1]
        dim = axes[0].name if axes and (axes[0].name in like if like else axes[0].name is not None) else dim
        labels[dim] = axes[0].labels_among((like or {}).get(dim)) if axes else None
    return as_model((pair[0], factors), name, may_be_complex), labels if len(labels) == len(factors) or like else None


def aligned_model(model: Any, labels: Labels | None, name: str, may_be_complex: bool = False) -> Model:
    """A checked model, or a fit's, in the order of data with those `labels`."""
    checked, own = labelled_model(model, name, labels, may_be_complex)
    return Alignment.of(own, len(checked.factors), labels, "tensor", name).model(checked) if own and labels else checked
