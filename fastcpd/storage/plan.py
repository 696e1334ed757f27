"""What one fit keeps between its sweeps."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.update import least_squares
from fastcpd.kernels.update.gram import Grams


class Plan(abc.ABC):
    """The algebra on a fit's factors. Each storage adds its MTTKRP.

    What is kept is keyed by the identity of the read-only factors that made it, so it is never
    stale. One thread at a time may use a plan.
    """

    shared_gram_solver = staticmethod(least_squares.shared_gram_solver)
    row_gram_solver = staticmethod(least_squares.row_gram_solver)

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, rank: int) -> None:
        self.rank, self._grams = rank, [Grams(rows, rank, dtype) for rows in shape]
        self._known_grams: list[Any] = [(None, None)] * len(shape)

    @abc.abstractmethod
    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The MTTKRP, with junk columns that pad its rows."""

    def gram_of(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """The Gram matrix of one read-only factor."""
        return self._grams[mode].of(factor)

    def gram(self, factors: Sequence[np.ndarray], skip: int | None = None) -> np.ndarray:
        """The elementwise product of the Gram matrices of all factors but number `skip`."""
        product: Any = None
        for mode, factor in enumerate(factors):
            if mode != skip:
                owner, gram = self._known_grams[mode]
                if owner is not factor:
                    gram = self.gram_of(mode, factor)
                    self._known_grams[mode] = factor, gram
                product = gram if product is None else product * gram
        return product if len(factors) > 2 else product.copy()

    def overshoot(
        self, mode: int, terms: np.ndarray, kept: float, new: np.ndarray, old: np.ndarray, beta: float
    ) -> np.ndarray:
        """new + beta (new - old), limited as by `Grams.overshoot`."""
        self._known_grams[mode] = self._grams[mode].overshoot(terms, kept, new, old, beta)
        return self._known_grams[mode][0]
