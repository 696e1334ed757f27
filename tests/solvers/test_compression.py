"""Leaps on a compressed copy: the copy is the projection, and fits end where they would without it."""

import itertools
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from support import assert_close, draw_array, floats, full, generators, layouts, peak_bytes, planted, shapes, true_error

import fastcpd as fc
from fastcpd import solvers
from fastcpd.solvers.cp import compression
from fastcpd.solvers.cp.newton import Newton
from fastcpd.storage import dense
from fastcpd.storage.compressed import Compressed
from fastcpd.storage.dense import Dense

SHAPE, RANK = (130, 120, 110), 4


@pytest.fixture(scope="module")
def tensor():
    return planted(SHAPE, RANK, noise=0.05)


@pytest.fixture
def landings():
    """Records each compressed copy that is made."""
    with mock.patch.object(Compressed, "__init__", autospec=True, side_effect=Compressed.__init__) as spy:
        yield spy


def without_leaps(*arguments, **options):
    with mock.patch.object(solvers, "leap", lambda problem, update, tol: solvers.extrapolate(problem, update)):
        return fc.cp(*arguments, **options)


def times(array, matrices):
    for mode, matrix in enumerate(matrices):
        array = array if matrix is None else np.moveaxis(np.tensordot(matrix, array, (1, mode)), 0, mode)
    return array


@given(shapes(most_order=4), floats, layouts, generators)
def test_the_copy_acts_as_the_projected_tensor(shape, dtype, layout, rng):
    array, whole = draw_array(rng, shape, dtype, layout), rng.random(len(shape)) < 0.3
    whole[rng.integers(len(shape))] = False
    bases = [np.linalg.qr(draw_array(rng, (n, rng.integers(n) + 1), dtype))[0] for n in shape]
    bases = [None if left else basis for basis, left in zip(bases, whole, strict=True)]
    with mock.patch.object(dense, "WORK_BYTES", int(rng.choice([1, 1 << 20]))):
        copy = Compressed(Dense(array, array.dtype), bases, shortened := rng.random(len(shape)) < 0.5)
    maps = [
        b if b is None else b.T if short else b.astype(float) @ b.T for b, short in zip(bases, shortened, strict=True)
    ]
    projection = times(array.astype(float), maps)
    factors, plan = [draw_array(rng, (length, 3), dtype) for length in copy.shape], copy.plan(3)
    for back, factor in zip(copy.coordinates(copy.expanded(factors)), factors, strict=True):
        assert_close(back, factor, dtype)
    for mode in range(len(shape)):
        assert_close(plan.mttkrp(factors, mode)[:, :3], fc.mttkrp(projection, factors, mode), dtype)
    expected = np.square(projection - full((np.ones(3), factors))).sum()
    assert_close(np.array(copy.squared_residual(factors), dtype), expected, dtype)


@pytest.mark.parametrize(
    "constraints",
    [None, fc.NonNegative(), fc.Simplex(), {0: [fc.NonNegative(), fc.L1(5)]}, {1: fc.Ridge(0.1)}],
    ids=["free", "nonnegative", "simplex", "l1", "ridge"],
)
def test_a_fit_takes_fewer_sweeps_to_the_same_minimum(tensor, constraints, landings):
    fit, plain = (solve(tensor, RANK, constraints=constraints, init="svd") for solve in (fc.cp, without_leaps))
    assert landings.called
    assert fit.converged
    assert fit.n_iter < plain.n_iter
    assert fit.objective <= plain.objective * (1 + 1e-7)
    assert fc.match(fit.model, plain.model).score > 0.9999
    assert fit.rel_error == pytest.approx(true_error(tensor, fit.model), rel=1e-9)


@pytest.mark.parametrize(("dtype", "scale", "bound"), [("f8", 1, 1e-13), ("f8", 1e-200, 1e-13), ("f4", 1e6, 1e-5)])
def test_exact_data_is_fitted_to_rounding(dtype, scale, bound, landings):
    fit = fc.cp((scale * planted(SHAPE, RANK)).astype(dtype), RANK, init="random")
    assert landings.called
    assert fit.rel_error < bound


def test_every_dense_storage_takes_the_same_leaps(tmp_path, landings):
    array = planted((400, 300, 3, 8), 3, noise=0.05)
    np.save(tmp_path / "x.npy", array)
    expected = fc.cp(array, 3, tol=1e-6)
    for stored in np.load(tmp_path / "x.npy", mmap_mode="r"), da.from_array(array, (250, 300, 2, 8)):
        landings.reset_mock()
        np.testing.assert_allclose(fc.cp(stored, 3, tol=1e-6).history, expected.history, rtol=1e-9)
        assert landings.called


@pytest.mark.parametrize(
    ("constraints", "method", "memory"),
    [(None, (Newton, "descend"), None), ({0: fc.L1(1)}, (compression, "compressed_sweeps"), (0.5, 1.0))],
    ids=["gauss-newton", "sweeps"],
)
def test_a_leap_that_lands_badly_is_not_taken(tensor, constraints, method, memory):
    far_away = [np.ones((length, RANK)) for length in SHAPE], memory
    problem = solvers.LeastSquares(tensor, RANK, constraints)
    update, start = solvers.block_update(problem), solvers.initial_state(problem)
    with mock.patch.object(*method, return_value=far_away) as spy:
        found, expected = (
            solvers.run(make(problem, update), start, [solvers.after_sweeps(12)]).objectives
            for make in (solvers.leap, solvers.extrapolate)
        )
    assert 1 < spy.call_count < 6
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_the_callback_sees_true_errors(tensor):
    seen = []
    fc.cp(
        tensor, RANK, constraints=fc.NonNegative(), callback=lambda state: seen.append((state.rel_error, state.model))
    )
    assert all(after <= before for (before, _), (after, _) in itertools.pairwise(seen))
    np.testing.assert_allclose([error for error, _ in seen], [true_error(tensor, model) for _, model in seen], 1e-9)


def test_a_start_at_the_minimum_makes_one_leap_to_check_it(tensor, landings):
    model = fc.cp(tensor, RANK, tol=1e-12).model
    landings.reset_mock()
    assert fc.cp(tensor, RANK, init=model).converged
    assert landings.call_count == 1


def test_a_fixed_number_of_sweeps_has_no_leaps(tensor, landings):
    assert fc.cp(tensor, RANK, tol=0, max_iter=8).n_iter == 8
    assert not landings.called


@pytest.mark.parametrize(("shape", "rank"), [((234, 235, 236), 24), ((60, 61, 62, 63), 10)])
def test_leaps_copy_little(shape, rank, landings):
    array = fc.to_tensor((None, [np.random.default_rng(n).random((n, rank)) for n in shape]))
    peak, _ = peak_bytes(lambda: fc.cp(array, rank, init="random", callback=lambda state: state.n_iter == 15))
    assert landings.called
    assert peak < array.nbytes / 4
