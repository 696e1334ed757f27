"""The learned prior and offsets, judged on the cells that a fit never saw."""

import pickle

import numpy as np
import pytest
import xarray as xr
from libraries import opened
from numpy.testing import assert_allclose, assert_array_equal
from storages import STORAGES

import fastcpd as fc

pytestmark = pytest.mark.filterwarnings("ignore::fastcpd.UnobservedWarning")
POSITIVE, NOISE = fc.NonNegative(), 0.8


def rms(errors):
    return np.sqrt(np.mean(np.abs(errors) ** 2))


def ratings(seed=0, dtype="f8"):
    """The training tensor, and held-out cells with their stars. Most films have a rating or two."""
    rng, popularity = np.random.default_rng(seed), 1 / np.arange(1, 801)
    pairs = np.c_[rng.integers(0, 200, 16000), rng.choice(800, 16000, p=popularity / popularity.sum())]
    users, films = (cells := rng.permutation(np.unique(pairs, axis=0))).T
    stars = 3.5 + rng.normal(0, 0.4, 200)[users] + rng.normal(0, 0.4, 800)[films] + rng.normal(0, NOISE, len(cells))
    return fc.COO(cells[1500:], stars[1500:].astype(dtype), (200, 800)), cells[:1500], stars[:1500]


def planted(shape, rank, known, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    truth = fc.to_tensor((None, [rng.standard_normal((n, rank)) for n in shape]))
    return np.where(rng.random(shape) < known, truth + noise * truth.std() * rng.standard_normal(shape), np.nan), truth


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("f8", {}), ("f4", {}), ("f8", {"constraints": POSITIVE}), ("f8", {"offsets": True}), ("f8", {"n_starts": 2})],
)
def test_ratings_are_predicted_nearly_to_their_noise(dtype, options):
    tensor, cells, stars = ratings(dtype=dtype)
    fit = fc.cp(tensor, 5, observed="stored", **options)
    assert (fit.converged, fit.model.weights.dtype) == (True, dtype)
    assert rms(fc.predict(fit, cells) - stars) < 1.1 * NOISE
    assert fit.objective == fit.history[-1]
    assert fit.objective == pytest.approx(np.sum((fc.predict(fit, tensor.coords) - tensor.values) ** 2), rel=1e-5)


@pytest.mark.filterwarnings("ignore::fastcpd.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"prior": None}, {"tol": 0}, {"constraints": fc.Ridge(1e-3)}])
def test_these_have_no_prior(options):
    assert fc.cp(ratings()[0], 2, observed="stored", max_iter=5, **options).setting.prior is None


@pytest.mark.parametrize("known", [1, 0.7, 0.3])
def test_a_well_determined_fit_is_left_as_it_is(known):
    x = planted((30, 25, 20), 3, known, 0.2)[0]
    assert_array_equal(fc.to_tensor(fc.cp(x, 3)), fc.to_tensor(fc.cp(x, 3, prior=None)))


@pytest.mark.parametrize("seed", range(4))
def test_it_vanishes_on_exact_data_of_which_little_is_known(seed):
    x, truth = planted((40, 40, 40), 3, 0.04, seed=seed)
    fit = fc.cp(x, 3)
    assert (fit.converged, fit.setting.prior) == (True, None)
    assert_allclose(fc.impute(fit, x), truth, atol=1e-8)


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_spare_components_stay_in_range():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        counts = rng.poisson(fc.to_tensor((None, [rng.gamma(0.5, 1, (30, 3)) for _ in range(3)])))
        x = np.where(rng.random(counts.shape) < 0.5, counts, np.nan)
        assert np.abs(fc.impute(fc.cp(x, 5), x)).max() < 3 * counts.max()


@pytest.mark.parametrize(("samples", "dtype"), [(20, "f8"), (5, "f8"), (240, "f4")])
def test_no_component_hides_under_a_scatter_mask(samples, dtype):
    rng, emission, excitation = np.random.default_rng(1), np.arange(258, 500, 4.0), np.arange(240, 400, 8.0)
    bands = (emission, [310, 360, 430], 25), (excitation, [270, 285, 340], 18)
    peaks = [np.exp(-(((at[:, None] - centres) / width) ** 2) / 2) for at, centres, width in bands]
    truth, shift = (None, [rng.random((samples, 3)), *peaks]), emission[:, None] - excitation
    x = fc.to_tensor(truth) + 0.01 * rng.standard_normal((samples, *shift.shape))
    x = np.where(shift > 15, x + 0.3 * rng.random((samples, 1, 1)) * np.exp(-((shift / 12) ** 2) / 2), np.nan)
    fit = fc.cp(x.astype(dtype), 3, constraints=POSITIVE)
    assert fc.match(truth, fit).score > 0.95
    assert fc.to_tensor(fit).max() < 2 * np.nanmax(x)


@pytest.mark.parametrize(("known", "seed"), [(1, 0), (1, 1), (0.5, 2), (0.5, 3)])
def test_one_learned_fit_finds_the_rank(known, seed):
    fit = fc.cp(planted((25, 20, 15), 3, known, 0.5, seed)[0], 6, prior="learned")
    assert (fit.converged, np.count_nonzero(fit.model.weights)) == (True, 3)


THIN, TRUTH = planted((40, 12, 10), 2, 0.12, 0.3)


@pytest.mark.parametrize("storage", ["coo", "dask"])
def test_every_storage_learns_the_same_prior(storage):
    fit = fc.cp(STORAGES[storage](THIN), 2)
    assert fit.setting.prior is not None
    assert_allclose(fc.to_tensor(fit), fc.to_tensor(fc.cp(THIN, 2)), atol=1e-6)


def test_so_does_a_device():
    with opened("strict") as library:
        assert_allclose(fc.to_tensor(fc.cp(library.put(THIN), 2)), fc.to_tensor(fc.cp(THIN, 2)), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-120, 1e9, 1j])
def test_units_do_not_matter(unit):
    errors = [rms(fc.to_tensor(fc.cp(each * THIN, 2)) / each - TRUTH) for each in (1, unit)]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


def test_a_fit_resumes_from_its_own_result():
    fit = fc.cp(THIN, 2)
    assert fc.match(fit, fc.cp(THIN, 2, init=fit)).score > 0.9999


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("options", [{}, {"offsets": True}, {"constraints": {0: POSITIVE, 1: fc.Simplex()}}])
def test_the_fitted_samples_get_their_own_scores(mode, options):
    tensor = ratings()[0]
    fit = fc.cp(tensor, 3, observed="stored", tol=1e-12, max_iter=5000, **options)
    factors = list(fit.model.factors)
    factors[mode] = fc.project(fit, tensor, mode).scores
    assert rms(fc.to_tensor((fit.model.weights, factors)) - fc.to_tensor(fit)) < 0.01


def test_a_new_user_with_two_ratings_gets_sane_scores():
    fit = fc.cp(ratings()[0], 5, observed="stored")
    scores = fc.project(fit, fc.COO([[0, 0], [0, 700]], [5.0, 1.0], (1, 800))).scores
    stars = fc.to_tensor((fit.model.weights, [scores, fit.model.factors[1]]))
    assert 2 < stars.min() < stars.max() < 5


def test_the_prior_follows_labels_and_survives_saving(tmp_path):
    x = xr.DataArray(THIN, {name: np.arange(length) for name, length in zip("abc", THIN.shape, strict=True)})
    fit = fc.cp(x, 2)
    fc.save(tmp_path / "fit.npz", fit)
    shuffled = x.isel(b=slice(None, None, -1)).transpose("c", "a", "b")
    for copy in fc.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(fc.project(copy, shuffled, "a").scores, fc.project(fit, x, "a").scores, atol=1e-10)


def test_offsets_are_the_last_components():
    rng, shape = np.random.default_rng(0), (9, 8, 7)
    signal = fc.to_tensor((None, [rng.random((n, 2)) for n in shape]))
    x = signal + sum(np.ix_(*(rng.standard_normal(n) for n in shape)))
    fit = fc.cp(x, 2, constraints=POSITIVE, offsets=True)
    assert fit.rel_error < 1e-8
    assert fc.core_consistency(x, fit) > 99.99
    for mode, factor in enumerate(fit.model.factors):
        assert factor[:, :2].min() >= 0
        assert mode == 0 or abs(factor[:, 2 + mode].mean()) < 1e-12
        assert_array_equal(np.delete(factor[:, 2:], mode, axis=1), 1)


def test_offsets_predict_an_empty_slice_from_the_others():
    rng = np.random.default_rng(0)
    x = 50 + sum(np.ix_(*(rng.standard_normal(n) for n in (6, 8, 7)))) + planted((6, 8, 7), 1, 1, 0.01, seed=5)[0]
    x[2] = np.nan
    assert_allclose(fc.impute(fc.cp(x, 1, offsets=True), x)[2], np.nanmean(x, axis=0), atol=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prior": "flat"}, "prior must be"),
        ({"prior": "learned", "loss": "poisson"}, "the loss poisson"),
        ({"prior": "learned", "constraints": fc.L1(1)}, "penalties"),
        ({"offsets": "yes"}, "offsets must be"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        fc.cp(np.ones((3, 4)), 1, **options)


@pytest.mark.parametrize("seed", range(6))
def test_components_leave_the_levels_to_the_offsets(seed):
    rng, shape = np.random.default_rng(seed), (20, 15, 10)
    x = 50 + fc.to_tensor((None, [rng.random((n, 3)) for n in shape]))
    x += sum(np.ix_(*(rng.standard_normal(n) for n in shape)))
    assert fc.cp(x, 3, offsets=True).rel_error < 1e-10
