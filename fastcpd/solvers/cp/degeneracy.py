"""Components that grow while they cancel each other, as they do where no best model of a rank exists.

The measure is the *cancellation* of a group of components T₁, T₂, …, which is Σ ‖Tᵣ‖² / ‖Σ Tᵣ‖². It is 1 if they are
orthogonal, and at most 1 if they are nonnegative.
"""

import numpy as np

from fastcpd.solvers.cp.normalize import reciprocal
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import Factors

CANCELLING = -0.85  # the product of two components' cosines that is the usual sign of degeneracy
DEGENERATE = 1 / (1 + CANCELLING)  # the cancellation of two such components of equal size
HOPELESS = 1e6  # a cancellation at which components are a thousand times the size of their sum
_RESTRAINED = 4  # the whole model's cancellation from which Gauss-Newton steps are restrained
_FAR_APART = 0.7  # a cosine; with none above it, a few sweeps gain a digit


def are_far_apart(problem: Problem, factors: Factors) -> bool:
    """Whether no two columns of any factor are nearly parallel, so that there is no swamp here."""
    for mode, factor in enumerate(factors[: len(problem.data.shape)]):
        gram = problem.workspace.grams.of(mode, factor)
        norms = np.sqrt(gram.diagonal().real)
        if np.count_nonzero(np.abs(gram) >= _FAR_APART * norms * norms[:, None]) > len(gram):
            return False
    return True


def cancelling_group(products: np.ndarray) -> tuple[float, list[int]]:
    """The cancellation of the group that cancels most, and its members, or (1, []) if none is `DEGENERATE`.

    `products` holds the inner products ⟨Tᵣ, Tₛ⟩. The search starts from the whole model, and drops one component at a
    time: the one without which the rest cancel most.
    """
    products = products.real
    squares = products.diagonal()
    scales = reciprocal(np.sqrt(squares))
    if 1 + (np.minimum(products, 0) @ scales * scales).min() >= 1 / DEGENERATE:  # Gershgorin's bound on every group
        return 1.0, []
    members = np.flatnonzero(squares)
    worst: tuple[float, list[int]] = 1.0, []
    while len(members) > 1:
        overlaps, sizes = products[members][:, members].sum(axis=1), squares[members]
        whole, parts = overlaps.sum(), sizes.sum()
        cancellation = float(parts / max(whole, 1e-16 * parts))
        if cancellation > max(worst[0], DEGENERATE):
            worst = cancellation, members.tolist()
        left = (whole - 2 * overlaps + sizes) * reciprocal(parts - sizes)
        members = np.delete(members, left.argmin())
    return worst


def restraining_ridge(squares: np.ndarray, squared_norm: float, penalty: float) -> np.ndarray | None:
    """A ridge for each column that costs `penalty` in each mode, or None if the model's components hardly cancel.

    `squares` holds the squared norm of each column of each factor. To first order, the ridge is a multiple of
    Σ ‖Tᵣ‖². Without it, Gauss-Newton steps send a pair towards infinity for next to no gain, and the other components
    lose the use of it. If `penalty` follows the recent gains, it vanishes as the fit converges.
    """
    sizes = squares.prod(axis=0)
    if not sizes.sum() > _RESTRAINED * squared_norm:
        return None
    return penalty / sizes.sum() * sizes * reciprocal(squares)
