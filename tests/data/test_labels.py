"""Names and labels stay with a fit, and other data is aligned with them."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
from support import full, planted

import fastcpd as fc

COORDS = {"who": list("fedcba"), "day": pd.date_range("2020-01-01", periods=5), "nm": [400.0, 410.5, 420.0, 430.0]}
X = xr.DataArray(planted((6, 5, 4), 2, noise=0.05, signed=True), COORDS, name="signal", attrs={"units": "V"})
KNOWN = X.copy(data=np.random.default_rng(3).random(X.shape) < 0.85)


def shuffled(array):
    return array.isel(who=[2, 0, 1, 5, 3, 4], day=[1, 2, 3, 4, 0]).transpose("day", "nm", "who")


def table(array, modes=tuple(COORDS)):
    return fc.COO.from_frame(array.to_dataframe().dropna().reset_index(), modes, "signal")


@pytest.fixture(scope="module")
def fit():
    return fc.cp(X, 2, observed=KNOWN, constraints={"who": fc.Ridge(0.1)})


def test_a_fit_keeps_its_labels(fit):
    assert list(fit.labels) == list(COORDS)
    for name, labels in fit.labels.items():
        np.testing.assert_array_equal(labels, X[name], strict=True)
    assert "{'who': 6, 'day': 5, 'nm': 4}" in repr(fit)
    assert fc.cp(X.values, 1).labels is None
    assert fc.cp(X.drop_vars("nm"), 1).labels["nm"] is None


def test_masks_and_weights_are_aligned():
    by_day = xr.DataArray([1.0, 2, 3, 4, 5], {"day": COORDS["day"]})
    expected = fc.cp(X.values, 2, observed=KNOWN.values, entry_weights=by_day.values[None, :, None])
    found = fc.cp(X, 2, observed=shuffled(KNOWN), entry_weights=by_day[[1, 2, 0, 4, 3]])
    np.testing.assert_array_equal(full(found.model), full(expected.model))
    weights = abs(X) + 1
    sparse = fc.cp(table(X), 2, entry_weights=table(weights, ["nm", "who", "day"]))
    assert sparse.objective == pytest.approx(fc.cp(X, 2, entry_weights=weights).objective)


def test_project_aligns(fit):
    expected, new = fc.project(fit, X.values), shuffled(X).assign_coords(who=range(6))
    for mode in 0, "who":
        np.testing.assert_allclose(fc.project(fit, new, mode).scores, expected.scores[[2, 0, 1, 5, 3, 4]])
    days = fc.project(fit, shuffled(X)[:2], "day")
    np.testing.assert_allclose(days.rel_error, fc.project(fit, X.values, 1).rel_error[1:3])
    assert len(repr(days)) < 100


def test_a_new_table_need_not_mention_every_label():
    fit, new = fc.cp(table(X), 2), X.sortby("who").where(X.nm != 410.5)
    assert table(new).shape == (6, 5, 3)
    expected = fc.project(fit, new.fillna(0).values).scores
    np.testing.assert_allclose(fc.project(fit, table(new, ["nm", "day", "who"])).scores, expected)


def test_impute_returns_the_data_array_that_it_was_given(fit):
    expected = X.where(KNOWN, full(fit.model))
    for given, wanted in (X, expected), (shuffled(X), shuffled(expected)):
        filled = fc.impute(fit, given)
        xr.testing.assert_allclose(filled, wanted)
        assert (filled.name, filled.attrs) == ("signal", {"units": "V"})
    assert list(fc.impute(fc.cp(table(X), 1), table(X)).labels) == list(COORDS)


def test_diagnostics_align(fit):
    for mode in COORDS:
        expected, found = fc.outliers(fit, X.values, mode), fc.outliers(fit, shuffled(X), mode)
        np.testing.assert_allclose(found.residual, expected.residual)
        np.testing.assert_array_equal(found.labels, X[mode])
    assert fc.core_consistency(shuffled(X), fit) == pytest.approx(fc.core_consistency(X.values, fit), abs=1e-9)
    assert fc.match(fc.cp(X, 2), fc.cp(shuffled(X), 2)).score == pytest.approx(1)


@pytest.mark.parametrize("known", [KNOWN, shuffled(KNOWN).chunk(2), KNOWN.isel(who=0, drop=True)])
def test_chunked_data_is_read_where_it_lies(known, tmp_path):
    fit, lazy = fc.cp(X.chunk(3), 2, observed=known), shuffled(X).chunk(4)
    gappy = X.where(known.compute().reindex_like(X))
    fc.save(tmp_path / "fit.npz", fit)
    for each in fit, fc.load(tmp_path / "fit.npz"):
        filled = fc.impute(each, lazy)
        assert isinstance(filled.data, dask.array.Array)
        xr.testing.assert_allclose(filled, shuffled(gappy.fillna(X.copy(data=full(fit.model)))))
        assert fc.core_consistency(lazy, each) == pytest.approx(fc.core_consistency(gappy, fit.model), abs=1e-9)
        residual = np.square(gappy - full(fit.model)).sum(["day", "nm"])
        np.testing.assert_allclose(fc.outliers(each, lazy).residual, residual)


def test_labels_are_equal_across_dtypes_and_optional(fit):
    expected = fc.outliers(fit, X).residual
    recast = X.assign_coords(day=X.day.astype("M8[s]"), who=X.who.astype(object))
    for tensor in shuffled(recast), X.drop_vars(["who", "nm"]).transpose():
        np.testing.assert_allclose(fc.outliers(fit, tensor).residual, expected)


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (X.assign_coords(nm=[400, 410.5, 420, 999]), "'nm' in .* has the unknown 999.0; it lacks 430.0"),
        (X.isel(day=slice(1, None)), "'day' in .* it lacks 2020-01-01"),
        (X.isel(nm=[0, 1, 2, 3, 3]), "'nm' in .* repeat"),
        (X.rename(nm="wavelength"), r"has the dimensions \['who', 'day', 'wavelength'\]"),
    ],
)
def test_labels_that_do_not_match_are_refused(fit, tensor, words):
    for call in fc.project, fc.impute, fc.outliers, lambda *_: fc.cp(X, 1, entry_weights=abs(tensor)):
        with pytest.raises(ValueError, match=words):
            call(fit, tensor)


def test_repeated_labels_are_fine_in_the_same_order():
    x = X.assign_coords(who=list("aabbcc"), nm=[1, np.nan, 2, 3])
    xr.testing.assert_identical(fc.impute(fc.cp(x, 1), x), x)


def test_to_xarray(fit):
    data = fc.to_xarray(fit)
    rebuilt = xr.dot(data.weights, data.who_factor, data.day_factor, data.nm_factor, dim="component")
    xr.testing.assert_allclose(rebuilt, X.copy(data=full(fit.model)))
    assert not np.shares_memory(data.who_factor.values, fit.model.factors[0])
    assert fc.to_xarray(fc.cp(table(X), 1)).who.values.tolist() == list("abcdef")
    taken = fc.to_xarray(fc.cp(X.rename(who="component", nm="weights"), 2))
    assert (taken.component_factor.dims, taken.weights_.dims) == (("component", "component_"), ("component_",))


@pytest.mark.parametrize(
    ("index", "second"),
    [
        (pd.date_range("2020-01-01", periods=5, tz="Asia/Tokyo"), "2020-01-02 00:00"),
        (pd.period_range("2020-01", periods=5, freq="M"), "2020-02"),
        (pd.interval_range(0, 5), 1.5),
    ],
    ids=["zoned", "periods", "intervals"],
)
def test_pandas_indexes_come_back_as_they_were_given(index, second, tmp_path):
    fc.save(tmp_path / "fit.npz", fit := fc.cp(X.assign_coords(day=index), 2))
    for each in fit, fc.load(tmp_path / "fit.npz"):
        assert list(map(str, each.labels["day"])) == list(map(str, index))
        factor = fc.to_xarray(each).day_factor
        assert factor.indexes["day"].dtype == index.dtype
        assert factor.sel(day=second).values.tolist() == fit.model.factors[1][1].tolist()


def test_a_label_may_be_pandas_na():
    x = X.assign_coords(who=pd.array(["a", None, "c", "d", "e", "f"], "string"))
    fit = fc.cp(x, 2)
    expected = np.square(X.values - full(fit.model)).sum(axis=(1, 2))
    np.testing.assert_allclose(fc.outliers(fit, shuffled(x)).residual, expected)


def test_a_data_array_may_hold_a_sparse_array():
    dense = X.where(KNOWN, 0)
    x = dense.copy(data=sparse.COO(dense.values))
    fit = fc.cp(x, 2, observed="stored")
    assert list(fit.labels["who"]) == COORDS["who"]
    expected = np.square(KNOWN.values * (X.values - full(fit.model))).sum(axis=(1, 2))
    np.testing.assert_allclose(fc.outliers(fit, shuffled(x)).residual, expected)


def test_a_sparse_data_array_stays_sparse():
    values = np.where(np.eye(4, 3), 0, np.outer([1.0, 2, 3, 4], [1, 2, 3]))
    values[3, 2] = np.nan
    given = xr.DataArray(sparse.COO(values), dims=["a", "b"])
    fit = fc.cp(given, 1)
    np.testing.assert_allclose(fc.impute(fit, given).data.todense(), fc.impute(fit, values))
    np.testing.assert_allclose(fc.mttkrp(given, fit.model.factors, 0), fc.mttkrp(values, fit.model.factors, 0))
