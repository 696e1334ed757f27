"""Make a few listed cells missing."""

from dataclasses import dataclass

import numpy as np

from fastcpd import checks
from fastcpd.data.observations import Observations
from fastcpd.tensors.coo import COO


@dataclass(frozen=True, eq=False)
class Gaps:
    """Cells of a tensor of that shape, as rows of indices. Those of a sparse tensor are stored ones."""

    coords: np.ndarray
    shape: tuple[int, ...]
    dtype = np.dtype(bool)  # it is cut into chunks as a mask is

    def __getitem__(self, box: tuple[slice, ...]) -> "Gaps":
        starts, stops = np.transpose([cut.indices(length)[:2] for cut, length in zip(box, self.shape, strict=True)])
        inside = self.coords
        for mode in np.argsort((stops - starts) / self.shape):
            inside = inside[(starts[mode] <= inside[:, mode]) & (inside[:, mode] < stops[mode])]
        return Gaps(inside - starts, tuple((stops - starts).tolist()))

    def cut_from(self, data: Observations) -> Observations:
        """A copy of data in memory, with these cells missing too."""
        tensor, weights = data.tensor, data.weights
        if isinstance(tensor, COO):  # entries at one cell are summed
            coords = np.concatenate([np.transpose(tensor._indices), self.coords])
            tensor = COO(coords, np.append(tensor.values, np.full(len(self.coords), np.nan, tensor.dtype)), self.shape)
        else:
            tensor = np.array(tensor, checks.working_dtype(tensor))
            tensor[tuple(self.coords.T)] = np.nan
        if weights is not None:
            values = tensor.values if isinstance(tensor, COO) else tensor
            weights, given = np.zeros_like(values), weights
            np.copyto(weights, given, where=values == values)
        return data._replace(tensor=tensor, weights=weights)
