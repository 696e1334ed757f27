"""Turn a state into the model that users get."""

import numpy as np

from fastcpd.models import CPModel
from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import Factors, State


def unit_columns(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A float64 copy with unit columns, and their norms. A zero column becomes a constant one."""
    largest = np.abs(factor).max(axis=0).astype(np.float64)
    unit = factor / np.where(largest, largest, 1)  # so that no square overflows
    unit[:, largest == 0] = 1
    norms = np.sqrt(np.einsum("ir,ir->r", unit, unit))
    unit /= norms
    return unit, norms * largest


def cosine_products(problem: LeastSquares, unit_factors: Factors) -> np.ndarray:
    """The cosine between each two components, as tensors."""
    factors = [factor.astype(problem.dtype, copy=False) for factor in unit_factors]
    return problem.plan.gram(problem.checked(State(factors)))


def to_model(problem: LeastSquares, state: State) -> CPModel:
    """The state's model in the data's units, with unit columns and components by falling weight.

    A component's largest entry is made positive in each unconstrained mode but the first,
    which takes the sign that is left. Components swap places only if they have the same
    constraints.
    """
    factors, norms = zip(*map(unit_columns, problem.checked(state)), strict=True)
    weights, components = np.prod(norms, axis=0) / problem.scale, np.arange(problem.rank)

    free = np.isinf(problem.lower)
    peaks = np.array([factor[np.abs(factor).argmax(axis=0), components] for factor in factors])
    signs = np.where(free & (peaks < 0), -1.0, 1.0)
    signs[free.argmax(axis=0), components] *= signs.prod(axis=0)

    order = np.empty_like(components)
    order[np.lexsort(free)] = np.lexsort((-weights, *free))
    return CPModel(
        weights[order].astype(problem.dtype),
        [
            (factor * sign).take(order, axis=1).astype(problem.dtype, copy=False)
            for factor, sign in zip(factors, signs, strict=True)
        ],
    )


def from_model(problem: LeastSquares, model: CPModel) -> State:
    """The state for a model that `to_model` made, with no rounding but that of one product."""
    first = model.factors[0] * (model.weights.astype(np.float64) * problem.scale)
    return State([first.astype(problem.dtype), *model.factors[1:]])
