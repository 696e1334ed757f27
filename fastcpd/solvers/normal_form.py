"""Turn a state into the model that users get."""

import numpy as np

from fastcpd.models import CPModel
from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import Factors, State, seal


def column_norms(factors: Factors) -> np.ndarray:
    """The norm of each column of each factor, in float64."""
    return np.sqrt([np.einsum("ir,ir->r", factor, factor, dtype=np.float64) for factor in factors])


def reciprocal(norms: np.ndarray) -> np.ndarray:
    """1 / norms, and 0 for a zero column."""
    return np.divide(1, norms, out=np.zeros(norms.shape), where=norms > 0)


def scaled(factor: np.ndarray, scales: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy with its columns scaled, rounded once, and with no float64 copy on the way."""
    return np.multiply(factor, scales, out=np.empty(factor.shape, dtype))


def to_model(problem: LeastSquares, state: State) -> CPModel:
    """The state's model in the data's units, with unit columns and components by falling weight.

    A component's largest entry is made positive in each unconstrained mode but the first,
    which takes the sign that is left. Components swap places only if they have the same
    constraints. A zero column becomes a constant one, of zero weight.
    """
    factors, components, free = problem.checked(state), np.arange(problem.rank), np.isinf(problem.lower)
    norms = column_norms(factors)
    weights = norms.prod(axis=0) / problem.scale

    signs = np.ones(free.shape)
    for mode in (np.flatnonzero(free[1:].any(axis=1)) + 1).tolist():
        signs[mode, free[mode] & (factors[mode].max(axis=0) < -factors[mode].min(axis=0))] = -1
    signs[free.argmax(axis=0), components] *= signs.prod(axis=0)

    order = np.empty_like(components)
    order[np.lexsort(free)] = np.lexsort((-weights, *free))
    units = []
    for factor, scales in zip(factors, (signs * reciprocal(norms))[:, order], strict=True):
        unit = factor.take(order, axis=1)
        unit *= scales
        if not scales.all():
            unit[:, scales == 0] = len(unit) ** -0.5
        units.append(unit)
    return CPModel(weights[order].astype(problem.dtype), units)


def from_model(problem: LeastSquares, model: CPModel) -> State:
    """The state for a model that `to_model` made, with no rounding but that of one product."""
    first = scaled(model.factors[0], model.weights.astype(np.float64) * problem.scale, problem.dtype)
    return State([seal(first), *model.factors[1:]])
