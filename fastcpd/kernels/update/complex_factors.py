"""Block updates of complex factors, by the real kernels. The Gram matrix of a complex factor A is Aᵀ conj(A).

A complex column is *split* into two real ones, its real and its imaginary part, which is how it lies in memory.
"""

from collections.abc import Sequence

import numpy as np

from fastcpd.kernels.update.least_squares import SETTLED, Solver
from fastcpd.kernels.update.symmetric import triangle, unpacked


def split(matrix: np.ndarray) -> np.ndarray:
    """A real view with twice the columns. A real matrix stays as it is."""
    return np.ascontiguousarray(matrix).view(matrix.real.dtype) if matrix.dtype.kind == "c" else matrix


def _split_squares(squares: np.ndarray) -> np.ndarray:
    """For each complex matrix C, the real one that takes split(A) to split(A C)."""
    *count, rank, _ = squares.shape
    return split(np.concatenate([squares, 1j * squares], axis=-1)).reshape(*count, 2 * rank, 2 * rank)


class ComplexGrams:
    """`Grams` for complex factors, which have no bounds."""

    def of(self, factor: np.ndarray) -> np.ndarray:
        wide = factor.astype(np.complex128, copy=False)
        return wide.T @ wide.conj()

    def extrapolate(
        self, terms: np.ndarray, kept: float, new: np.ndarray, old: np.ndarray, beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        ahead = new + beta * (new - old) * (new != 0)
        return ahead, self.of(ahead)


def split_solver(solve: Solver, shared: bool) -> Solver:
    """From a real solver with each term twice. The Gram matrix is `shared`, or each row has a packed one."""

    def solve_complex(gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        rank = old.shape[1]
        rows, columns = triangle(2 * rank)
        real = _split_squares(gram) if shared else _split_squares(unpacked(gram, rank))[:, rows, columns]
        new, value = solve(np.ascontiguousarray(real), split(mttkrp), split(old))
        return new.view(old.dtype).copy(), value  # a view could not be sealed

    return solve_complex


def modulus_solver(solvers: Sequence[Solver], shared: bool, cycles: int) -> Solver:
    """Updates of one column at a time, for terms that couple its entries but ignore their phases.

    Each entry takes the phase of its target. That leaves a real problem in the moduli, for the column's own solver.
    """

    def solve(gram: np.ndarray, mttkrp: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        grams, new = gram[None] if shared else unpacked(gram, len(solvers)), old.astype(np.complex128)
        gains: list[float] = []
        while len(gains) < cycles and not (gains and gains[-1] <= SETTLED * gains[0]):
            before = new.copy()
            for r, solve_column in enumerate(solvers):
                curvature = grams[:, r, r, None].real.copy()
                target = mttkrp[:, r, None] - (new * grams[:, :, r]).sum(axis=1)[:, None] + curvature * new[:, r, None]
                moduli = solve_column(curvature, np.abs(target), np.abs(new[:, r, None]))[0]
                new[:, r, None] = moduli * np.exp(1j * np.angle(target))
            gains.append(float((np.abs(new - before) ** 2 * grams.diagonal(axis1=1, axis2=2).real).sum()))
        rounded = new.astype(old.dtype)
        new = rounded.astype(new.dtype)
        return rounded, float(np.vdot(new, (new[:, None] @ grams)[:, 0] - 2 * mttkrp).real)

    return solve
