"""The public Gauss-Newton step."""

import itertools

import numpy as np
import pytest
from support import full, peak_bytes, planted, true_error

import fastcpd as fc
from fastcpd import solvers


def near(factors, rng, distance=0.05):
    return None, [factor + distance * rng.random(factor.shape) for factor in factors]


def stepped(problem, init, steps):
    start = solvers.initial_state(problem, init)
    return solvers.run(solvers.gauss_newton(problem), start, [solvers.after_sweeps(steps)])


@pytest.mark.parametrize(
    ("shape", "rank"), [((9, 8), 3), ((7, 6, 5), 3), ((6, 5, 4, 3), 4), ((3,) * 6, 3), ((6, 6, 6), 9), ((30,) * 3, 200)]
)
def test_it_fits_exact_data_in_a_few_steps(shape, rank):
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((length, rank)) for length in shape]
    tensor = full((np.ones(rank), factors))
    problem = solvers.LeastSquares(tensor, rank)
    trace = stepped(problem, near(factors, rng), 25)
    assert true_error(tensor, solvers.to_model(problem, trace.best)) < 1e-12


def test_it_crosses_a_swamp_that_holds_sweeps():
    rng = np.random.default_rng(0)
    problem = solvers.LeastSquares(full((np.ones(4), [1 + 0.1 * rng.standard_normal((12, 4)) for _ in range(3)])), 4)
    sweep = solvers.extrapolate(problem, solvers.block_update(problem))
    swept = solvers.run(sweep, solvers.initial_state(problem, "random"), [solvers.after_sweeps(150)])
    assert problem.rel_error(stepped(problem, "random", 150).best.objective) < 1e-12
    assert problem.rel_error(swept.best.objective) > 1e-6


@pytest.mark.parametrize("share_missing", [0, 0.2])
@pytest.mark.parametrize(
    "constraints",
    [None, fc.NonNegative(), {0: fc.Box(0.2, 0.7)}, fc.Ridge(0.1), {1: fc.Fixed(np.ones((8, 1)), columns=[0])}],
    ids=["free", "nonnegative", "box", "ridge", "fixed"],
)
def test_it_descends_to_the_minimum_of_cp(constraints, share_missing):
    rng, tensor = np.random.default_rng(0), planted((9, 8, 7), 2, noise=0.1)
    tensor[rng.random(tensor.shape) < share_missing] = np.nan
    fit = fc.cp(tensor, 2, constraints=constraints, tol=1e-13)
    problem = solvers.LeastSquares(tensor, 2, constraints)
    trace = stepped(problem, (fit.model.weights, near(fit.model.factors, rng)[1]), 150)
    assert all(after <= before * (1 + 1e-12) for before, after in itertools.pairwise(trace.objectives))
    assert trace.objectives[0] > 1.000001 * fit.objective
    assert trace.best.objective == pytest.approx(fit.objective, rel=1e-8)
    assert trace.best.objective == pytest.approx(problem.evaluate(trace.best), rel=1e-12)


def test_sparse_data_takes_the_same_steps():
    tensor = planted((9, 8, 7), 3, noise=0.1)
    dense, sparse = (stepped(solvers.LeastSquares(each, 3), "svd", 4) for each in (tensor, fc.COO.from_dense(tensor)))
    np.testing.assert_allclose(sparse.objectives, dense.objectives, rtol=1e-7)


def test_its_memory_is_that_of_the_factors():
    """JᵀJ would take 2.6 GB."""
    problem = solvers.LeastSquares(planted((60, 60, 60), 3, noise=0.1), 100)
    peak, _ = peak_bytes(lambda: stepped(problem, "random", 2))
    assert peak < 50 * 8 * 180 * 100


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": "poisson"}, "the loss poisson"),
        ({"constraints": fc.L1(1)}, "constraints other than bounds"),
        ({"constraints": {0: fc.Unimodal()}}, "constraints other than bounds"),
        ({"constraints": {0: fc.Ridge(1)}}, "a Ridge that leaves out a mode"),
    ],
)
def test_it_names_what_it_cannot_fit(options, cause):
    with pytest.raises(ValueError, match=f"gauss_newton cannot fit {cause}"):
        solvers.gauss_newton(solvers.Problem(planted((5, 4, 3), 2), 2, **options))
