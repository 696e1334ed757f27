"""Turn any factors into a state that meets the constraints. Signs and scale are moved before anything is cut."""

import numpy as np

from fastcpd.constraints import Fixed
from fastcpd.constraints.assignment import column_squares, fixed_values
from fastcpd.kernels.update.terms import RISING, SIMPLEX
from fastcpd.solvers.cp.normalize import balance_signs, column_norms, reciprocal, scaled
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import Factors, State, seal


def within(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    """A factor nearby that meets the mode's constraints. `factor` may be overwritten."""
    terms, factor = problem.constraints.terms[mode], problem.shaped(mode, factor)
    lower, upper = terms["lower"], terms["upper"]
    if max(lower.tolist()) > -np.inf:
        np.copyto(factor, lower, where=factor < lower)
    if min(upper.tolist()) < np.inf:
        np.copyto(factor, upper, where=factor > upper)
    for group, members in problem.constraints.groups[mode]:
        if isinstance(group, Fixed):
            factor[:, members] = fixed_values(group, members)
    return factor


def _signs(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    """For each column, the sign that is nearer to its constraints."""
    terms, signs = problem.constraints.terms[mode], np.ones(problem.rank)
    signs[np.einsum("ir->r", factor) * np.where(terms["upper"] < -terms["lower"], -1, 1) < 0] = -1
    ordered = (terms["form"] >= RISING) & (terms["form"] < SIMPLEX)
    if ordered.any():
        unit = factor * reciprocal(np.sqrt(column_squares(factor)))
        up, down = (column_squares(problem.shaped(mode, sign * unit) - sign * unit) for sign in (1, -1))
        signs[ordered] = np.where(down < up - 1e-9, -1, 1)[ordered]
    if signs.min() < 0:
        signs[(factor.min(axis=0) >= terms["lower"]) & (factor.max(axis=0) <= terms["upper"]) & ~ordered] = 1
    return np.where(problem.constraints.symmetric[mode], 1, signs)


def _settled(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    """The columns whose scale is not free, as they will be. The others are junk."""
    terms, factor = problem.constraints.terms[mode], factor * _signs(problem, mode, factor)
    bounds = np.abs([terms["lower"], terms["upper"]])
    reach = np.where(np.isinf(bounds).any(axis=0), 3 * bounds.min(axis=0), bounds.max(axis=0))
    outside = ((factor < terms["lower"]) | (factor > terms["upper"])).any(axis=0) & (reach > 0)
    np.multiply(factor, np.where(outside, reach, 1) * reciprocal(np.abs(factor).max(axis=0)), out=factor, where=outside)
    np.multiply(factor, reciprocal(np.abs(factor).sum(axis=0)), out=factor, where=terms["form"] == SIMPLEX)
    return within(problem, mode, factor)


def _norms_for(problem: Problem, norms: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The norm that each column should have, for components of these sizes. Columns that are not conic keep theirs."""
    constraints = problem.constraints
    if constraints.scale_free.all():
        return np.broadcast_to(sizes ** (1 / len(norms)), norms.shape)
    wanted = np.where(constraints.scale_free, 1, norms)

    def spread(over: np.ndarray, most: np.ndarray | float = np.inf) -> None:
        lacking = np.minimum(sizes * reciprocal(wanted.prod(axis=0)), most)
        np.multiply(
            wanted, lacking ** (1 / np.maximum(over.sum(axis=0), 1)), out=wanted, where=over & wanted.all(axis=0)
        )

    spread(constraints.conic & constraints.penalised)
    spread(constraints.scale_free, np.where(constraints.penalised.any(axis=0), 1, np.inf))
    spread(~constraints.conic & ~constraints.pinned)
    return wanted


def feasible(problem: Problem, factors: Factors, norms: np.ndarray, sizes: np.ndarray) -> State:
    """The state whose components have these signed sizes, and about the directions of `factors`, of these norms."""
    constraints, factors, signs = problem.constraints, list(factors), np.ones(norms.shape)
    for mode, (conic, symmetric) in enumerate(zip(constraints.conic, constraints.symmetric, strict=True)):
        if not symmetric.all():
            signs[mode, conic] = _signs(problem, mode, factors[mode])[conic]
        if not conic.all():
            settled = np.where(conic, factors[mode], _settled(problem, mode, factors[mode]))
            sizes = np.where(np.einsum("ir,ir->r", settled, factors[mode]) < 0, -sizes, sizes)
            factors[mode] = settled
    if not constraints.conic.all():
        norms = column_norms(factors)
    balance_signs(signs, constraints.symmetric, np.where(sizes < 0, -1, 1))
    scales = signs * reciprocal(norms) * _norms_for(problem, norms, np.abs(sizes))
    scales[constraints.pinned & ~constraints.symmetric] = 1
    pairs = enumerate(zip(factors, scales, strict=True))
    return State(tuple(seal(within(problem, mode, scaled(*pair, problem.dtype))) for mode, pair in pairs))
