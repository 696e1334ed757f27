"""Turn any factors into a state that meets the constraints. Signs and scale are moved before anything is cut."""

import numpy as np

from fastcpd.constraints import Constraint
from fastcpd.constraints.base import column_squares
from fastcpd.kernels.update.terms import RISING, SIMPLEX
from fastcpd.solvers.cp.normalize import balance_signs, column_norms, reciprocal, scaled
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.state import Factors, State, seal

_TIE = 1e-9  # two squared distances between unit columns that differ only by rounding
_HALF_OPEN_REACH = 3  # a column with one finite bound is scaled to this multiple of it, so that clipping leaves a shape
# Multiples of a column that are offered to a prox, whose threshold or bounds may be of any size.
_PROBES = [sign * 10.0**power for power in sorted(range(-8, 9), key=abs) for sign in (1, -1)]
_UNDISTURBED = 1 - 1e-9  # a cosine with its prox at which a column needs no other multiple
_CLEARLY = 1e-6  # by how much a multiple further from 1 must raise that cosine


def within(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    """A factor nearby that meets the mode's constraints. `factor` may be overwritten."""
    terms, factor = problem.constraints.terms[mode], problem.workspace.projected(mode, factor)
    lower, upper = terms["lower"], terms["upper"]
    if max(lower.tolist()) > -np.inf:
        np.copyto(factor, lower, where=factor < lower)
    if min(upper.tolist()) < np.inf:
        np.copyto(factor, upper, where=factor > upper)
    for constraint, members in problem.constraints.groups[mode]:
        constraint.impose(factor, members)
    return factor


def _signs(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    """For each column, the sign that is nearer to its constraints."""
    terms, signs = problem.constraints.terms[mode], np.ones(problem.rank)
    signs[np.einsum("ir->r", factor) * np.where(terms["upper"] < -terms["lower"], -1, 1) < 0] = -1
    ordered = (terms["form"] >= RISING) & (terms["form"] < SIMPLEX)
    if ordered.any():
        unit = factor * reciprocal(np.sqrt(column_squares(factor)))
        up, down = (column_squares(problem.workspace.projected(mode, sign * unit) - sign * unit) for sign in (1, -1))
        signs[ordered] = np.where(down < up - _TIE, -1, 1)[ordered]
    if signs.min() < 0:
        signs[(factor.min(axis=0) >= terms["lower"]) & (factor.max(axis=0) <= terms["upper"]) & ~ordered] = 1
    return np.where(problem.constraints.sign_invariant[mode], 1, signs)


def _settled(problem: Problem, mode: int, factor: np.ndarray) -> np.ndarray:
    """The columns whose scale is not free, as they will be. The others are junk."""
    terms, factor = problem.constraints.terms[mode], factor * _signs(problem, mode, factor)
    bounds = np.abs([terms["lower"], terms["upper"]])
    reach = np.where(np.isinf(bounds).any(axis=0), _HALF_OPEN_REACH * bounds.min(axis=0), bounds.max(axis=0))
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
    for mode, (conic, invariant) in enumerate(zip(constraints.conic, constraints.sign_invariant, strict=True)):
        if not invariant.all():
            signs[mode, conic] = _signs(problem, mode, factors[mode])[conic]
        if not conic.all():
            settled = np.where(conic, factors[mode], _settled(problem, mode, factors[mode]))
            sizes = np.where(np.einsum("ir,ir->r", settled, factors[mode]) < 0, -sizes, sizes)
            factors[mode] = settled
    if not constraints.conic.all():
        norms = column_norms(factors)
    balance_signs(signs, constraints.sign_invariant, np.where(sizes < 0, -1, 1))
    scales = signs * reciprocal(norms) * _norms_for(problem, norms, np.abs(sizes))
    scales[constraints.pinned & ~constraints.sign_invariant] = 1
    pairs = enumerate(zip(factors, scales, strict=True))
    return State(tuple(seal(within(problem, mode, scaled(*pair, problem.dtype))) for mode, pair in pairs))


def _best_multiple(constraint: Constraint, column: np.ndarray, multiples: list[float], step: float) -> float:
    """The multiple of a column whose direction the prox changes least."""
    best, highest = 1.0, -1.0
    for multiple in multiples:
        image = constraint.proximal(multiple * column, step * multiple**2)
        cosine = np.sign(multiple) * float(image @ column) / (np.linalg.norm(image) * np.linalg.norm(column) or 1)
        if cosine > highest + _CLEARLY:
            best, highest = multiple, cosine
        if highest > _UNDISTURBED:
            break
    # A further power of ten leaves room for the column to change.
    return best * 10.0 ** np.sign(np.log10(abs(best)))


def oriented(problem: Problem, state: State) -> State:
    """The state with each column that only a prox knows given a sign and a scale that the prox keeps.

    Otherwise the first update could zero the whole component. The other columns make up for the change where they can.
    """
    constraints = problem.constraints
    if constraints.known.all():
        return state
    factors = [factor.astype(np.float64) for factor in state.factors]
    signs, norms = np.ones(constraints.known.shape), column_norms(factors)
    for mode, groups in enumerate(constraints.groups):
        for constraint, r in ((each, r) for each, members in groups for r in members if not constraints.known[mode, r]):
            if norms[:, r].all() and not np.delete(constraints.pinned[:, r], mode).all():
                free = np.flatnonzero(constraints.scale_free[:, r] & ~constraints.penalised[:, r].any())
                step = 0.5 * (norms[mode, r] / norms[:, r].prod()) ** 2
                multiple = _best_multiple(constraint, factors[mode][:, r], _PROBES if len(free) else [1, -1], step)
                factors[mode][:, r] *= abs(multiple)
                for other in free:
                    factors[other][:, r] /= abs(multiple) ** (1 / len(free))
                signs[mode, r] = np.sign(multiple)
    for r in np.flatnonzero(constraints.sign_invariant.any(axis=0)).tolist():
        signs[constraints.sign_invariant[:, r].argmax(), r] *= signs[:, r].prod()
    return State(tuple(seal(scaled(*pair, problem.dtype)) for pair in zip(factors, signs, strict=True)))
