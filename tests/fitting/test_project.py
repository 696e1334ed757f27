"""`project` and `impute`."""

import numpy as np
import pytest
from objectives import gradient, stored, with_gaps
from scipy.optimize import lsq_linear, nnls
from support import full, planted

import fastcpd as fc

X = planted((12, 11, 10), 3, noise=0.1)


def design(fit, mode):
    return fc.khatri_rao_except(fit.model.factors, mode) * fit.model.weights


@pytest.mark.parametrize("mode", [0, 1, -1])
@pytest.mark.parametrize("gaps", [0, 0.4])
@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("form", [np.asarray, fc.COO.from_dense])
def test_scores_solve_each_samples_least_squares(form, bounded, gaps, mode):
    fit = fc.cp(X, 3, constraints=fc.NonNegative() if bounded else None)
    new = with_gaps(np.take(X + np.random.default_rng(1).standard_normal(X.shape), range(7), mode), gaps)
    found = fc.project(fit, form(new), mode)
    for sample, scores, error in zip(fc.unfold(new, mode), *found, strict=True):
        rows, values = design(fit, mode)[~np.isnan(sample)], sample[~np.isnan(sample)]
        expected = nnls(rows, values)[0] if bounded else np.linalg.lstsq(rows, values)[0]
        np.testing.assert_allclose(scores, expected, atol=1e-10)
        assert error == pytest.approx(np.linalg.norm(rows @ expected - values) / np.linalg.norm(values), rel=1e-10)


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
@pytest.mark.parametrize(
    "stack", [[fc.L1(0.3)], [fc.Ridge(0.05), fc.NonNegative()], [fc.Box(0.1, 0.5)], [fc.Box(0, 0.1)], [fc.Simplex(1)]]
)
def test_the_fitted_samples_get_their_own_scores(stack):
    rng = np.random.default_rng(0)
    tensor = full(
        (np.ones(3), [rng.dirichlet([0.3] * 3, 30), rng.standard_normal((9, 3)), rng.standard_normal((8, 3))])
    )
    tensor += 0.05 * rng.standard_normal(tensor.shape)
    fit = fc.cp(tensor, 3, constraints={0: stack}, tol=1e-13, max_iter=9000)
    np.testing.assert_allclose(fc.project(fit, tensor).scores, fit.model.factors[0], atol=2e-5)


@pytest.mark.parametrize("lower", [0, -0.2, 0.1])
def test_scores_stay_in_their_box(lower):
    fit = fc.cp(X, 2, constraints={0: fc.Box(lower, 0.5)}, max_iter=20, tol=0)
    new = X * np.linspace(-5, 5, 12)[:, None, None]
    expected = [lsq_linear(design(fit, 0), sample, (lower, 0.5), "bvls").x for sample in fc.unfold(new, 0)]
    np.testing.assert_allclose(fc.project(fit, new).scores, expected, atol=1e-10)


def test_constraints_across_rows_are_left_out():
    fit = fc.cp(X, 2, constraints={0: [fc.Unimodal(), fc.NonNegative()]}, max_iter=20, tol=0)
    expected = [nnls(design(fit, 0), sample)[0] for sample in fc.unfold(X, 0)]
    np.testing.assert_allclose(fc.project(fit, X).scores, expected, atol=1e-10)


def test_counts_are_projected_under_their_loss():
    rng = np.random.default_rng(0)
    fit = fc.cp(rng.poisson(5 * np.abs(X)), 3, loss="poisson")
    new = rng.poisson(50 * np.abs(X[:4]))
    model = fc.CPModel(fit.model.weights, [fc.project(fit, new).scores, *fit.model.factors[1:]])
    assert np.abs(np.minimum(model.factors[0], gradient(new, model, 0, loss="poisson"))).max() < 1e-6


def test_exact_and_empty_samples():
    tensor = (1e-20 * planted((6, 5, 4), 2)).astype(np.float32)
    new = np.stack([tensor[0], 0 * tensor[0], np.nan * tensor[0]])
    with pytest.warns(fc.UnobservedWarning, match="mode 0, slice 2,"):
        found = fc.project(fc.cp(tensor, 2), new)
    assert found.rel_error.max() < 1e-5
    assert np.abs(found.scores[1:]).max() < 1e-6


def test_completion_reads_new_data_as_the_fit_did():
    given = with_gaps(X, 0.5)
    fit = fc.cp(stored(given), 3, observed="stored")
    np.testing.assert_allclose(fc.project(fit, stored(given)).scores, fc.project(fit, given).scores, atol=1e-10)
    np.testing.assert_allclose(fc.impute(fit, stored(given)), np.where(np.isnan(given), full(fit.model), X), rtol=1e-12)


def test_impute_fills_each_kind_of_gap_and_nothing_else():
    given = with_gaps(X, 0.3)
    known, junk = ~np.isnan(given), np.nan_to_num(given, nan=99)
    for tensor, options in [
        (given, {}), (np.ma.array(junk, mask=~known), {}), (junk, {"observed": known}),
        (junk, {"entry_weights": known}), (fc.COO.from_dense(given), {}),
    ]:  # fmt: skip
        fit = fc.cp(tensor, 3, **options)
        filled = fc.impute(fit, tensor)
        assert type(filled) is (fc.COO if isinstance(tensor, fc.COO) else np.ndarray)
        np.testing.assert_array_equal(np.asarray(filled)[known], X[known])
        np.testing.assert_allclose(np.asarray(filled)[~known], full(fit.model)[~known], rtol=1e-12)
    assert np.isnan(given).any()
    assert (junk[~known] == 99).all()


def test_bad_arguments():
    fit = fc.cp(X, 2)
    with pytest.raises(ValueError, match=r"new has shape \(11, 10\), but the fit needs \(n, 11, 10\)"):
        fc.project(fit, X[0])
    with pytest.raises(ValueError, match=r"tensor has shape \(2, 11, 10\)"):
        fc.impute(fit, X[:2])
    with pytest.raises(TypeError, match="fit must be the result of cp"):
        fc.project(fit.model, X)


@pytest.mark.parametrize("observed", [None, "stored"])
def test_a_saved_fit_remembers_the_sparse_entries_of_no_weight(observed, tmp_path):
    tensor = fc.COO.from_dense(X)
    fc.save(tmp_path / "fit", fc.cp(tensor, 3, entry_weights=np.arange(tensor.nnz) != 13, observed=observed))
    fit, expected = fc.load(tmp_path / "fit"), X.copy()
    expected.flat[13] = full(fit.model).flat[13]
    np.testing.assert_allclose(np.asarray(fc.impute(fit, tensor)), expected, rtol=1e-12)
