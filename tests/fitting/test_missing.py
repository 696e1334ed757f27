"""Missing cells and weights."""

import warnings

import numpy as np
import pytest
from objectives import gradient, rel_error, stored, with_gaps
from scipy.optimize import linear_sum_assignment
from support import as_if_large, assert_close, full, peak_bytes, planted, true_error

import fastcpd as fc
from fastcpd import solvers
from fastcpd.storage import row_grams

X = planted((6, 5, 4), 2)
KNOWN = ~np.isnan(with_gaps(X, 0.2))


def same(first, second):
    return all(
        map(
            np.array_equal,
            (first.model.weights, *first.model.factors),
            (second.model.weights, *second.model.factors),
            strict=True,
        )
    )


@pytest.mark.parametrize("hidden", [0, 1000, np.nan, np.inf, -1e308])
def test_the_value_under_the_mask_is_never_read(hidden):
    given, expected = np.where(KNOWN, X, hidden), fc.cp(np.where(KNOWN, X, np.nan), 2)
    before, mask = given.copy(), KNOWN.copy()
    for observed in mask, KNOWN.astype(np.uint8), KNOWN.astype(float), KNOWN.tolist():
        assert same(fc.cp(given, 2, observed=observed), expected)
    for masked in np.ma.array(given, mask=~KNOWN), list(np.ma.array(given, mask=~KNOWN)):
        assert same(fc.cp(masked, 2), expected)
    assert same(fc.cp(given, 2, entry_weights=mask), expected)
    np.testing.assert_array_equal(given, before)
    np.testing.assert_array_equal(mask, KNOWN)
    assert true_error(X, expected.model) < 1e-10


def test_integer_data_and_a_mask_shared_by_all_samples():
    counts = (150 * planted((9, 8, 7), 2)).astype(np.uint8)
    shared = ~np.eye(8, 7, dtype=bool)[None]
    assert same(fc.cp(counts, 2, observed=shared), fc.cp(np.where(shared, counts, np.nan), 2))


@pytest.mark.parametrize("share", [0.002, 0.4, 0.998])
@pytest.mark.parametrize("room", [1 << 22, 1])
@pytest.mark.parametrize("kind", ["dense", "weights", "stored", "stored weights", "zeros"])
def test_each_rows_problem_is_that_of_its_known_cells(monkeypatch, share, room, kind):
    monkeypatch.setattr(row_grams, "RANGE_BYTES", room)
    rng = np.random.default_rng(0)
    tensor = with_gaps(rng.standard_normal((150, 3, 70)), share)
    weights = ~np.isnan(tensor) * (rng.random(tensor.shape) if "weights" in kind else 1.0)
    given = stored(tensor) if "stored" in kind else fc.COO.from_dense(tensor) if kind == "zeros" else tensor
    options = {
        "observed": "stored" if "stored" in kind else None,
        "entry_weights": weights if "weights" in kind else None,
    }
    factors = [rng.standard_normal((n, 11)) for n in tensor.shape]
    with as_if_large(3):
        problem = solvers.LeastSquares(given, 11, **options)
        for mode in range(3):
            block, rows = problem.block(solvers.State(factors), mode), fc.khatri_rao_except(factors, mode)
            expected = np.einsum("ij,jr,js->irs", fc.unfold(weights, mode), rows, rows, optimize=True)
            whole = rows.T @ rows * (kind == "zeros")  # from which that storage subtracts, and so sets the rounding
            assert_close(block.gram + whole, expected + whole)
            assert_close(block.mttkrp[:, :11], fc.unfold(weights * np.nan_to_num(tensor), mode) @ rows)


def test_weights_weigh_the_objective_and_not_the_error():
    rng = np.random.default_rng(0)
    tensor, weights = planted((9, 8, 7), 2, noise=0.3), rng.random((9, 8, 7)) ** 4
    fit = fc.cp(tensor, 2, entry_weights=weights, tol=1e-14)
    assert fit.objective == pytest.approx(np.sum(weights * (tensor - full(fit.model)) ** 2), rel=1e-12)
    assert fit.rel_error == pytest.approx(true_error(tensor, fit.model), rel=1e-12)
    assert max(np.abs(gradient(tensor, fit.model, mode, weights)).max() for mode in range(3)) < 1e-5


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_of_data_and_weights_do_not_matter(unit):
    tensor = with_gaps(planted((9, 8, 7), 2, noise=0.1), 0.3).astype(np.float32)
    scaled = fc.cp(tensor * np.float32(unit), 2, entry_weights=np.full(tensor.shape, unit**2))
    assert scaled.rel_error == pytest.approx(fc.cp(tensor, 2).rel_error, rel=1e-4)


def test_weights_of_a_sparse_tensor_follow_their_coordinates():
    rng = np.random.default_rng(0)
    tensor = planted((7, 6, 5), 2, noise=0.2) * (rng.random((7, 6, 5)) < 0.8)
    coords = rng.permutation(np.argwhere(tensor))
    given, weights = fc.COO(coords, tensor[*coords.T], tensor.shape), rng.random(len(coords))
    dense = np.ones(tensor.shape)
    dense[*coords.T] = weights
    fit = fc.cp(given, 2, entry_weights=fc.COO(coords, weights, tensor.shape))
    assert fit.objective == pytest.approx(fc.cp(tensor, 2, entry_weights=dense).objective, rel=1e-7)
    with pytest.raises(ValueError, match="order of entry_weights is ambiguous"):
        fc.cp(given, 2, entry_weights=weights)


@pytest.mark.parametrize("init", ["auto", "random", "svd"])
@pytest.mark.parametrize("form", [np.asarray, fc.COO.from_dense, stored])
def test_a_slice_with_nothing_observed_is_named_and_zero(form, init):
    tensor = planted((9, 8, 7), 2)
    tensor[:, 3] = tensor[..., [0, 5]] = np.nan
    with pytest.warns(fc.UnobservedWarning, match="mode 1, slice 3; mode 2, slices 0, 5,"):
        fit = fc.cp(form(tensor), 2, init=init, observed="stored" if form is stored else None)
    assert rel_error(tensor, fit.model) < 1e-6
    assert not fit.model.factors[1][3].any()


def test_smoothness_bridges_a_missing_slice():
    tensor = fc.outer([np.arange(1.0, 9), [1, 2, 3], [2, 1]])
    given = np.where(np.arange(8)[:, None, None] == 4, np.nan, tensor)
    with pytest.warns(fc.UnobservedWarning):
        assert true_error(tensor, fc.cp(given, 1, constraints={0: fc.Smooth(1e-6)}).model) < 1e-5


def test_rows_with_fewer_cells_than_components_stay_moderate():
    tensor = planted((40, 9, 8), 4, signed=True)
    given = tensor.copy()
    given[:10].reshape(10, -1)[:, 2:] = np.nan
    fit = fc.cp(given, 4, n_starts=3)
    assert fit.rel_error < 1e-8
    assert np.abs(full(fit.model)[:10]).max() < 5 * np.abs(tensor).max()


def test_completion_follows_the_stored_entries():
    rng, shape = np.random.default_rng(0), (30_000,) * 5
    coords = np.stack([rng.permutation(np.arange(90_000) % 30_000) for _ in shape], axis=1)
    given = fc.COO(coords, rng.random(len(coords)), shape)
    peak, fit = peak_bytes(lambda: fc.cp(given, 2, observed="stored", constraints=fc.NonNegative(), tol=0, max_iter=3))
    assert fit.objective == pytest.approx(np.sum((fc.predict(fit.model, given.coords) - given.values) ** 2))
    assert peak < 60e6


@pytest.mark.parametrize(("shape", "rank"), [((130, 130, 130), 8), ((200_000, 4, 4), 6)])
def test_nan_is_read_in_place(shape, rank):
    tensor = with_gaps(planted(shape, 2, noise=0.1), 0.2)
    peak, fit = peak_bytes(lambda: fc.cp(tensor, rank, constraints=fc.NonNegative(), init="random", tol=0, max_iter=2))
    assert peak - 6 * sum(factor.nbytes for factor in fit.model.factors) < tensor.nbytes


def test_planted_factors_are_found_with_nine_tenths_missing():
    scores = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        truth = [rng.standard_normal((n, 5)) for n in (50, 40, 30)]
        tensor = full((np.ones(5), truth))
        tensor += 0.1 * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(tensor.shape)
        found = fc.cp(with_gaps(tensor, 0.9, seed), 5, n_starts=3).model.factors
        cosines = np.prod([np.abs((a / np.linalg.norm(a, axis=0)).T @ b) for a, b in zip(truth, found, strict=True)], 0)
        scores.append(cosines[linear_sum_assignment(-cosines)].mean())
    assert sum(score >= 0.98 for score in scores) >= 9


def test_dorrit(data_folder):
    fit = fc.cp(np.load(data_folder / "dense" / "dorrit_mixtures.npy"), 4, constraints=fc.NonNegative(), n_starts=5)
    known = np.load(data_folder / "dense" / "dorrit_mixtures_meta.npz")["concentrations"]
    correlations = np.corrcoef(known.T, fit.model.factors[0].T)[:4, 4:]
    assert fit.explained_variance >= 0.9988
    assert correlations[linear_sum_assignment(-correlations)].min() >= 0.96


BAD = {
    r"observed has shape \(5, 4\)": lambda: fc.cp(X, 2, observed=KNOWN[0]),
    r"observed has 0.5 at index \(0, 0, 0\)": lambda: fc.cp(X, 2, observed=np.full(X.shape, 0.5)),
    "observed must be one of 'stored'": lambda: fc.cp(X, 2, observed="nonzero"),
    "needs a sparse tensor": lambda: fc.cp(X, 2, observed="stored"),
    "no known cell": lambda: fc.cp(X, 2, observed=np.zeros(X.shape, bool)),
    r"entry_weights has -1.0 at index \(0, 0, 0\)": lambda: fc.cp(X, 2, entry_weights=-np.ones(X.shape)),
    "entry_weights has nan": lambda: fc.cp(X, 2, entry_weights=X * np.nan),
    "entry_weights has 3 entries": lambda: fc.cp(fc.COO.from_dense(X), 2, entry_weights=[1, 2, 3]),
    "the coordinates of tensor": lambda: fc.cp(fc.COO.from_dense(X), 2, entry_weights=fc.COO.from_dense(KNOWN)),
    r"inf at index \(0, 1\)": lambda: fc.cp([[np.nan, np.inf], [1, 2]], 1),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_masks_and_weights(words):
    with pytest.raises(ValueError, match=words):
        BAD[words]()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("constraints", [None, fc.NonNegative()], ids=str)
def test_skewed_ratings_are_predicted_and_nothing_runs_away(constraints, dtype):
    rng, shape = np.random.default_rng(0), (1500, 1000, 20)
    coords = np.unique((shape * rng.random((30_000, 3)) ** 3).astype(int), axis=0)
    values, held = (
        fc.predict((None, [0.5 + rng.random((n, 3)) ** 2 for n in shape]), coords),
        rng.random(len(coords)) < 0.1,
    )
    noisy = (values + 0.2 * values.std() * rng.standard_normal(len(values))).astype(dtype)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = fc.cp(
            fc.COO(coords[~held], noisy[~held], shape), 3, observed="stored", constraints=constraints, max_iter=40
        )
    assert np.std(fc.predict(fit.model, coords[held]) - values[held]) < 0.4 * values.std()


def test_float32_gives_way_to_weights_that_it_cannot_tell_apart():
    weights = np.ones(X.shape)
    weights[0, 0, 0] = 1e6
    assert fc.cp(X.astype(np.float32), 2, entry_weights=weights, max_iter=5000).rel_error < 1e-6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [371, *range(20)])
def test_a_component_that_shrinks_to_rounding_in_float32(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((50, 6), "f4")
    x[rng.random(x.shape) < 0.1] = np.nan
    single, double = (
        fc.cp(each, 5, constraints={0: fc.NonNegative(), 1: fc.Monotone()}, max_iter=30) for each in (x, x.astype("f8"))
    )
    assert single.rel_error < double.rel_error + 0.1
