"""Faults that users of CP libraries report, and the right result for each."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import naive
import numba
import numpy as np
import pytest
import pyttb
import scipy.sparse
import sparse
import tensorly.datasets
import threadpoolctl
from objectives import assert_feasible, rel_error, with_gaps
from storages import SPARSE, STORAGES, as_array, labelled, mapped
from support import LAYOUTS, assert_close, full, in_layout, peak_bytes, planted, true_error

import fastcpd as fc
from fastcpd.data.chunked import grid as blocks

X = planted((6, 5, 4), 2)
BOTH = pytest.mark.parametrize("constraints", [None, fc.NonNegative()], ids=["free", "nonnegative"])
INITS = pytest.mark.parametrize("init", ["auto", "random", "svd"])
MAY_CANCEL = pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")  # spare components are arbitrary
KNOWN = ~np.isnan(with_gaps(X, 0.2))


@pytest.fixture(params=STORAGES)
def store(request, monkeypatch):
    """Takes an array to each storage in turn."""
    monkeypatch.setattr(blocks, "SMALLEST_BLOCK", 30)
    return STORAGES[request.param]


@pytest.fixture(params=["cp", "tucker"])
def fit_to(request, store):
    """Takes an array to that storage, and fits it by either method."""
    return lambda array, *rank, **options: getattr(fc, request.param)(store(array), *rank, **options)


def any_method(test):
    """`tucker` refuses Dask arrays."""
    pairs = [(name, method) for name in STORAGES for method in ("cp", "tucker") if method == "cp" or "dask" not in name]
    return pytest.mark.parametrize(("store", "fit_to"), pairs, indirect=True)(test)


def exact(store):
    """The error that is left in an exact fit."""
    return 1e-7 if store in SPARSE.values() else 1e-10


def numbers(fit):
    return np.concatenate([array.ravel() for array in (fit.model[0], *fit.model.factors)])


@pytest.mark.parametrize(
    ("store", "constraints", "init", "dtype"),
    [
        *itertools.product(["array"], [None, fc.NonNegative()], ["auto", "random", "svd"], ["f8", "f4"]),
        *((name, None, "auto", "f8") for name in STORAGES if name != "array"),
        *((name, fc.NonNegative(), "svd", "f4") for name in STORAGES if name != "array"),
    ],
    indirect=["store"],
)
@MAY_CANCEL
def test_a_singular_gram_matrix(store, constraints, init, dtype):
    ones = np.ones((3, 4, 5), dtype)
    fit = fc.cp(store(ones), 2, constraints=constraints, init=init)
    assert fit.converged
    assert true_error(ones, fit.model) < (exact(store) if dtype == "f8" else 1e-5)


@BOTH
@INITS
def test_zero_data(store, constraints, init):
    fit = fc.cp(store(np.zeros((3, 4, 5))), 2, constraints=constraints, init=init)
    assert (fit.rel_error, fit.objective, fit.converged) == (0, 0, True)
    np.testing.assert_array_equal(full(fit.model), 0)


@any_method
@pytest.mark.parametrize("value", [0, 1])
@MAY_CANCEL
def test_more_components_than_the_data_has(fit_to, store, value):
    fit = fit_to(np.full((3, 4, 5), float(value)), 2)
    assert fit.converged
    np.testing.assert_allclose(fc.to_tensor(fit.model), value, rtol=10 * exact(store))


@INITS
@MAY_CANCEL
def test_a_rank_above_a_dimension(store, init):
    tensor = np.random.default_rng(0).random((10, 2, 2))
    fit = fc.cp(store(tensor), 5, init=init)
    assert [factor.shape for factor in fit.model.factors] == [(10, 5), (2, 5), (2, 5)]
    assert true_error(tensor, fit.model) < exact(store)


@INITS
@pytest.mark.parametrize(("shape", "rank"), [((6, 7), 17), ((4, 3, 5), 21), ((3, 3, 3), 29), ((2, 5, 6, 2), 29)])
@MAY_CANCEL
def test_a_rank_far_above_what_the_other_modes_span(shape, rank, init):
    for seed in range(3):
        tensor = np.random.default_rng(seed).random(shape)
        fit = fc.cp(tensor, rank, init=init, rng=seed)
        assert fit.converged
        assert true_error(tensor, fit.model) < 1e-10


UNITS = [("f4", 1e-6), ("f4", 1e6), ("f4", 1e-30), ("f4", 1e30), ("f8", 1e-300), ("f8", 1e300)]


def assert_units_do_not_matter(fit_to, dtype, unit, **options):
    noisy = planted((6, 5, 4), 2, noise=0.1).astype(dtype)
    plain, scaled = (fit_to(tensor, 2, tol=0, max_iter=8, **options) for tensor in (noisy, noisy * unit))
    rounding = 1000 * float(np.finfo(dtype).eps)
    assert scaled.rel_error == pytest.approx(plain.rel_error, rel=rounding)
    size = np.linalg.norm if isinstance(plain, fc.TuckerResult) else np.asarray  # of the core, or of each component
    np.testing.assert_allclose(size(scaled.model[0] / unit), size(plain.model[0]), rtol=rounding)


@any_method
def test_units(fit_to):
    for dtype, unit in UNITS:
        assert_units_do_not_matter(fit_to, dtype, unit)


@BOTH
@pytest.mark.parametrize(("dtype", "unit"), UNITS)
def test_an_exact_fit_in_any_units(constraints, dtype, unit):
    assert_units_do_not_matter(fc.cp, dtype, unit, constraints=constraints)
    assert fc.cp(X.astype(dtype) * unit, 2, constraints=constraints).rel_error < 20_000 * np.finfo(dtype).eps


def test_subnormal_float32_data():
    assert fc.cp((planted((70, 70, 70), 2) * 1e-39).astype("f4"), 2).rel_error < 1e-4


def test_a_norm_that_the_dtype_cannot_hold():
    with pytest.raises(ValueError, match="norm is too large for float32"):
        fc.cp(np.full((9, 9), 1e38, np.float32), 1)


def assert_integers_fit_as_floats(fit_to, tensor):
    counts = (150 * tensor).astype("uint8")
    found, expected = (fit_to(data, 2, tol=0, max_iter=10) for data in (counts, counts.astype(float)))
    np.testing.assert_allclose(fc.to_tensor(found.model), fc.to_tensor(expected.model), rtol=1e-10, atol=1e-10)
    assert found.rel_error == pytest.approx(expected.rel_error, rel=1e-10)


@any_method
def test_integers(fit_to):
    assert_integers_fit_as_floats(fit_to, X)


def test_integers_too_many_to_be_copied():
    assert_integers_fit_as_floats(fc.cp, planted((70, 80, 90), 2))


def assert_infinity_is_named(fit_to, shape):
    for value, layout in itertools.product([np.inf, -np.inf], "CF"):
        tensor = np.ones(shape, order=layout)
        tensor[0, 0, 0], tensor[2, -1, 3] = np.nan if layout == "F" and value > 0 else 1, value
        with pytest.raises(ValueError, match=rf"tensor has {value} at index \(2, {shape[1] - 1}, 3\)"):
            fit_to(tensor, 2)


@any_method
def test_values_that_are_not_finite(fit_to):
    assert_infinity_is_named(fit_to, (6, 5, 4))


def test_an_infinity_in_a_large_tensor():
    assert_infinity_is_named(fc.cp, (3, 700, 500))


@any_method
def test_any_layout_gives_the_same_numbers(fit_to):
    noisy = planted((6, 5, 4), 2, noise=0.1)
    first, *others = (fit_to(in_layout(noisy, layout), 2, tol=0, max_iter=3) for layout in LAYOUTS)
    for fit in others:
        np.testing.assert_allclose(numbers(fit), numbers(first), atol=1e-10)


@pytest.mark.parametrize("masked_too", [False, True])
@any_method
def test_inputs_are_unchanged_and_a_start_is_kept(fit_to, store, masked_too):
    kind, mask = type(fit_to(X, 2, max_iter=0).model), KNOWN.copy()
    first = np.array([10, 0.1]) if kind is fc.CPModel else np.arange(8.0).reshape(2, 2, 2)
    init, tensor = kind(first, [np.random.default_rng(n).random((n, 2)) for n in X.shape]), store(X.copy())
    method, before = fc.cp if kind is fc.CPModel else fc.tucker, fc.to_tensor(init)
    options = {"init": init, "observed": mask if masked_too else None, "tol": 0}
    kept = method(tensor, 2, max_iter=0, **options)
    method(tensor, 2, max_iter=2, **options)
    np.testing.assert_allclose(fc.to_tensor(kept.model), before, rtol=1e-13)
    np.testing.assert_equal([as_array(tensor), mask, fc.to_tensor(init)], [X, KNOWN, before])


@BOTH
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_inputs_unchanged(layout, constraints):
    tensor, rng = planted((70, 80, 90), 2, noise=0.1), np.random.default_rng(1)
    weights, factors = np.ones(2), [rng.random((length, 2)) for length in tensor.shape]
    options = {"constraints": constraints, "tol": 0, "max_iter": 6}
    expected = fc.cp(tensor, 2, init=(weights, factors), **options)

    data, mixed = in_layout(tensor, layout), list(map(in_layout, factors, ["F", "strided", "C"], strict=True))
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
def test_a_warm_start(store, constraints):
    init = fc.CPModel(np.array([10, 0.1]), [np.random.default_rng(length).random((length, 2)) for length in X.shape])
    fit = fc.cp(store(X), 2, init=init, constraints=constraints, max_iter=0)
    np.testing.assert_allclose(full(fit.model), full(init), rtol=1e-13)
    assert fit.rel_error == pytest.approx(true_error(X, init), rel=1e-13)


@BOTH
def test_a_warm_start_is_never_made_worse(constraints):
    noisy = planted((6, 5, 4), 2, noise=3, signed=True)
    first = fc.cp(noisy, 1, constraints=constraints)
    assert fc.cp(
        noisy, 1, constraints=constraints, init=first.model, tol=0, max_iter=1
    ).objective <= first.objective * (1 + 1e-14)


def test_running_out_of_sweeps_is_not_convergence(store):
    with pytest.warns(fc.ConvergenceWarning, match="did not converge in 2 sweeps") as caught:
        fit = fc.cp(store(X), 2, constraints=fc.NonNegative(), init="random", max_iter=2)
    assert (fit.converged, fit.stop_reason, caught[0].filename) == (False, "max_iter", __file__)


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_constrained_fit_goes_on(seed):
    rng = np.random.default_rng(seed)
    collinear = full((np.ones(3), [1 + rng.random((length, 3)) for length in (12, 11, 10)]))
    assert fc.cp(collinear, 3, constraints=fc.NonNegative(), max_iter=20_000).rel_error < 1e-10


@any_method
def test_zero_tolerance_with_a_callback(fit_to):
    for tensor in X, np.zeros((2, 2)), np.ones((2, 2)):
        calls = []
        assert fit_to(tensor, 2, tol=0, max_iter=40, callback=calls.append).n_iter == len(calls) == 40


@any_method
def test_the_same_seed_gives_the_same_bits(fit_to):
    first, second = (numbers(fit_to(X, 2, init="random", rng=3, tol=0, max_iter=3)) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@BOTH
@pytest.mark.parametrize("form", [np.asarray, fc.COO.from_dense])
def test_repeatability_on_many_threads(form, constraints):
    tensor, threads = planted((90, 80, 700 if form is np.asarray else 30), 5, noise=0.1), numba.get_num_threads()

    def factors():
        return np.vstack(fc.cp(form(tensor), 5, constraints=constraints, rng=3, tol=0, max_iter=8).model.factors)

    first = factors()
    np.testing.assert_array_equal(factors(), first)
    numba.set_num_threads(1)
    try:
        np.testing.assert_allclose(factors(), first, atol=1e-9)
    finally:
        numba.set_num_threads(threads)


@MAY_CANCEL
@pytest.mark.parametrize(
    ("form", "shape", "rank", "init"),
    [(form, (2, 1000, 1000), 40, "auto") for form in (np.asarray, np.ma.asarray, labelled, pyttb.tensor, mapped)]
    + [(form, (2000, 2000, 2), 5, "svd") for form in (np.asarray, mapped)],
)
def test_memory(form, shape, rank, init):
    tensor, threads = form(np.random.default_rng(0).random(shape)), numba.get_num_threads()
    numba.set_num_threads(min(threads, 4))  # each thread has scratch space of its own
    try:
        peak, fit = peak_bytes(lambda: fc.cp(tensor, rank, init=init, tol=0, max_iter=3))
    finally:
        numba.set_num_threads(threads)
    assert peak - 6 * sum(factor.nbytes for factor in fit.model.factors) < 8 * np.prod(shape) / 4


@any_method
def test_what_is_under_the_mask_is_never_read(fit_to):
    """Nor does the mask's type matter."""
    masks = KNOWN, KNOWN.astype(np.uint8), KNOWN.astype(float), KNOWN
    cases = zip([0, 1000, np.nan, np.inf], masks, strict=True)
    first, *others = (fit_to(np.where(KNOWN, X, v), 2, observed=mask, tol=0, max_iter=3) for v, mask in cases)
    assert first.rel_error == pytest.approx(
        np.linalg.norm((X - fc.to_tensor(first.model))[KNOWN]) / np.linalg.norm(X[KNOWN]), rel=1e-9
    )
    for fit in others:
        np.testing.assert_array_equal(numbers(fit), numbers(first))


@any_method
def test_a_slice_with_nothing_observed(fit_to):
    tensor = X.copy()
    tensor[:, 3] = np.nan
    with pytest.warns(fc.UnobservedWarning, match="mode 1, slice 3,"):
        assert np.isfinite(numbers(fit_to(tensor, 2, tol=0, max_iter=3))).all()


@pytest.mark.parametrize("modes", [modes for n in (1, 2, 3) for modes in itertools.combinations(range(3), n)])
def test_fixed_modes_keep_their_bits_and_their_order(store, modes):
    constraints = {mode: fc.Fixed(np.random.default_rng(mode).random((X.shape[mode], 2)) * [0.1, 9]) for mode in modes}
    fit = fc.cp(store(tensor := np.where(KNOWN, X, np.nan)), 2, constraints=constraints, tol=0, max_iter=2)
    assert_feasible(fit.model, constraints)
    assert fit.rel_error == pytest.approx(rel_error(tensor, fit.model), rel=1e-9)


def test_a_penalty_on_one_mode_holds(store):
    fit = fc.cp(store(X), 2, constraints={0: fc.L1(0.5)}, tol=0, max_iter=20)
    weights, (first, *others) = fit.model
    assert weights.max() <= 1 + 1e-12
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in others], 1)
    assert fit.objective == pytest.approx(np.sum((X - full(fit.model)) ** 2) + 0.5 * np.abs(first).sum(), rel=1e-9)


def test_signed_data_under_nonnegativity_in_any_storage(store):
    fit = fc.cp(store(-X), 2, constraints={0: fc.NonNegative(), 2: fc.NonNegative()}, tol=0, max_iter=30)
    assert fit.model.weights.all()
    assert true_error(-X, fit.model) < 0.01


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


@pytest.fixture(scope="module")
def serology():
    tensor = tensorly.datasets.load_covid19_serology().tensor
    with pytest.warns(fc.DegeneracyWarning):
        return tensor, fc.cp(tensor, 3, n_starts=5, tol=0).model


def test_degeneracy_is_named(store, serology):
    with pytest.warns(fc.DegeneracyWarning, match=r"components \d and \d") as caught:
        fit = fc.cp(store(serology[0]), 3, init=serology[1], tol=0, max_iter=1)
    cosines = np.prod([factor.T @ factor for factor in fit.model.factors], axis=0)
    r, s = sorted(np.unravel_index(cosines.argmin(), cosines.shape))
    assert cosines.min() < -0.85
    assert f"{r} and {s}" in str(caught[0].message)


@pytest.mark.parametrize("shape", [(7, 6), (3, 1, 4), (2, 3, 1, 4), (1, 3, 2, 2, 3), (2, 3, 1, 2, 3, 2)])
def test_every_mode_of_every_order_with_weights(store, shape):
    rng = np.random.default_rng(0)
    tensor, rank = rng.standard_normal(shape), 1 + len(shape) % 3
    factors, weights, given = [rng.random((n, rank)) for n in shape], 2 + rng.random(rank), store(tensor)
    for mode in range(len(shape)):
        assert_close(fc.mttkrp(given, factors, mode, weights), naive.mttkrp(tensor, factors, mode, weights))


# Each keeps its coordinates as they are given.
FROM_ENTRIES = {
    "coo": fc.COO,
    "pydata": lambda coords, values, shape: sparse.COO(coords.T, values, shape, has_duplicates=False, sorted=True),
    "scipy": lambda coords, values, shape: scipy.sparse.coo_array((values, tuple(coords.T)), shape),
    "sptensor": lambda coords, values, shape: pyttb.sptensor(coords, values[:, None], shape),
}
ANY_SPARSE = pytest.mark.parametrize("kind", FROM_ENTRIES)


@ANY_SPARSE
@pytest.mark.parametrize("method", [fc.cp, fc.tucker])
def test_repeated_coordinates_are_summed(kind, method):
    tensor = FROM_ENTRIES[kind](np.array([[0, 0, 0], [0, 0, 0], [1, 1, 1]]), np.array([1.0, 2, 4]), (2, 2, 2))
    np.testing.assert_allclose(fc.to_tensor(method(tensor, 2).model).ravel(), [3, 0, 0, 0, 0, 0, 0, 4], atol=1e-6)
    assert method(tensor, 1, init="svd").rel_error == pytest.approx(3 / 5)


@pytest.mark.parametrize("kind", ["pydata", "scipy", "sptensor"])
@pytest.mark.parametrize("index", [-1, 2, 0.5])
def test_bad_coordinates_that_another_library_let_through(kind, index):
    coords = np.array([[0, 0, 0], [1, 1, 1]])
    tensor, bad = FROM_ENTRIES[kind](coords, np.ones(2), (2, 2, 2)), np.array([[0, 0, 0], [1, index, 1]])
    setattr(tensor, *(("subs", bad) if kind == "sptensor" else ("coords", bad.T)))
    with pytest.raises(ValueError, match=rf"coords\[1\] is \[1.*{index}"):
        fc.cp(tensor, 1)


@ANY_SPARSE
@pytest.mark.parametrize("method", [fc.cp, fc.tucker])
def test_a_shape_whose_product_is_above_the_largest_index(kind, method):
    coords, values = np.array([[0, 5, 6999, 7, 0], [3, 5, 0, 6999, 1]]), np.array([1.0, 4])
    fit = method(FROM_ENTRIES[kind](coords, values, (7000,) * 5), 2, init="svd")
    np.testing.assert_allclose(fc.predict(fit.model, coords), values, atol=1e-6)


def test_threads_may_share_a_tensor(store):
    def fitted(tensor, rank):
        return numbers(fc.cp(tensor, rank, tol=0, max_iter=3))

    ranks = [1, 2, 1, 2]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fitted, [store(X)] * 4, ranks))
    for each, rank in zip(found, ranks, strict=True):
        np.testing.assert_allclose(each, fitted(X, rank), atol=1e-9)


@any_method
def test_an_interrupt_leaves_the_thread_settings_alone(fit_to):
    def interrupt(_):
        raise KeyboardInterrupt

    before = numba.get_num_threads(), threadpoolctl.threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        fit_to(X, 2, callback=interrupt)
    assert (numba.get_num_threads(), threadpoolctl.threadpool_info()) == before
