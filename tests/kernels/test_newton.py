"""The Levenberg-Marquardt kernel, against a dense Jacobian."""

from unittest import mock

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from support import draw_array, full, generators, shapes

import fastcpd as fc
from fastcpd.kernels.newton import iteration
from fastcpd.kernels.newton.iteration import Bounds, LevenbergMarquardt, Stop


def model(factors):
    return full((np.ones(factors[0].shape[1]), factors))


def flat(factors):
    return np.concatenate([factor.ravel() for factor in factors])


def jacobian(factors):
    """The model is linear in each factor."""
    columns = [
        model([*factors[:mode], unit.reshape(factor.shape), *factors[mode + 1 :]]).ravel()
        for mode, factor in enumerate(factors)
        for unit in np.eye(factor.size)
    ]
    return np.transpose(columns)


def balanced(rng, shape, rank):
    """With columns of norm 1, the damping is a multiple of the identity."""
    return [factor / np.linalg.norm(factor, axis=0) for factor in (draw_array(rng, (n, rank)) for n in shape)]


@given(shapes(most_order=5, most_size=200), st.integers(1, 4) | st.integers(5, 27), st.booleans(), generators)
@settings(max_examples=60)
def test_a_step_solves_the_damped_normal_equations(shape, rank, expanded, rng):
    bases = [
        np.linalg.qr(draw_array(rng, (n, rng.integers(n) + 1)))[0] if expanded and rng.random() < 0.7 else None
        for n in shape
    ]
    core = draw_array(rng, [n if basis is None else basis.shape[1] for n, basis in zip(shape, bases, strict=True)])
    tensor = fc.to_tensor(
        fc.TuckerModel(core, [np.eye(n) if u is None else u for n, u in zip(shape, bases, strict=True)])
    )
    factors, damping, ridge = balanced(rng, shape, rank), 0.3, rng.choice([0, 0.2])
    with mock.patch.object(iteration, "_FREE_SOLVE", (1e-26, 1000)):
        solver = LevenbergMarquardt(shape, rank, core=core, bases=bases)
    solver.start(factors, damping, Stop(), ridge)
    solver.run(1)

    matrix, residual = jacobian(factors), (tensor - model(factors)).ravel()
    hessian = matrix.T @ matrix + (damping + ridge) * np.eye(matrix.shape[1])
    step = np.linalg.solve(hessian, matrix.T @ residual - ridge * flat(factors))
    assert solver.status.loss == pytest.approx(residual @ residual, rel=1e-12)
    assert solver.status.value == pytest.approx(residual @ residual + ridge * len(shape) * rank, rel=1e-12)
    np.testing.assert_allclose(flat(solver.trial()) - flat(factors), step, atol=1e-9)


def test_a_step_does_not_depend_on_how_the_modes_share_the_scale():
    rng = np.random.default_rng(0)
    core, factors = draw_array(rng, (5, 4, 3)), balanced(rng, (5, 4, 3), 2)
    solver, models = LevenbergMarquardt(core.shape, 2, core=core), []
    for scales in [1, 1, 1], [[1e6, 1], [1e-6, 1e-3], [1, 1e3]]:
        solver.start(list(map(np.multiply, factors, scales, strict=True)), 0.1, Stop())
        solver.run(1)
        models.append(model(solver.trial()))
    np.testing.assert_allclose(*models, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_it_ends_at_a_minimum_within_the_bounds(seed):
    rng, shape = np.random.default_rng(seed), (6, 5, 4)
    core, factors = rng.random(shape) - 0.2, [0.2 + 0.5 * rng.random((n, 2)) for n in shape]
    movable = np.array([[True, False], [True, True], [True, True]])
    solver = LevenbergMarquardt(shape, 2, Bounds(np.zeros((3, 2)), np.full((3, 2), 0.9), movable), core)
    solver.start(factors, None, Stop(1e-14))
    solver.run(500)
    found = solver.point()
    assert solver.status.settled
    assert 0 == flat(found).min() < flat(found).max() <= 0.9
    np.testing.assert_array_equal(found[0][:, 1], factors[0][:, 1])

    moving = np.repeat(movable, shape, axis=0).ravel()
    limits = -flat(found)[moving], 0.9 - flat(found)[moving]
    linearised = scipy.optimize.lsq_linear(jacobian(found)[:, moving], (core - model(found)).ravel(), limits)
    assert 2 * linearised.cost == pytest.approx(solver.status.value, rel=1e-8)


def test_solves_that_are_cut_short_gain_from_the_last_step():
    rng = np.random.default_rng(0)
    truth = [1 + 0.3 * rng.standard_normal((7, 5)) for _ in range(3)]
    core, start = model(truth), [factor + 0.01 * rng.standard_normal(factor.shape) for factor in truth]
    with mock.patch.object(iteration, "_FREE_SOLVE", (1e-26, 3)):
        solver = LevenbergMarquardt(core.shape, 5, core=core)
    afresh = start
    for _ in range(100):  # a new start forgets the last step
        solver.start(afresh, 1e-9, Stop())
        solver.run(2)
        afresh, crawled = solver.point(), solver.status.value
    solver.start(start, 1e-9, Stop())
    solver.run(101)
    assert solver.status.value < crawled / 10
