"""The Tucker decomposition."""

import pickle

import numpy as np
import pytest
import pyttb
import tensorly
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from objectives import stored, with_gaps
from support import as_if_large, draw_array, floats, generators, layouts, part_counts, peak_bytes, planted, shapes

import fastcpd as fc
from fastcpd.solvers.tucker import init as tucker_starts
from fastcpd.storage import sparse_ttm


def low_rank(shape, ranks, noise=0.0, decay=1.0):
    rng = np.random.default_rng(5)
    factors = [np.linalg.qr(rng.standard_normal(pair))[0] for pair in zip(shape, ranks, strict=True)]
    factors[0] = factors[0] * decay ** np.arange(ranks[0])
    tensor = tensorly.tucker_to_tensor((rng.standard_normal(ranks), factors))
    return tensor + noise * tensor.std() * rng.standard_normal(shape)


def error(tensor, model):
    rebuilt = tensorly.tucker_to_tensor((model.core.astype(float), [factor.astype(float) for factor in model.factors]))
    return np.sqrt(np.nansum((tensor - rebuilt) ** 2) / np.nansum(tensor.astype(float) ** 2))


NOISY = low_rank((14, 12, 10), (4, 3, 3), noise=0.5)


@settings(max_examples=100, phases=[Phase.generate])
@given(
    shapes(2, 4),
    layouts,
    floats,
    st.sampled_from(["dense", "nan", "coo", "coo nan", "stored"]),
    part_counts,
    generators,
)
@pytest.mark.filterwarnings("ignore::fastcpd.UnobservedWarning")
def test_any_fit_is_orthonormal_and_reports_its_true_error(shape, layout, dtype, form, parts, rng):
    tensor = draw_array(rng, shape, dtype, layout)
    if form not in ("dense", "coo"):
        tensor.flat[1:] = with_gaps(tensor, 0.3).flat[1:]
    ranks = [None if mode and rng.random() < 0.3 else int(rng.integers(1, n + 1)) for mode, n in enumerate(shape)]
    data = stored(tensor) if form == "stored" else fc.COO.from_dense(tensor) if "coo" in form else tensor
    with as_if_large(parts):
        fit = fc.tucker(data, ranks, observed="stored" if form == "stored" else None, max_iter=4, tol=0)
    eps = float(np.finfo(dtype).eps)
    assert fit.model.core.shape == tuple(rank or n for rank, n in zip(ranks, shape, strict=True))
    assert fit.rel_error == pytest.approx(error(tensor, fit.model), abs=max(100 * eps, 1e-7 * ("coo" in form)))
    for factor in fit.model.factors:
        assert factor.dtype == fit.model.core.dtype == dtype
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=50 * eps)


@pytest.mark.parametrize("shape", [(30, 25, 20), (700, 9, 8), (9, 8, 700)])
@pytest.mark.parametrize("decay", [1, 0.01])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, fc.COO.from_dense])
@pytest.mark.parametrize("sketched", [False, True])
def test_exact_data_is_fitted_exactly(monkeypatch, sketched, form, decay, shape):
    monkeypatch.setattr(tucker_starts, "_AFFORDABLE", 0 if sketched else 1e9)
    tensor = low_rank(shape, (6, 3, 5), decay=decay)
    fit = fc.tucker(form(tensor), (6, 3, 5))
    assert fit.converged
    assert error(tensor, fit.model) < 1e-10


def test_a_sketched_start_is_as_good(monkeypatch):
    tensor = low_rank((60, 50, 40), (4, 4, 4), noise=0.5)
    exact = fc.tucker(tensor, 4, max_iter=0).rel_error
    monkeypatch.setattr(tucker_starts, "_AFFORDABLE", 1e6)
    assert fc.tucker(tensor, 4, max_iter=0).rel_error < 1.01 * exact


def test_the_start_is_the_sequentially_truncated_hosvd():
    theirs = pyttb.hosvd(pyttb.tensor(NOISY), 0, verbosity=0, ranks=[3, 2, 2], dimorder=[1, 2, 0])
    found = fc.tucker(NOISY, theirs.core.shape, max_iter=0)
    np.testing.assert_allclose(fc.to_tensor(found.model), theirs.full().data, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, fc.COO.from_dense])
def test_sweeps_are_the_hooi_of_tensorly(form):
    start = tensorly.random.random_tucker(NOISY.shape, [4, 3, 3], orthogonal=True, random_state=0)
    ours = fc.tucker(form(NOISY), [4, 3, 3], init=start, max_iter=3, tol=0)
    theirs = tensorly.decomposition.tucker(NOISY, [4, 3, 3], init=start, n_iter_max=3, tol=0)
    np.testing.assert_allclose(tensorly.tucker_to_tensor(ours.model), tensorly.tucker_to_tensor(theirs), atol=1e-10)


def test_the_core_is_all_orthogonal_and_a_peers_model_is_kept():
    core, factors = fc.tucker(NOISY, [4, None, 3]).model
    np.testing.assert_array_equal(factors[1], np.eye(12))
    for mode in (0, 2):
        gram = fc.unfold(core, mode) @ fc.unfold(core, mode).T
        np.testing.assert_allclose(gram, np.diag(np.sort(gram.diagonal())[::-1]), atol=1e-12)
        assert (factors[mode].max(axis=0) >= -factors[mode].min(axis=0)).all()
    start = pyttb.ttensor(pyttb.tensor(core), [factor + 0.1 for factor in factors])
    kept = fc.tucker(NOISY, [4, None, 3], init=start, max_iter=0)
    np.testing.assert_allclose(fc.to_tensor(kept.model), start.full().data, atol=1e-12)


@pytest.mark.parametrize("share", [0.2, 0.9])
@pytest.mark.parametrize("form", [np.asarray, fc.COO.from_dense, stored])
def test_missing_cells_are_recovered_in_few_sweeps(form, share):
    tensor = low_rank((40, 35, 30), (3, 3, 2))
    fit = fc.tucker(form(with_gaps(tensor, share)), (3, 3, 2), observed="stored" if form is stored else None)
    assert error(tensor, fit.model) < 1e-6
    assert fit.n_iter < 250


@pytest.mark.parametrize(
    ("shape", "ranks"), [((160, 150, 140), 6), ((200_000, 8, 7), (2, 3, 3)), ((200_000, 8, 7), (None, 2, 2))]
)
def test_it_makes_no_copy_and_no_square_of_a_long_mode(shape, ranks):
    tensor = np.random.default_rng(0).random(shape)
    assert peak_bytes(lambda: fc.tucker(tensor, ranks, max_iter=2, tol=0))[0] < 0.6 * tensor.nbytes


def test_it_runs_through_the_shared_driver():
    seen = []
    fit = fc.tucker(
        NOISY, 2, n_starts=2, tol=0, max_iter=3, callback=lambda s: seen.append(s.rel_error - error(NOISY, s.model))
    )
    assert (len(fit.starts), len(fit.history), len(seen)) == (2, 3, 6)
    np.testing.assert_allclose(seen, 0, atol=1e-12)
    assert fc.tucker(np.zeros((3, 4, 5)), 2).rel_error == 0
    with pytest.warns(fc.ConvergenceWarning):
        fc.tucker(NOISY, 2, max_iter=2)


BAD = {
    r"ranks\[2\] is 11, but mode 2 has length 10": {"ranks": 11},
    "ranks has 2 entries": {"ranks": [2, 2]},
    r"ranks\[0\] must be at least 1": {"ranks": [0, 1, 1]},
    r"ranks\[0\] must be an integer": {"ranks": 0.5},
    r"must be an integer, not \{": {"ranks": {1: 3, 2: 3, 3: 3}},
    "nothing to fit": {"ranks": None},
    "init must be a Tucker model": {"ranks": 2, "init": (None, [np.ones((n, 2)) for n in NOISY.shape])},
    "but the fit needs": {"ranks": 2, "init": (np.ones((1, 1, 1)), [np.ones((n, 1)) for n in NOISY.shape])},
}


@pytest.mark.parametrize("words", BAD)
def test_bad_arguments(words):
    with pytest.raises((ValueError, TypeError), match=words):
        fc.tucker(NOISY, **BAD[words])


def test_a_long_whole_mode_is_never_squared_afterwards(tmp_path):
    tensor = with_gaps(low_rank((6000, 6, 5), (4, 3, 2)), 0.01)
    fit = fc.tucker(tensor, [None, 3, 2], tol=1e-3)

    def use():
        fc.save(tmp_path / "fit", fit)
        model = fc.load(tmp_path / "fit").model
        again = fc.tucker(tensor, [None, 3, 2], init=model, max_iter=0).model
        return fc.to_tensor(again), fc.predict(model, [[5999, 2, 1]]), fc.impute(fit, tensor)

    peak, (whole, cell, filled) = peak_bytes(use)
    assert peak < 10 * tensor.nbytes
    np.testing.assert_allclose(whole, np.einsum("iab,ja,kb->ijk", fit.model.core, *fit.model.factors[1:]), atol=1e-12)
    np.testing.assert_allclose(
        [cell[0], *filled[np.isnan(tensor)]], [whole[5999, 2, 1], *whole[np.isnan(tensor)]], atol=1e-12
    )


@pytest.mark.parametrize("seed", range(4))
def test_weak_components_are_found_beside_a_large_mean(seed):
    tensor = planted((30, 25, 20), 3)
    assert error(tensor, fc.tucker(with_gaps(tensor, 0.9, seed), 3).model) < 1e-6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("ranks", [[3, None, 2], [None, None, 2], [2, 2, None]], ids=str)
@pytest.mark.parametrize("observed", [None, "stored"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_sparse_product_beside_a_whole_mode_gives_the_dense_ones_fit(ranks, observed, dtype, monkeypatch):
    rng, shape = np.random.default_rng(0), (90, 12, 70)
    tensor, fits = fc.COO(rng.integers(0, shape, (900, 3)), rng.random(900, dtype), shape), []
    for cost in 0, 10**9:
        monkeypatch.setattr(sparse_ttm, "_SPARSE_COST", cost)
        fits.append(fc.tucker(tensor, ranks, observed=observed, init="random", tol=0, max_iter=4))
    np.testing.assert_allclose(*(fit.history for fit in fits), rtol=1e-8 if dtype == "f8" else 1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("observed", [None, "stored"])
def test_a_long_whole_mode_takes_no_room(observed, tmp_path):
    rng, shape = np.random.default_rng(0), (5000, 5000, 3000)
    tensor = fc.COO(rng.integers(0, shape, (1000, 3)), rng.random(1000), shape)

    def fit_and_use():
        fit = fc.tucker(tensor, [4, None, 4], observed=observed, max_iter=3)
        copy = pickle.loads(pickle.dumps(fit))
        fc.save(tmp_path / "fit.npz", fit)
        fc.to_xarray(fit)
        fc.mttkrp(copy, [np.ones((length, 2)) for length in shape], 1)
        return fit, fc.outliers(copy, tensor, 1)

    peak, (fit, found) = peak_bytes(fit_and_use)
    assert peak < 8 * 5000**2 / 4
    assert fit.rel_error < 1
    assert found.residual.sum() == pytest.approx(fit.objective)


@pytest.mark.parametrize("length", [1000, 4000])
def test_a_whole_mode_pickles_as_its_length(length):
    tensor = np.random.default_rng(0).random((length, 3, 3))
    fit = fc.tucker(tensor, [None, 2, 2])
    pickled = pickle.dumps(fit)
    assert len(pickled) < tensor.nbytes
    np.testing.assert_array_equal(fc.to_tensor(pickle.loads(pickled)), fc.to_tensor(fit))
