"""What `cp` returns, and its options."""

import dataclasses
import io
import sys
import time
import warnings

import numpy as np
import pytest
import pyttb
import tensorly
from hypothesis import given, settings
from hypothesis import strategies as st
from support import as_if_large, draw_array, floats, full, generators, layouts, part_counts, planted, shapes, true_error

import fastcpd as fc
from fastcpd.fitting import progress_bar

NOISY = planted((12, 11, 10), 3, noise=0.05)
BOTH = pytest.mark.parametrize("constraints", [None, fc.NonNegative()], ids=["free", "nonnegative"])


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
@given(shapes(), st.integers(1, 7), floats, layouts, st.sampled_from(["random", "svd"]), part_counts, generators)
@settings(max_examples=300)
def test_every_result_is_true_of_its_model(shape, rank, dtype, layout, init, parts, rng):
    tensor, sweeps = draw_array(rng, shape, dtype, layout), int(rng.integers(0, 12))
    bounded = np.flatnonzero(rng.random(len(shape)) < rng.choice([0, 0.5, 1]))
    constraints = dict.fromkeys(bounded, fc.NonNegative())
    with as_if_large(parts):
        fit = fc.cp(tensor, rank, constraints=constraints, init=init, rng=rng, tol=0, max_iter=sweeps)
    weights, factors = fit.model
    rounding = float(20 * np.finfo(dtype).eps * max(1, weights.sum() / np.linalg.norm(tensor)))

    assert [factor.shape for factor in factors] == [(length, rank) for length in shape]
    assert {array.dtype for array in (weights, *factors)} == {np.dtype(dtype)}
    assert all(factors[mode].min() >= 0 for mode in bounded)
    assert weights.min() >= 0
    assert np.all(np.diff(weights) <= 0)
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in factors], 1, atol=20 * np.finfo(dtype).eps)
    assert fit.rel_error == pytest.approx(true_error(tensor, fit.model), abs=rounding)
    assert fit.objective == pytest.approx(fit.rel_error**2 * np.sum(tensor.astype(float) ** 2))
    assert fit.explained_variance == pytest.approx(1 - fit.rel_error**2)
    assert (fit.n_iter, len(fit.history), fit.converged, fit.stop_reason) == (sweeps, sweeps, False, "max_iter")
    assert np.all(np.diff(fit.history) <= 0)
    assert not sweeps or fit.history[-1] == fit.objective


@BOTH
@pytest.mark.parametrize(
    ("shape", "rank"), [((6, 5, 4), 2), ((30, 20), 3), ((20, 15, 10), 4), ((7, 6, 5, 4), 3), ((4, 3, 1, 5, 3, 2), 1)]
)
def test_exact_data_is_fitted_exactly(shape, rank, constraints):
    tensor = planted(shape, rank)
    fit = fc.cp(tensor, rank, constraints=constraints)
    assert fit.converged
    assert true_error(tensor, fit.model) < 1e-10


@BOTH
@pytest.mark.parametrize("noise", [0, 1e-3, 0.1])
def test_float32_converges_to_the_float64_error(constraints, noise):
    tensor = planted((30, 25, 20), 3, noise=noise)
    single, double = (fc.cp(tensor.astype(dtype), 3, constraints=constraints) for dtype in ("f4", "f8"))
    assert single.converged
    assert single.rel_error == pytest.approx(double.rel_error, rel=1e-3, abs=1e-6)


def test_a_matrix_reaches_the_error_of_its_svd():
    matrix = planted((40, 30), 5, noise=0.1, signed=True)
    singular_values = np.linalg.svd(matrix, compute_uv=False)
    assert fc.cp(matrix, 3).objective == pytest.approx(np.sum(singular_values[3:] ** 2), rel=1e-6)


def test_nmf_meets_the_optimality_conditions():
    matrix = planted((40, 30), 6, noise=0.3)
    weights, (left, right) = fc.cp(matrix, 4, constraints=fc.NonNegative(), tol=1e-14, max_iter=5000).model
    residual = left * weights @ right.T - matrix
    assert 0 in left or 0 in right
    for factor, gradient in (left, residual @ right), (right, residual.T @ left):
        assert np.abs(np.minimum(factor, gradient)).max() < 1e-5


@pytest.mark.parametrize("shape", [(12, 11, 10), (400, 9, 8)])
def test_the_svd_start_is_the_leading_singular_vectors(shape):
    tensor = planted(shape, 3, noise=0.01, signed=True)
    for mode, factor in enumerate(fc.cp(tensor, 3, init="svd", max_iter=0).model.factors):
        leading = np.linalg.svd(fc.unfold(tensor, mode), full_matrices=False)[0][:, :3]
        np.testing.assert_allclose(np.abs(leading.T @ factor).max(axis=0), 1, atol=1e-9)


def test_amino_reaches_the_published_fit(amino_path):
    amino = np.load(amino_path)
    assert sum(1 - fc.cp(amino, 3, rng=seed).rel_error >= 0.97494 for seed in range(20)) >= 19


def test_the_error_is_as_low_as_the_peers():
    theirs = tensorly.decomposition.parafac(NOISY, 3, n_iter_max=2000, tol=1e-12, init="svd")
    assert fc.cp(pyttb.tensor(NOISY), 3).rel_error == pytest.approx(true_error(NOISY, theirs), rel=1e-6)


def test_signs_do_not_depend_on_the_start():
    tensor = planted((9, 8, 7), 2, noise=0.01, signed=True)
    first, *others = (fc.cp(tensor, 2, rng=seed, tol=1e-13).model.factors for seed in range(4))
    assert all((factor.max(axis=0) == np.abs(factor).max(axis=0)).all() for factor in first[1:])
    for factors in others:
        np.testing.assert_allclose(np.vstack(factors), np.vstack(first), atol=1e-5)


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_constraints_by_mode_and_by_column():
    tensor = planted((9, 8, 7), 3, signed=True)
    constraints = {...: fc.NonNegative(columns=-1), -3: [fc.NonNegative(columns=[0])]}
    factors = fc.cp(tensor, 3, constraints=constraints, tol=1e-4).model.factors
    assert min(factors[0][:, 0].min(), *(factor[:, 2].min() for factor in factors)) >= 0
    assert min(factor[:, 1].min() for factor in factors) < 0


def test_the_callback_sees_the_best_point_and_can_stop():
    seen = []
    fit = fc.cp(NOISY, 3, init="random", n_starts=2, callback=lambda state: seen.append(state) or state.n_iter == 5)
    assert (fit.n_iter, fit.stop_reason, fit.converged, len(fit.starts)) == (5, "callback", False, 1)
    assert [state.n_iter for state in seen] == list(range(1, 6))
    np.testing.assert_allclose([state.objective for state in seen], fit.history)
    np.testing.assert_allclose([true_error(NOISY, state.model) for state in seen], [state.rel_error for state in seen])


def test_a_callback_cannot_disturb_the_fit():
    def scribble(state):
        for factor in state.model.factors:
            factor[:] = np.nan

    np.testing.assert_array_equal(fc.cp(NOISY, 3, callback=scribble).history, fc.cp(NOISY, 3).history)


def test_max_time():
    fit = fc.cp(NOISY, 3, tol=0, max_time=0.05, n_starts=3, callback=lambda _: time.sleep(0.05))
    assert (fit.n_iter, fit.stop_reason, fit.converged, len(fit.starts)) == (1, "max_time", False, 1)


def test_the_best_of_several_starts_wins():
    fit = fc.cp(NOISY, 3, n_starts=4, tol=0, max_iter=3)
    errors = [start.rel_error for start in fit.starts]
    assert len(set(errors)) == 4
    assert fit.rel_error == min(errors) == pytest.approx(true_error(NOISY, fit.model))
    assert errors[0] == fc.cp(NOISY, 3, tol=0, max_iter=3).rel_error


def test_rng():
    def start(rng):
        return full(fc.cp(NOISY, 3, rng=rng, max_iter=0).model)

    np.testing.assert_array_equal(start(np.random.default_rng(5)), start(5))
    assert not np.allclose(start(5), start(6))
    assert not np.allclose(start(None), start(None))


@BOTH
@pytest.mark.parametrize("size", [1e-200, 1e-9, 1e9, 1e200])
def test_a_start_of_the_wrong_size(size, constraints):
    init = np.full(3, size), [np.random.default_rng(length).random((length, 3)) for length in NOISY.shape]
    fit = fc.cp(NOISY, 3, init=init, constraints=constraints)
    assert fit.rel_error == pytest.approx(fc.cp(NOISY, 3, constraints=constraints).rel_error, rel=1e-6)


def test_a_start_with_a_vanishing_component():
    init = None, [(np.random.default_rng(n).random((n, 3)) * [1, 1, 1e-20]).astype("f4") for n in NOISY.shape]
    assert fc.cp(NOISY.astype("f4"), 3, init=init).rel_error == pytest.approx(fc.cp(NOISY, 3).rel_error, rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_the_default_start_avoids_swamps_that_float32_cannot_cross(seed):
    assert fc.cp(planted((70, 70, 70), 2, seed).astype("f4"), 2).rel_error < 1e-5


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_the_error_of_a_float32_model_whose_components_cancel():
    rng = np.random.default_rng(0)
    twins = [(rng.random((n, 1)) + 1e-5 * rng.random((n, 2))).astype("f4") for n in NOISY.shape]
    fit = fc.cp(NOISY.astype("f4"), 2, init=(np.float32([1e5, -1e5]), twins), max_iter=0)
    assert fit.rel_error == pytest.approx(true_error(NOISY.astype("f4"), fit.model), rel=1e-8)


def test_a_start_with_flipped_signs_suits_a_nonnegative_fit():
    weights, (a, b, c) = model = fc.cp(NOISY, 3, constraints=fc.NonNegative()).model
    fit = fc.cp(NOISY, 3, constraints=fc.NonNegative(), init=(-weights, [-a, -b, -c]), max_iter=0)
    np.testing.assert_allclose(full(fit.model), full(model), atol=1e-13)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_start_with_equal_components(value):
    fit = fc.cp(NOISY, 3, init=(None, [np.full((length, 3), value) for length in NOISY.shape]))
    assert fit.rel_error == pytest.approx(fc.cp(NOISY, 3).rel_error, rel=1e-6)


def test_the_result_is_frozen_and_prints_briefly():
    fit = fc.cp(NOISY, 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.rel_error = 0
    assert len(repr(fit)) < 120
    assert isinstance(fit.model, fc.CPModel)
    assert isinstance(fit.model.factors, list)


@pytest.mark.parametrize(
    ("progress", "terminal", "delay", "shown"),
    [("auto", True, 0, True), ("auto", True, 1e9, False), ("auto", False, 0, False),
     (True, False, 1e9, True), (False, True, 0, False)],
)  # fmt: skip
def test_the_progress_bar(monkeypatch, progress, terminal, delay, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress_bar, "_DELAY", delay)
    with warnings.catch_warnings(action="error"):
        fc.cp(NOISY, 3, progress=progress)
    assert ("/1000" in stream.getvalue()) == shown
    assert bool(stream.getvalue()) == shown
