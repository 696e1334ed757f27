"""Each compiled prox, with a weight for each row, against a general-purpose optimiser or brute force."""

import itertools

import numpy as np
import pytest
from objectives import meets, penalty
from scipy import optimize

import fastcpd as fc
from fastcpd import solvers
from fastcpd.constraints import Assignment
from fastcpd.kernels.update import columns

ROWS = 7
POSITIVE, BOX = fc.NonNegative(), fc.Box(-0.3, 0.6)
STACKS = [
    [], [POSITIVE], [BOX], [fc.L1(0.8)], [fc.Ridge(0.7)], [fc.L1(0.5), fc.Ridge(0.4), BOX], [fc.Box(0.2, 2), fc.L1(1)],
    [fc.GroupLasso(2)], [fc.GroupLasso(30)], [fc.GroupLasso(1), POSITIVE, fc.L1(0.3), fc.Ridge(0.2)],
    [fc.Smooth(1.5)], [fc.Smooth(40), POSITIVE], [fc.Smooth(0.6), BOX], [fc.Smooth(2), POSITIVE, fc.L1(0.4)],
    [fc.Smooth(1), fc.Ridge(1)], [fc.Simplex()], [fc.Monotone()], [fc.Monotone(False), BOX],
    [fc.Monotone(), POSITIVE, fc.L1(0.3)], [fc.Unimodal()], [fc.Unimodal(), POSITIVE],
    [fc.TopK(3)], [fc.TopK(2), POSITIVE], [fc.TopK(2), POSITIVE, fc.L1(0.5)], [fc.TopK(99)],
]  # fmt: skip
IN_BALL = [[], [POSITIVE], [fc.Monotone()], [fc.Monotone(False), POSITIVE]]


def prox(stack, weights, target, start, in_ball):
    """A penalty on the other mode makes a ball, and one of no effect keeps a simplex or a box as it is."""
    other = fc.Ridge(1) if in_ball else fc.Custom(lambda column, _: column)
    terms = Assignment((tuple(stack), (other,)), (ROWS, 1), 1, np.dtype(float)).terms[0].copy()
    result = start[None].copy()
    columns.descend(terms, 1, weights[None], (weights * target)[None], np.empty((0, 0)), result)
    return result[0]


def convex_pieces(stack):
    """(bounds, inequalities, equalities) whose union is the feasible set, each convex."""
    kinds = {type(each): each for each in stack}
    low = 0 if fc.NonNegative in kinds or fc.Simplex in kinds else kinds[fc.Box].lower if fc.Box in kinds else None
    bounds = [(low, kinds[fc.Box].upper if fc.Box in kinds else None)] * ROWS
    if fc.TopK in kinds:
        supports = itertools.combinations(range(ROWS), min(kinds[fc.TopK].k, ROWS))
        return [([bounds[i] if i in support else (0, 0) for i in range(ROWS)], []) for support in supports]
    turns = (
        range(ROWS)
        if fc.Unimodal in kinds
        else [ROWS * kinds[fc.Monotone].increasing] * 1
        if fc.Monotone in kinds
        else []
    )
    orders = [np.where(np.arange(ROWS - 1) < turn, 1, -1) for turn in turns]
    rules = [[{"type": "ineq", "fun": lambda a, signs=signs: signs * np.diff(a)}] for signs in orders]
    return [
        (bounds, rule) for rule in rules or [[{"type": "eq", "fun": lambda a: a.sum() - 1}] * (fc.Simplex in kinds)]
    ]


@pytest.mark.parametrize(("stack", "in_ball"), [(s, False) for s in STACKS] + [(s, True) for s in IN_BALL], ids=str)
def test_no_optimiser_finds_a_better_column(stack, in_ball):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        weights, target = rng.uniform(0.05, 3, ROWS if seed else 1), rng.standard_normal(ROWS) + 0.3

        def cost(a, weights=weights, target=target):
            return np.sum(weights * (a - target) ** 2) + sum(penalty(each, a[:, None]) for each in stack)

        found = prox(stack, weights, target, np.clip(rng.standard_normal(ROWS), 0, 0.6) * (not in_ball), in_ball)
        assert all(meets(each, found[:, None]) for each in stack)
        assert not in_ball or found @ found <= 1 + 1e-12
        ball = [{"type": "ineq", "fun": lambda a: 1 - a @ a}] * in_ball
        for bounds, rules in convex_pieces(stack):
            theirs = optimize.minimize(cost, target, method="SLSQP", bounds=bounds, constraints=rules + ball, tol=1e-12)
            assert cost(found) <= theirs.fun + 1e-8 or not theirs.success


def test_a_long_smooth_column_meets_its_optimality_conditions():
    rng, rows = np.random.default_rng(0), 3000
    target = np.sin(np.arange(rows) / 200) + rng.standard_normal(rows)
    terms = Assignment(((fc.Smooth(500), fc.Box(-0.2, 0.5)), ()), (rows, 1), 1, np.dtype(float)).terms[0].copy()
    found = np.zeros((1, rows))
    columns.descend(terms, 1, np.ones((1, 1)), target[None], np.empty((0, 0)), found)
    slope = found[0] - target - 500 * np.diff(np.pad(found[0], 1, "edge"), 2)
    np.testing.assert_allclose(np.clip(found[0] - slope, -0.2, 0.5), found[0], atol=1e-10)
    assert (found.min(), found.max()) == (-0.2, 0.5)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("constraint", [fc.Simplex(axis=1), fc.Orthonormal()], ids=str)
def test_whole_factor_updates_reach_what_an_optimiser_does(constraint, weighted):
    rng = np.random.default_rng(0)
    matrix, other = rng.standard_normal((4, 9)), rng.standard_normal((9, 3))
    weights = rng.uniform(0.3, 1, matrix.shape) if weighted else None
    problem = solvers.LeastSquares(matrix, 3, {0: constraint}, entry_weights=weights)
    state, update = problem.with_factor(solvers.initial_state(problem), 1, other), solvers.block_update(problem)
    start = state.factors[0].ravel()
    for _ in range(200):
        state = update(state, 0)

    def cost(a):
        return np.sum((weights if weighted else 1) * (matrix - a.reshape(4, 3) @ other.T) ** 2)

    def rule(a):
        a = a.reshape(4, 3)
        return a.sum(axis=1) - 1 if constraint == fc.Simplex(1) else (a.T @ a - np.eye(3))[np.tril_indices(3)]

    bounds = [(0 if constraint == fc.Simplex(1) else None, None)] * 12
    theirs = optimize.minimize(cost, start, bounds=bounds, constraints={"type": "eq", "fun": rule}, tol=1e-12)
    assert meets(constraint, state.factors[0])
    assert cost(state.factors[0]) <= theirs.fun + 1e-8
