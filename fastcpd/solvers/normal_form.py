"""Turn a state into the model that users get."""

import math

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


def balance_signs(signs: np.ndarray, free: np.ndarray, product: np.ndarray | float) -> None:
    """Make each component's signs multiply to `product`, by changing that of its first free mode, or of mode 0."""
    signs[free.argmax(axis=0), np.arange(signs.shape[1])] *= product * signs.prod(axis=0)


def _by_weight(weights: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Sort each group of components with the same constraints, among the places that the group has."""
    places, members = np.lexsort(free), np.lexsort((-weights, *free))
    return members[np.argsort(places)]


def to_model(problem: LeastSquares, state: State) -> CPModel:
    """The state's model in the data's units, with unit columns and components by falling weight.

    A component's largest entry is made positive in each unconstrained mode but the first,
    which takes the sign that is left. Components swap places only if they have the same
    constraints. A zero column becomes a constant one, of zero weight.
    """
    factors, free = problem.checked(state), np.isinf(problem.lower)
    norms = column_norms(factors)
    weights = norms.prod(axis=0) / problem.scale

    signs = np.ones(free.shape)
    for mode in (np.flatnonzero(free[1:].any(axis=1)) + 1).tolist():
        signs[mode, free[mode] & (factors[mode].max(axis=0) < -factors[mode].min(axis=0))] = -1
    balance_signs(signs, free, 1)

    order, units = _by_weight(weights, free), []
    for factor, scales in zip(factors, (signs * reciprocal(norms))[:, order], strict=True):
        unit = factor.take(order, axis=1)
        unit *= scales
        if not scales.all():
            unit[:, scales == 0] = len(unit) ** -0.5
        units.append(unit)
    return CPModel(weights[order].astype(problem.dtype), units)


def true_objective(problem: LeastSquares, model: CPModel) -> float:
    """The objective of a model that `to_model` made, in the problem's units."""
    weights, tensor = model.weights.astype(np.float64) * problem.scale, problem.tensor
    if weights.sum() > 30 * math.sqrt(problem.squared_norm):  # they cancel, which float32 would blur
        tensor = tensor.converted(weights.dtype, problem.scale)
    others = (seal(factor.astype(tensor.dtype, copy=False).view()) for factor in model.factors[1:])
    return tensor.squared_residual([seal(scaled(model.factors[0], weights, tensor.dtype)), *others])
