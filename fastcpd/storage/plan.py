"""What a fit keeps between its sweeps: partial contractions of a tensor, and the Gram matrices of factors.

All of it is keyed by the identity of the read-only factors that made it, so none is ever stale. One
thread at a time may use it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.update.complex_factors import ComplexGrams
from fastcpd.kernels.update.gram import Grams


class Plan:
    """Repeated MTTKRPs of one tensor at one rank. It holds nothing else, so changed data only needs a new plan.

    `padded_mttkrp` may return further columns, which fill whole vectors. It is for handing straight to a kernel.
    """

    def __init__(self, rank: int, padded_mttkrp: Callable[[Sequence[np.ndarray], int], np.ndarray]) -> None:
        self.rank, self.padded_mttkrp = rank, padded_mttkrp

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        return self.padded_mttkrp(factors, mode)[:, : self.rank]

    def conjugating(self) -> Plan:
        """The plan whose MTTKRPs are with the conjugates of the factors, as least squares needs."""
        known: dict[int, Any] = {}

        def mttkrp(factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
            for number, factor in enumerate(factors):
                if number not in known or known[number][0] is not factor:
                    known[number] = factor, factor.conj()
            return self.padded_mttkrp([conjugate for _, conjugate in known.values()], mode)

        return Plan(self.rank, mttkrp)


class FactorGrams:
    """The Gram matrices of a list of factors with those numbers of `rows`, whichever tensors they model."""

    def __init__(self, rows: Sequence[int], dtype: np.dtype, rank: int) -> None:
        self.rank = rank
        self._kernels = [ComplexGrams() if dtype.kind == "c" else Grams(length, rank, dtype) for length in rows]
        self._known: list[Any] = [(None, None)] * len(rows)

    def of(self, number: int, factor: np.ndarray) -> np.ndarray:
        """Aᵀ conj(A), for a read-only matrix A of the shape of factor `number`."""
        return self._kernels[number].of(factor)

    def product(self, factors: Sequence[np.ndarray], skip: int | None = None) -> np.ndarray:
        """The elementwise product of the Gram matrices of all factors but number `skip`."""
        product: Any = None
        for number, factor in enumerate(factors):
            if number != skip:
                owner, gram = self._known[number]
                if owner is not factor:
                    gram = self.of(number, factor)
                    self._known[number] = factor, gram
                product = gram if product is None else product * gram
        return product if len(factors) > 2 else product.copy()

    def extrapolated(
        self, number: int, terms: np.ndarray, kept: float, new: np.ndarray, old: np.ndarray, beta: float
    ) -> np.ndarray:
        """new + beta (new - old), within the bounds and above `kept` times new. Its Gram matrix comes free."""
        self._known[number] = self._kernels[number].extrapolate(terms, kept, new, old, beta)
        return self._known[number][0]
