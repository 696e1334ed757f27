"""The default start."""

from unittest import mock

import numpy as np
import pytest
from support import full, planted, true_error

import fastcpd as fc
from fastcpd import solvers
from fastcpd.solvers.starts import candidates, default
from fastcpd.solvers.starts.core import compress
from fastcpd.storage import compressed
from fastcpd.storage.dense import Dense
from fastcpd.storage.weighted import WeightedDense

NOISY = planted((20, 18, 16), 4, noise=0.02)


@pytest.fixture
def compressions():
    with mock.patch.object(default, "compress", wraps=compress) as spy:
        yield spy


@pytest.mark.parametrize("shape", [(7, 6, 5), (2, 9, 8), (6, 3, 7, 4), (5, 2, 2, 6, 3)])
def test_the_algebraic_solution_of_exact_data_is_exact(shape):
    tensor, rng = planted(shape, 4, signed=True), np.random.default_rng(1)
    core = compress(Dense(tensor, tensor.dtype), 4, rng, 10**6)
    assert true_error(tensor, (np.ones(4), core.expanded(candidates.algebraic(core.array, 4, rng)))) < 1e-9


def test_many_slices_do_not_swamp_the_algebraic_solution_with_noise():
    tensor, rng = planted((8,) * 5, 5, noise=0.01, signed=True), np.random.default_rng(1)
    core = compress(Dense(tensor, tensor.dtype), 5, rng, 10**6)
    models = [(np.ones(5), core.expanded(candidates.algebraic(core.array, 5, rng))) for _ in range(21)]
    assert np.median([true_error(tensor, model) for model in models]) < 0.02


def test_a_filled_tensor_has_the_model_in_its_gaps():
    rng = np.random.default_rng(0)
    gaps, factors = rng.random(NOISY.shape) < 0.3, [rng.random((length, 2)) for length in NOISY.shape]
    expected, basis = np.where(gaps, full((np.ones(2), factors)), 2 * NOISY), rng.random((18, 3))
    with mock.patch.object(compressed, "PIECE", 100):
        filled = WeightedDense(np.where(gaps, np.nan, NOISY), NOISY.dtype, 2.0).filled(factors)
        np.testing.assert_allclose(filled.projected([None, basis, None]), fc.mode_dot(expected, basis.T, 1))
        np.testing.assert_allclose(filled.mttkrp(factors, 2), fc.mttkrp(expected, factors, 2))
        assert filled.squared_norm == pytest.approx(np.sum(expected**2))


@pytest.mark.parametrize("constraints", [None, fc.NonNegative()])
def test_the_best_start_is_nearly_the_solution(constraints):
    problem = solvers.LeastSquares(NOISY, 4, constraints)
    start = solvers.best_start(problem)
    assert true_error(NOISY, solvers.to_model(problem, start)) < 1.1 * 0.02
    assert constraints is None or min(factor.min() for factor in start.factors) >= 0


def test_starts_and_ranks_share_one_compression(compressions):
    fc.cp(NOISY, 4, n_starts=4)
    assert compressions.call_count == 1
    compressions.reset_mock()
    assert fc.select_rank(NOISY, range(2, 6), n_starts=2).rank == 4
    assert [type(call.args[0]) for call in compressions.call_args_list].count(Dense) == 1


def test_a_fit_is_repeatable():
    first, again, other = (fc.cp(NOISY, 4, n_starts=2, rng=seed) for seed in (5, 5, 6))
    np.testing.assert_equal(tuple(first.model), tuple(again.model))
    assert first.history[0] != other.history[0]


def test_without_a_tolerance_there_are_only_plain_sweeps(compressions):
    problem = solvers.LeastSquares(NOISY, 4)
    start = solvers.initial_state(problem)
    trace = solvers.run(solvers.extrapolate(problem, solvers.block_update(problem)), start, [solvers.after_sweeps(20)])
    fit = fc.cp(NOISY, 4, init=solvers.to_model(problem, start), tol=0, max_iter=20)
    np.testing.assert_allclose(fit.history, np.minimum.accumulate(trace.objectives), rtol=1e-9)
    assert fc.cp(NOISY, 4, tol=0, max_iter=20).n_iter == 20
    assert not compressions.called


def test_a_given_start_is_the_start():
    """It is a poor local minimum, which any other start would beat."""
    tensor, second = np.zeros((6, 6, 6)), np.eye(6)[:, 1:3]
    tensor[range(3), range(3), range(3)] = 3, 2.5, 2
    assert fc.cp(tensor, 2, init=([2.5, 2], [second] * 3)).objective == pytest.approx(9)
    assert fc.cp(tensor, 2).objective == pytest.approx(4)
