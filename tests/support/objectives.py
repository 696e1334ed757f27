"""The objective and its constraints, by NumPy alone, from their definitions."""

import numpy as np
from support import full

import fastcpd as fc


def stacks_of(constraints, order):
    by_mode = constraints if isinstance(constraints, dict) else {...: constraints}
    stacks = [[] for _ in range(order)]
    for key, value in by_mode.items():
        for mode in range(order) if key is ... else [key]:
            stacks[mode] += value if isinstance(value, list) else [value] if value else []
    return stacks


def part(constraint, factor):
    return (factor if constraint.columns is None else factor[:, list(constraint.columns)]).astype(float)


def penalty(constraint, factor):
    a = part(constraint, factor)
    match constraint:
        case fc.L1():
            return constraint.strength * np.abs(a).sum()
        case fc.Ridge():
            return constraint.strength * np.sum(a**2)
        case fc.GroupLasso():
            return constraint.strength * np.linalg.norm(a, axis=0).sum()
        case fc.Smooth():
            return constraint.strength * np.sum(np.diff(a, axis=0) ** 2)
        case fc.Custom() if constraint.value:
            return sum(map(constraint.value, a.T))
    return 0


def is_unimodal(column):
    steps = np.sign(np.diff(column))
    return (np.diff(steps[steps != 0]) <= 0).all()


def meets(constraint, factor):
    """Exactly, except where a sum is asked for."""
    a, rounding = part(constraint, factor), 20 * np.finfo(factor.dtype).eps
    match constraint:
        case fc.NonNegative():
            return a.min() >= 0
        case fc.Box():
            return constraint.lower <= a.min() and a.max() <= constraint.upper
        case fc.Simplex():
            return a.min() >= 0 and np.abs(a.sum(axis=constraint.axis) - 1).max() < rounding
        case fc.Unimodal():
            return all(map(is_unimodal, a.T))
        case fc.Monotone():
            return (np.diff(a, axis=0) * (1 if constraint.increasing else -1) >= 0).all()
        case fc.TopK():
            return np.count_nonzero(a, axis=0).max() <= constraint.k
        case fc.Orthonormal():
            return np.abs(a.T @ a - np.eye(a.shape[1])).max() < rounding
        case fc.Fixed():
            return a.tobytes() == constraint.values.astype(float).tobytes()
    return True


def assert_feasible(model, constraints):
    assert np.isfinite(model.weights).all()
    for stack, factor in zip(stacks_of(constraints, len(model.factors)), model.factors, strict=True):
        assert np.isfinite(factor).all()
        assert [constraint for constraint in stack if not meets(constraint, factor)] == []


def objective(tensor, model, constraints=None, weights=1, loss="gaussian"):
    """`tensor` is dense, with NaN in its missing cells."""
    x, m = tensor.astype(float), full(model)
    cells = (x - m) ** 2 if loss == "gaussian" else m - x * np.log(np.where(x * weights > 0, m, 1))
    pairs = zip(stacks_of(constraints, x.ndim), model.factors, strict=True)
    return np.nansum(weights * cells) + sum(penalty(each, factor) for stack, factor in pairs for each in stack)


def rel_error(tensor, model):
    x = tensor.astype(float)
    return np.sqrt(np.nansum((x - full(model)) ** 2) / np.nansum(x**2))


def gradient(tensor, model, mode, weights=1, loss="gaussian"):
    """Of the loss, along one factor, with the model's weights in the others."""
    x, m = tensor.astype(float), full(model)
    cells = 2 * (m - x) if loss == "gaussian" else 1 - x / np.where(x > 0, m, 1)
    others = [item for n, f in enumerate(model.factors) if n != mode for item in (f, [n + 1, 0])]
    return np.einsum(np.nan_to_num(weights * cells), range(1, x.ndim + 1), model.weights, [0], *others, [mode + 1, 0])


def with_gaps(tensor, share, seed=0):
    return np.where(np.random.default_rng([seed, 9]).random(tensor.shape) < share, np.nan, tensor)


def stored(tensor):
    """The known cells, zeros included."""
    known = ~np.isnan(tensor)
    return fc.COO(np.argwhere(known), tensor[known], tensor.shape)
