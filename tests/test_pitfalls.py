"""Faults that users of CP libraries report, and the right result for each."""

import numba
import numpy as np
import pytest
import tensorly.datasets
import threadpoolctl
from support import LAYOUTS, full, in_layout, peak_bytes, planted, true_error

import fastcpd as fc

X = planted((6, 5, 4), 2)
BOTH = pytest.mark.parametrize("constraints", [None, fc.NonNegative()], ids=["free", "nonnegative"])
INITS = pytest.mark.parametrize("init", ["auto", "random", "svd"])


@BOTH
@INITS
@pytest.mark.parametrize(("dtype", "bound"), [("f8", 1e-10), ("f4", 1e-5)])
def test_a_singular_gram_matrix(constraints, init, dtype, bound):
    ones = np.ones((3, 4, 5), dtype)
    fit = fc.cp(ones, 2, constraints=constraints, init=init)
    assert fit.converged
    assert true_error(ones, fit.model) < bound


@BOTH
@INITS
def test_zero_data(constraints, init):
    fit = fc.cp(np.zeros((3, 4, 5)), 2, constraints=constraints, init=init)
    assert (fit.rel_error, fit.objective, fit.converged) == (0, 0, True)
    np.testing.assert_array_equal(full(fit.model), 0)


@INITS
@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_a_rank_above_a_dimension(init):
    tensor = np.random.default_rng(0).random((10, 2, 2))
    fit = fc.cp(tensor, 5, init=init)
    assert [factor.shape for factor in fit.model.factors] == [(10, 5), (2, 5), (2, 5)]
    assert true_error(tensor, fit.model) < 1e-10


@BOTH
@pytest.mark.parametrize(
    ("dtype", "unit"), [("f4", 1e-6), ("f4", 1e6), ("f4", 1e-30), ("f4", 1e30), ("f8", 1e-300), ("f8", 1e300)]
)
def test_units(constraints, dtype, unit):
    noisy = planted((6, 5, 4), 2, noise=0.1).astype(dtype)
    plain, scaled = (fc.cp(tensor, 2, constraints=constraints, tol=0, max_iter=8) for tensor in (noisy, noisy * unit))
    rounding = 1000 * float(np.finfo(dtype).eps)
    assert scaled.rel_error == pytest.approx(plain.rel_error, rel=rounding)
    np.testing.assert_allclose(scaled.model.weights / unit, plain.model.weights, rtol=rounding)
    assert fc.cp(X.astype(dtype) * unit, 2, constraints=constraints).rel_error < 20 * rounding


def test_subnormal_float32_data():
    assert fc.cp((planted((70, 70, 70), 2) * 1e-39).astype("f4"), 2).rel_error < 1e-4


def test_a_norm_that_the_dtype_cannot_hold():
    with pytest.raises(ValueError, match="norm is too large for float32"):
        fc.cp(np.full((9, 9), 1e38, np.float32), 1)


@pytest.mark.parametrize("tensor", [X, planted((70, 80, 90), 2)], ids=["small", "large"])
def test_integers(tensor):
    counts = (150 * tensor).astype("uint8")
    found, expected = (fc.cp(data, 2, tol=0, max_iter=10) for data in (counts, counts.astype(float)))
    np.testing.assert_allclose(full(found.model), full(expected.model), rtol=1e-10, atol=1e-10)
    assert found.rel_error == pytest.approx(expected.rel_error, rel=1e-10)


@pytest.mark.parametrize(("value", "words"), [(np.inf, "inf"), (-np.inf, "-inf")])
@pytest.mark.parametrize("shape", [(6, 5, 4), (3, 700, 500)])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_values_that_are_not_finite(value, words, shape, layout):
    tensor = np.ones(shape, order=layout)
    tensor[2, -1, 3] = value
    with pytest.raises(ValueError, match=rf"tensor has {words} at index \(2, {shape[1] - 1}, 3\)"):
        fc.cp(tensor, 2)


@BOTH
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_inputs_unchanged(layout, constraints):
    tensor, rng = planted((70, 80, 90), 2, noise=0.1), np.random.default_rng(1)
    weights, factors = np.ones(2), [rng.random((length, 2)) for length in tensor.shape]
    options = {"constraints": constraints, "tol": 0, "max_iter": 6}
    expected = fc.cp(tensor, 2, init=(weights, factors), **options)

    data, mixed = in_layout(tensor, layout), list(map(in_layout, factors, ["F", "strided", "C"]))
    for writeable in (True, False):
        for array in (data, weights, *mixed):
            assert array.flags.writeable
            array.flags.writeable = writeable
        found = fc.cp(data, 2, init=(weights, mixed), **options)
        np.testing.assert_allclose(full(found.model), full(expected.model), atol=1e-10)
    for array, original in zip((data, weights, *mixed), (tensor, np.ones(2), *factors), strict=True):
        np.testing.assert_array_equal(array, original)


@pytest.mark.parametrize(("dtype", "layout"), [("f8", "C"), ("f8", "F"), ("f8", "strided"), ("u1", "C")])
def test_mttkrp_copies_no_tensor_and_forms_no_khatri_rao(dtype, layout):
    tensor = in_layout(np.ones((4, 2000, 2000), dtype), layout)
    factors = [np.ones((length, 8)) for length in tensor.shape]
    for mode in range(3):
        peak, result = peak_bytes(lambda mode=mode: fc.mttkrp(tensor, factors, mode))
        assert peak < tensor.nbytes / 2
        np.testing.assert_array_equal(result, tensor.size / len(result))


@BOTH
def test_a_warm_start(constraints):
    init = fc.CPModel(np.array([10, 0.1]), [np.random.default_rng(length).random((length, 2)) for length in X.shape])
    fit = fc.cp(X, 2, init=init, constraints=constraints, max_iter=0)
    np.testing.assert_allclose(full(fit.model), full(init), rtol=1e-13)
    assert fit.rel_error == pytest.approx(true_error(X, init), rel=1e-13)


@BOTH
def test_a_warm_start_is_never_made_worse(constraints):
    noisy = planted((6, 5, 4), 2, noise=3, signed=True)
    first = fc.cp(noisy, 1, constraints=constraints)
    assert fc.cp(
        noisy, 1, constraints=constraints, init=first.model, tol=0, max_iter=1
    ).objective <= first.objective * (1 + 1e-14)


def test_running_out_of_sweeps_is_not_convergence():
    with pytest.warns(fc.ConvergenceWarning, match="did not converge in 7 sweeps") as caught:
        fit = fc.cp(X, 2, constraints=fc.NonNegative(), max_iter=7)
    assert (fit.converged, fit.stop_reason, caught[0].filename) == (False, "max_iter", __file__)


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_constrained_fit_goes_on(seed):
    rng = np.random.default_rng(seed)
    collinear = full((np.ones(3), [1 + rng.random((length, 3)) for length in (12, 11, 10)]))
    assert fc.cp(collinear, 3, constraints=fc.NonNegative(), max_iter=20_000).rel_error < 1e-10


@pytest.mark.parametrize("tensor", [X, np.zeros((2, 2)), np.ones((2, 2))])
def test_zero_tolerance_with_a_callback(tensor):
    calls = []
    assert fc.cp(tensor, 2, tol=0, max_iter=60, callback=calls.append).n_iter == len(calls) == 60


@BOTH
def test_repeatability(constraints):
    tensor, threads = planted((90, 80, 700), 5, noise=0.1), numba.get_num_threads()

    def numbers():
        return np.vstack(fc.cp(tensor, 5, constraints=constraints, rng=3, tol=0, max_iter=8).model.factors)

    first = numbers()
    np.testing.assert_array_equal(numbers(), first)
    numba.set_num_threads(1)
    try:
        np.testing.assert_allclose(numbers(), first, atol=1e-9)
    finally:
        numba.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
@pytest.mark.parametrize(("shape", "rank", "init"), [((2, 1000, 1000), 40, "auto"), ((2000, 2000, 2), 5, "svd")])
def test_memory(shape, rank, init):
    tensor, threads = np.random.default_rng(0).random(shape), numba.get_num_threads()
    numba.set_num_threads(min(threads, 4))  # each thread has scratch space of its own
    try:
        peak, fit = peak_bytes(lambda: fc.cp(tensor, rank, init=init, tol=0, max_iter=3))
    finally:
        numba.set_num_threads(threads)
    assert peak - 6 * sum(factor.nbytes for factor in fit.model.factors) < tensor.nbytes / 4


@pytest.mark.parametrize("modes", [[0], [1], [2], [0, 1], [1, 2]])
@pytest.mark.parametrize("seed", range(4))
def test_dead_components_move_their_sign_to_a_free_mode(modes, seed):
    fit = fc.cp(-X, 2, constraints=dict.fromkeys(modes, fc.NonNegative()), rng=seed)
    assert true_error(-X, fit.model) < 1e-10
    assert all(fit.model.factors[mode].min() >= 0 for mode in modes)


@pytest.mark.parametrize("seed", range(8))
def test_dead_components_revive_with_no_free_mode(seed):
    tensor = -np.ones((6, 5, 4))
    tensor[:2, :2, :2] = 3
    fit = fc.cp(tensor, 1, constraints=fc.NonNegative(), rng=seed)
    assert fit.objective == pytest.approx(np.sum(tensor < 0), rel=1e-7)


def test_nothing_positive_to_fit():
    fit = fc.cp(-X, 2, constraints=fc.NonNegative())
    assert (fit.rel_error, fit.converged, fit.model.weights.tolist()) == (pytest.approx(1), True, [0, 0])


def test_degeneracy_is_named():
    serology = tensorly.datasets.load_covid19_serology().tensor
    with pytest.warns(fc.DegeneracyWarning, match=r"components \d and \d") as caught:
        fit = fc.cp(serology, 3, n_starts=5, tol=0)
    cosines = np.prod([factor.T @ factor for factor in fit.model.factors], axis=0)
    r, s = sorted(np.unravel_index(cosines.argmin(), cosines.shape))
    assert cosines.min() < -0.85
    assert f"{r} and {s}" in str(caught[0].message)


def test_an_interrupt_leaves_the_thread_settings_alone():
    def interrupt(_):
        raise KeyboardInterrupt

    before = numba.get_num_threads(), threadpoolctl.threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        fc.cp(X, 2, callback=interrupt)
    assert (numba.get_num_threads(), threadpoolctl.threadpool_info()) == before
