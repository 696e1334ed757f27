"""Turn a state into the model that users get."""

import math

import numpy as np

from fastcpd import checks
from fastcpd.constraints.base import Column, column_squares
from fastcpd.kernels.update.terms import SIMPLEX, TOP_K
from fastcpd.models import CPModel
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import Factors, State, seal

_CANCELLING = 30  # components whose norms sum to this many times the data's cost float32 over a digit
_UNFITTED = 1e-4  # how far float32 sums of the same squares can differ
_TIE = 1e-5  # moduli this close are equal but for rounding, as all those of a steering vector are


def column_norms(factors: Factors) -> np.ndarray:
    """The norm of each column of each factor, in float64."""
    return np.sqrt(list(map(column_squares, factors)))


def reciprocal(norms: np.ndarray) -> np.ndarray:
    """1 / norms, and 0 for a zero column."""
    return np.divide(1, norms, out=np.zeros(norms.shape), where=norms > 0)


def scaled(factor: np.ndarray, scales: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy with its columns scaled, rounded once, and with no float64 copy on the way."""
    return np.multiply(factor, scales, out=np.empty(factor.shape, dtype))


def leading_signs(matrix: np.ndarray) -> np.ndarray:
    """The sign of each column's entry of largest magnitude, or 1 if two of opposite signs tie.

    For a complex column it is the number of modulus 1 that makes that entry positive, or the first of those that tie.
    """
    if matrix.dtype.kind == "c":
        moduli = np.abs(matrix)
        rows = (moduli >= (1 - _TIE) * moduli.max(axis=0)).argmax(axis=0)
        return np.exp(-1j * np.angle(matrix[rows, np.arange(len(rows))].astype(np.complex128)))
    return np.where(matrix.max(axis=0) < -matrix.min(axis=0), -1, 1)


def balance_signs(signs: np.ndarray, free: np.ndarray, product: np.ndarray | float) -> None:
    """Make each component's signs multiply to `product`, by changing that of its first free mode, or of mode 0."""
    signs[free.argmax(axis=0), np.arange(signs.shape[1])] *= product * signs.prod(axis=0).conj()


def _by_size(sizes: np.ndarray, kinds: list[tuple]) -> np.ndarray:
    """Sort each group of components with the same constraints, among the places that the group has."""
    if kinds.count(kinds[0]) == len(kinds):
        return (-sizes).argsort(kind="stable")
    numbers: dict[tuple, int] = {}
    groups = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
    places, members = np.lexsort([groups]), np.lexsort((-sizes, groups))
    return members[np.argsort(places)]


def component_order(problem: Problem, factors: Factors) -> np.ndarray:
    """The component of `factors` that `to_model` puts in each place."""
    return _by_size(column_norms(factors).prod(axis=0), problem.constraints.kinds)


def _stand_in(rows: int, term: np.void) -> np.ndarray:
    """A unit column that meets the constraints of a zero one."""
    count = int(term["amount"]) if term["form"] == TOP_K else rows
    return (np.arange(rows) < count) * count**-0.5 * (1 if term["upper"] else -1)


def _rescale(column: np.ndarray, bounds: Column) -> float:
    """Scale a unit column onto its simplex, or into its box. Returns what it was divided by."""
    lower, upper, form = bounds.lower, bounds.upper, bounds.form
    shares = (float(extreme) / bound for extreme, bound in ((column.min(), lower), (column.max(), upper)) if bound)
    divisor = float(column.sum(dtype=np.float64)) if form == SIMPLEX else max(1, *shares)
    np.clip(column / np.float64(divisor), lower, upper, out=column)
    return divisor


def to_model(problem: Problem, state: State) -> CPModel:
    """The state's model in the data's units, with components by falling size.

    Columns whose constraints ignore scale get unit norm, and the others stay as they are. A
    component's largest entry is made positive in each mode that allows either sign but the first,
    which takes the sign, or the complex phase, that is left. Components swap places only if they
    have the same constraints. A zero column of free scale becomes a constant one, of zero weight.

    Parameters
    ----------
    problem : Problem
    state : State

    Returns
    -------
    CPModel
    """
    checks.instance(problem, Problem, "problem")
    factors, constraints = problem.workspace.factors(state), problem.constraints
    norms, free = column_norms(factors), constraints.sign_invariant
    taken = np.where(constraints.scale_free, norms, 1)
    weights = taken.prod(axis=0) / problem.scale

    signs = np.ones(free.shape, checks.doubled(problem.dtype))
    for mode in (np.flatnonzero(free[1:].any(axis=1)) + 1).tolist():
        np.copyto(signs[mode], leading_signs(factors[mode]), where=free[mode])
    balance_signs(signs, free, 1)

    order, units = _by_size(norms.prod(axis=0), constraints.kinds), []
    weights = weights[order]
    for factor, scales, terms in zip(factors, (signs * reciprocal(taken))[:, order], constraints.terms, strict=True):
        unit = factor.take(order, axis=1)
        unit *= scales
        if not scales.all():
            for r in np.flatnonzero(scales == 0).tolist():
                unit[:, r] = _stand_in(len(unit), terms[r])
        units.append(unit)
    for mode, r, column in constraints.deferred:
        weights[r] *= _rescale(units[mode][:, r], column)
    if constraints.has_weights:
        weights *= units.pop()[0]
    return CPModel(weights.astype(problem.dtype), units)


def unit_weight_factors(problem: Problem, model: CPModel, dtype: np.dtype) -> Factors:
    """Read-only factors of the problem's shapes and units, with the model's weights moved into the first."""
    others = [*model.factors[1:], *[np.ones((1, problem.rank), dtype)] * problem.constraints.has_weights]
    first = scaled(model.factors[0], model.weights.real.astype(np.float64) * problem.scale, dtype)
    return [seal(first), *(seal(factor.astype(dtype, copy=False).view()) for factor in others)]


def evaluate_model(problem: Problem, model: CPModel) -> tuple[float, float]:
    """The true objective, in the problem's units, and the true relative error of a model that `to_model` made."""
    weights, tensor = model.weights.real.astype(np.float64) * problem.scale, problem.tensor.unweighted
    factors, wide = model.factors, checks.doubled(problem.dtype)
    if (
        problem.dtype != wide
        and np.abs(weights) @ column_norms(factors).prod(axis=0) > _CANCELLING * problem.tensor.full_norm
    ):
        tensor = tensor.converted(wide, problem.scale)  # components cancel, which float32 would blur
    residual = tensor.squared_residual(unit_weight_factors(problem, model, tensor.dtype))
    nothing_fitted = math.isclose(residual, tensor.squared_norm, rel_tol=_UNFITTED)
    if nothing_fitted and not (weights * column_norms(factors).prod(axis=0)).any():
        residual = tensor.squared_norm  # so that the zero model's error is 1, however the two sums round
    if problem.is_squared_error:
        return residual, problem.rel_error(residual)
    penalty = sum(float(problem.constraints.penalties(*each).sum()) for each in enumerate(factors))
    return problem.workspace.data_fit.value(
        unit_weight_factors(problem, model, problem.dtype)
    ) + penalty, problem.rel_error(residual)
