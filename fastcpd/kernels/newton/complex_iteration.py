"""The Levenberg-Marquardt iteration for complex factors. The kernel sees their columns split, and NumPy the core."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcpd.kernels.newton.iteration import LevenbergMarquardt, Stop
from fastcpd.kernels.update.complex_factors import split

COMPLEX128 = np.dtype(np.complex128)
_NUMPY_CALLS = 200_000  # what they cost a trial for each mode, in multiplications


def _residual_and_descents(core: np.ndarray, factors: Sequence[np.ndarray]) -> tuple[float, list[np.ndarray]]:
    """‖X - model‖², and the residual's MTTKRP with the conjugate factors in each mode."""
    *leading, last = factors
    rank, products = last.shape[1], [leading[0]]  # the Khatri-Rao products of the first modes
    for factor in leading[1:]:
        products.append((products[-1][:, None] * factor).reshape(-1, rank))
    residual = core.reshape(-1, len(last)) - products[-1] @ last.T
    conjugate = residual.conj()  # in place of every factor, which the end undoes
    descents, partial = [conjugate.T @ products.pop()], conjugate @ last
    for factor in leading[:0:-1]:
        partial = partial.reshape(-1, len(factor), rank)
        descents.append(np.einsum("pir,pr->ir", partial, products.pop()))
        partial = np.einsum("pir,ir->pr", partial, factor)
    return float(np.vdot(residual, residual).real), [each.conj() for each in [partial, *descents[::-1]]]


class ComplexLevenbergMarquardt(LevenbergMarquardt):
    """It takes no bounds, and so no bases."""

    paired = True

    def __init__(
        self, shape: Sequence[int], rank: int, bounds: None = None, core: Any = None, bases: Any = (),
        squared_norm: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__(shape, 2 * rank, squared_norm=squared_norm or float(np.vdot(core, core).real))
        self._core = core
        self._costs = self._costs[0] + _NUMPY_CALLS * len(shape) + 24 * np.size(core) * rank, self._costs[1]

    def start(self, factors: Sequence[np.ndarray], damping: float | None, stop: Stop, ridge: Any = 0.0) -> None:
        super().start(list(map(split, factors)), damping, stop, np.repeat(ridge, 2, -1) if np.ndim(ridge) else ridge)

    def run(self, trials: int) -> None:
        for _ in range(trials):
            self.judge(*_residual_and_descents(self._core, self.trial()))
            if self._status["settled"]:
                break

    def judge(self, loss: float, descents: Sequence[np.ndarray]) -> None:
        super().judge(loss, list(map(split, descents)))

    def trial(self, dtype: np.dtype = COMPLEX128) -> list[np.ndarray]:
        return [each.view(COMPLEX128).astype(dtype) for each in super().trial()]

    def point(self, dtype: np.dtype = COMPLEX128) -> list[np.ndarray]:
        return [each.view(COMPLEX128).astype(dtype) for each in super().point()]


def iteration_for(dtype: np.dtype) -> type[LevenbergMarquardt]:
    """The class for factors of that type."""
    return ComplexLevenbergMarquardt if dtype.kind == "c" else LevenbergMarquardt
