"""A fit remembers how it was posed, and every later call uses all of that or refuses."""

import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sparse
import xarray as xr
from objectives import stored
from scipy.special import xlogy
from support import full, peak_bytes, planted

import fastcpd as fc
from fastcpd.data import mask as masks
from fastcpd.data.chunked import grid

POSITIVE = fc.NonNegative()
TIGHT = {"tol": 1e-13, "max_iter": 5000}


def _fluorescence():
    """Three compounds, a band of scatter, and the mask that hides it."""
    rng, emission, excitation = np.random.default_rng(0), np.arange(250, 500, 8.0), np.arange(240, 400, 10.0)
    bands = (emission, [310, 360, 430], 25), (excitation, [270, 285, 340], 18)
    x = fc.to_tensor((None, [rng.random((20, 3)), *(np.exp(-(((t[:, None] - c) / s) ** 2) / 2) for t, c, s in bands)]))
    shift = emission[:, None] - excitation
    scatter = 3 * rng.random((20, 1, 1)) * np.exp(-((shift / 3) ** 2) / 2)
    return x + 0.01 * rng.standard_normal(x.shape), scatter, (np.abs(shift) > 15)[None]


CLEAN, SCATTER, KNOWN = _fluorescence()
SPOILT = CLEAN + SCATTER
RNG = np.random.default_rng(1)
COUNTS = RNG.poisson(4 * planted((12, 11, 10), 2)).astype(float)


@pytest.fixture(params=["array", "sparse", "dask", "mapped"])
def held(request, tmp_path, monkeypatch):
    """Takes an array to one way of holding it."""
    monkeypatch.setattr(grid, "SMALLEST_BLOCK", 700)
    monkeypatch.setattr(masks, "_IN_MEMORY", 700)

    def mapped(array):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode="r")

    forms = {"array": np.array, "sparse": fc.COO.from_dense, "dask": lambda x: da.from_array(x, (11, 20, -1))}
    return (forms | {"mapped": mapped})[request.param]


def and_its_copies(fit, tmp_path):
    fc.save(tmp_path / "fit.npz", fit)
    return fit, fc.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))


# project

SHARED = {
    "mask": {"observed": KNOWN},
    "tiled mask": {"observed": np.tile(KNOWN, (20, 1, 1))},
    "zero weights": {"entry_weights": 2.0 * KNOWN},
    "faint weights": {"entry_weights": np.where(KNOWN, 1, 1e-6)},
    "weights of samples too": {"entry_weights": np.where(KNOWN, 1, 1e-6) * np.arange(1, 21)[:, None, None]},
}


@pytest.mark.parametrize("name", SHARED)
def test_project_keeps_what_all_samples_share(name, held, tmp_path):
    fit = fc.cp(held(SPOILT), 3, constraints=POSITIVE, **SHARED[name], tol=1e-11)
    for each in and_its_copies(fit, tmp_path):
        np.testing.assert_allclose(fc.project(each, held(SPOILT[3:9])).scores, fit.model.factors[0][3:9], atol=1e-5)


def test_project_keeps_the_shared_part_of_a_mask_and_adds_its_own():
    fit = fc.cp(SPOILT, 3, observed=KNOWN & (RNG.random(SPOILT.shape) < 0.9))
    new, own = SPOILT[:4].copy(), np.ones(SPOILT[:4].shape, bool)
    new[:, 20], own[:, 20] = 99, False
    expected = fc.project(fit, np.where(KNOWN & own, new, np.nan)).scores
    np.testing.assert_allclose(fc.project(fit, new, observed=own).scores, expected, atol=1e-12)


@pytest.mark.parametrize("observed", [None, "stored"])
def test_project_keeps_the_entries_that_no_sample_counted(observed):
    tensor = fc.COO.from_dense(SPOILT)
    fit = fc.cp(tensor, 3, observed=observed, entry_weights=KNOWN[0][tuple(tensor.coords.T[1:])], **TIGHT)
    np.testing.assert_allclose(
        fc.project(fit, fc.COO.from_dense(SPOILT[:4])).scores, fit.model.factors[0][:4], atol=1e-6
    )


def test_project_refuses_to_guess_the_weights_of_new_samples():
    weights = RNG.random(CLEAN.shape)
    fit = fc.cp(CLEAN, 3, entry_weights=weights, **TIGHT)
    with pytest.raises(ValueError, match="pass entry_weights"):
        fc.project(fit, CLEAN)
    np.testing.assert_allclose(fc.project(fit, CLEAN, entry_weights=weights).scores, fit.model.factors[0], atol=1e-6)


@pytest.mark.parametrize(
    ("constraints", "options"),
    [
        ({...: POSITIVE, 2: fc.Smooth(1)}, {}),
        ({1: fc.L1(0.2), 2: fc.Ridge(0.05)}, {"entry_weights": 1 + 3.0 * KNOWN}),
        ({...: POSITIVE, 0: fc.GroupLasso(2)}, {}),
        ({0: fc.Simplex(), 1: fc.Ridge(1e-3), 2: POSITIVE}, {}),
        ({...: POSITIVE, 1: [fc.Box(0, 2), fc.Smooth(1)]}, {}),
        ({1: fc.L1(2)}, {"loss": "poisson"}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_project_is_on_the_scale_of_a_penalised_fit(constraints, options, tmp_path):
    tensor = COUNTS if "loss" in options else CLEAN
    fit = fc.cp(tensor, 2, constraints=constraints, **options, **TIGHT)
    own = fit.model.factors[0]
    for each in and_its_copies(fit, tmp_path):
        found = fc.project(each, tensor).scores
        if isinstance(constraints.get(0), fc.Simplex):  # a sum is held by a shift, for which a ridge only stands in
            np.testing.assert_allclose(found.sum(axis=0), 1, rtol=0.02)
        else:
            np.testing.assert_allclose(found, own, atol=1e-4 * np.abs(own).max())


def test_under_a_penalty_the_weight_of_a_whole_sample_matters():
    weights = np.arange(1, 21.0)[:, None, None]
    fit = fc.cp(CLEAN, 2, constraints=fc.Ridge(0.5), entry_weights=weights, **TIGHT)
    with pytest.raises(ValueError, match="pass entry_weights"):
        fc.project(fit, CLEAN)
    np.testing.assert_allclose(fc.project(fit, CLEAN, entry_weights=weights).scores, fit.model.factors[0], atol=1e-4)


def test_project_is_on_the_scale_of_a_custom_penalty():
    ridge = fc.Custom(lambda column, step: column / (1 + 0.1 * step), lambda column: 0.05 * column @ column)
    fit = fc.cp(CLEAN, 2, constraints={0: ridge}, **TIGHT)
    own = fit.model.factors[0]
    np.testing.assert_allclose(fc.project(fit, CLEAN).scores, own, atol=1e-4 * np.abs(own).max())


def test_a_file_without_multipliers_gets_them_from_its_penalties(tmp_path):
    fit = fc.cp(CLEAN, 3, constraints={...: POSITIVE, 2: fc.Smooth(1)}, **TIGHT)
    fc.save(tmp_path / "fit.npz", fit)
    with np.load(tmp_path / "fit.npz") as arrays:
        header = np.array(arrays["header"].item().replace(b'"multipliers"', b'"unknown"'))
        np.savez(tmp_path / "old.npz", **dict(arrays) | {"header": header})
    np.testing.assert_allclose(fc.project(fc.load(tmp_path / "old.npz"), CLEAN).scores, fit.model.factors[0], atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_project_counts_events_whose_rate_is_zero(dtype, held):
    fit = fc.cp((COUNTS * (np.arange(11) > 2)[:, None]).astype(dtype), 2, loss="poisson")
    new = COUNTS.astype(dtype)
    new[0, 3:] = 0  # all its events are such
    assert not fit.model.factors[1][:3].any()
    model = fc.CPModel(fit.model.weights, [fc.project(fit, held(new)).scores, *fit.model.factors[1:]])
    np.testing.assert_allclose(full(model).sum(axis=(1, 2)), new.sum(axis=(1, 2)), rtol=1e-4)


# Diagnostics


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize("mode", [0, 2])
def test_outliers_are_in_the_loss_and_the_weights(loss, mode, held, tmp_path):
    weights = np.random.default_rng(2).integers(0, 4, COUNTS.shape) / 2
    fit = fc.cp(held(COUNTS), 2, loss=loss, entry_weights=weights, tol=0, max_iter=10)
    m, others = full(fit.model), tuple({0, 1, 2} - {mode})
    cells = (COUNTS - m) ** 2 if loss == "gaussian" else 2 * (m - COUNTS + xlogy(COUNTS, COUNTS / m))
    residual = (weights * cells).sum(axis=others)
    rates = residual / ((weights > 0) * (1 if loss == "gaussian" else COUNTS)).sum(axis=others)
    for each in and_its_copies(fit, tmp_path):
        found = fc.outliers(each, held(COUNTS), mode)
        np.testing.assert_allclose([found.residual, found.excess], [residual, rates / np.median(rates)], rtol=1e-9)


@pytest.mark.parametrize("observed", [None, "stored"])
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_the_weights_of_sparse_entries_are_kept(loss, observed, tmp_path):
    tensor = fc.COO.from_dense(COUNTS)
    given = np.arange(tensor.nnz) % 4 / 2
    weights = fc.COO(tensor.coords, given, tensor.shape).to_dense(observed is None)
    fit = fc.cp(tensor, 2, loss=loss, observed=observed, entry_weights=given, tol=0, max_iter=10)
    dense = fc.cp(COUNTS, 2, loss=loss, entry_weights=weights, init=fit, max_iter=0)
    for each in and_its_copies(fit, tmp_path):
        for data in tensor, da.from_array(sparse.COO(COUNTS), 7):
            np.testing.assert_allclose(fc.outliers(each, data).residual, fc.outliers(dense, COUNTS).residual)
    if observed is None:
        np.testing.assert_allclose(fc.outliers(fit, COUNTS).residual, fc.outliers(dense, COUNTS).residual)


def test_a_quiet_day_of_random_events_stands_out():
    rng = np.random.default_rng(0)
    x = rng.poisson(0.05 * fc.outer([rng.uniform(1, 3, 30), rng.gamma(1, 1, 100), rng.gamma(1, 1, 100)]))
    x[7] = 0
    x[7, rng.integers(0, 100, 200), rng.integers(0, 100, 200)] = 1
    assert fc.outliers(fc.cp(x, 1, loss="poisson"), x).excess.argmax() == 7


def test_core_consistency_discounts_light_cells(held):
    masked = fc.cp(SPOILT, 3, constraints=POSITIVE, observed=KNOWN)
    for unit in 1e-3, 1e3:
        fit = fc.cp(SPOILT, 3, constraints=POSITIVE, entry_weights=unit * np.where(KNOWN, 1, 1e-9), init=masked)
        assert fc.core_consistency(held(SPOILT), fit) == pytest.approx(fc.core_consistency(SPOILT, masked), abs=1e-3)
    assert fc.core_consistency(SPOILT, masked) > 99 > fc.core_consistency(SPOILT, masked.model)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_heavy_cell_does_not_make_a_core_consistent():
    weights = np.ones(CLEAN.shape)
    weights[3, 12, 4] = 1e5
    assert fc.core_consistency(CLEAN, fc.cp(CLEAN, 5, entry_weights=weights, max_iter=200)) < 50


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("power", [1, 2])
def test_weights_that_fall_with_the_signal_do_not_make_a_core_consistent(power):
    tensor = 1e4 * fc.to_tensor(fc.cp(CLEAN, 3, constraints=POSITIVE))
    noise = (1 + tensor) ** (power / 2)
    tensor += 0.05 * noise * np.random.default_rng(0).standard_normal(tensor.shape)
    fits = (fc.cp(tensor, rank, constraints=POSITIVE, entry_weights=noise**-2, max_iter=200) for rank in (3, 4))
    right, too_high = (fc.core_consistency(tensor, fit) for fit in fits)
    assert too_high < 90 < right


# The fit owns what it remembers


@pytest.mark.parametrize("option", ["observed", "entry_weights"])
def test_a_fit_owns_its_mask(option, held):
    given = (np.random.default_rng(3).random(COUNTS.shape) > 0.1) * (2.0 if option == "entry_weights" else True)
    tensor = held(np.where(given, COUNTS + 1, -999))
    fit = fc.cp(tensor, 2, **{option: given}, tol=0, max_iter=5)
    given[:] = 1
    assert np.asarray(fc.impute(fit, tensor)).min() > 0
    assert fc.outliers(fit, tensor).residual.sum() == pytest.approx(fit.objective)


@pytest.mark.parametrize("option", ["observed", "entry_weights"])
def test_a_fit_outlives_the_source_of_a_lazy_mask(option, tmp_path):
    source = [np.random.default_rng(3).random(COUNTS.shape) > 0.1]
    lazy = da.zeros(COUNTS.shape, chunks=-1).map_blocks(lambda _: source[0] * 1.0, meta=COUNTS)
    fit = fc.cp(
        da.from_array(COUNTS, 6), 2, **{option: lazy * (3 if option == "entry_weights" else 1)}, tol=0, max_iter=5
    )
    source.clear()
    for each in and_its_copies(fit, tmp_path):
        assert fc.outliers(each, COUNTS).residual.sum() == pytest.approx(fit.objective)


def test_large_weights_of_a_mapped_file_stay_out_of_memory(tmp_path):
    np.save(tmp_path / "x.npy", 1 + np.random.default_rng(0).random((200, 200, 200)))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert peak_bytes(lambda: fc.cp(mapped, 1, entry_weights=mapped, tol=0, max_iter=1))[0] < mapped.nbytes / 4


# Labels

TABLE = pd.DataFrame(planted((8, 7), 2, signed=True), list("abcdefgh"), list("tuvwxyz"))
ARRAY = xr.DataArray(planted((5, 6, 7), 2, signed=True), {"a": list("abcde"), "b": range(6), "c": range(7)})
SHUFFLED = ARRAY.isel(a=[2, 0, 1, 4, 3], c=slice(None, None, -1)).transpose("c", "a", "b")


@pytest.mark.parametrize("table", [TABLE, pd.DataFrame(TABLE.values), TABLE.rename_axis(index="who", columns="nm")])
def test_a_table_is_aligned_by_label(table):
    known = table.copy()
    known[:] = np.sign(np.arange(56).reshape(8, 7) % 19)
    fit, turned = fc.cp(table + 9 * (1 - known), 2, observed=known.iloc[::-1]), table.iloc[::-1, ::-1]
    assert fc.project(fit, turned).rel_error.max() < 1e-6
    np.testing.assert_allclose(fc.impute(fit, turned + 9 * (1 - known.iloc[::-1, ::-1])), turned, atol=1e-6)
    with pytest.raises(ValueError, match="has the unknown 'q'"):
        fc.project(fit, table.set_axis([*table.columns[:-1], "q"], axis=1))


def test_a_table_of_nullable_columns():
    gappy = TABLE.mask(np.eye(8, 7, dtype=bool)).assign(z=True)
    assert fc.cp(gappy.convert_dtypes(), 1).objective == fc.cp(gappy.astype(float), 1).objective
    known = gappy.notna().convert_dtypes()[::-1]
    assert fc.cp(gappy.fillna(9), 1, observed=known).objective == fc.cp(gappy, 1).objective


def test_fixed_values_that_are_aligned_keep_their_class():
    class Known(fc.Fixed):
        pass

    fit = fc.cp(TABLE, 1, constraints={0: Known(TABLE.t[::-1])})
    assert type(fit.setting.constraints[0][0]) is Known
    np.testing.assert_array_equal(fit.model.factors[0][:, 0], TABLE.t)
    again = fc.cp(TABLE[::-1], 1, constraints={0: fit.setting.constraints[0]})
    np.testing.assert_array_equal(again.model.factors[0][:, 0], TABLE.t[::-1])


@pytest.mark.parametrize("form", [copy.copy, xr.DataArray.to_pandas])
def test_the_matrices_of_a_product_are_aligned_by_label(form):
    a, b, c = (xr.DataArray(RNG.random((len(ARRAY[dim]), 2)), {dim: ARRAY[dim], "r": [0, 1]}) for dim in "abc")
    expected = xr.dot(SHUFFLED, a, dim="a").transpose("c", "r", "b").sel(c=SHUFFLED.c)
    np.testing.assert_allclose(fc.mode_dot(SHUFFLED, form(a.T), 1), expected)
    np.testing.assert_allclose(fc.mode_dot(SHUFFLED, form(a[:, 0]), 1), expected[:, 0])
    np.testing.assert_allclose(fc.multi_mode_dot(SHUFFLED, [form(a)], [1], transpose=True), expected)
    np.testing.assert_allclose(fc.mttkrp(SHUFFLED, [form(c), form(a), None], 2), fc.mttkrp(ARRAY.values, [a, b, c], 1))


def test_a_tables_own_numbers_are_positions_and_its_names_turn_it():
    fit = fc.cp(TABLE.rename_axis(index="who", columns="nm"), 2)
    assert fc.project(fit, pd.DataFrame(TABLE.values)).rel_error.max() < 1e-6
    assert fc.project(fit, TABLE.rename_axis(index="who", columns="nm").T[::-1]).scores.shape == (8, 2)


@pytest.mark.parametrize("form", [copy.copy, xr.DataArray.transpose, xr.DataArray.to_pandas])
def test_fixed_values_are_aligned_by_label(form):
    values = fc.to_xarray(fc.cp(ARRAY, 2)).a_factor
    assert fc.cp(SHUFFLED, 2, constraints={"a": fc.Fixed(form(values))}).rel_error < 1e-6
    first = fc.cp(SHUFFLED, 2, constraints={"a": fc.Fixed(values.to_pandas()[0], 0)}).model.factors[1][:, 0]
    np.testing.assert_array_equal(first, values.sel(a=SHUFFLED.a)[:, 0])
    with pytest.raises(ValueError, match="labels of 'a'"):
        fc.cp(ARRAY, 2, constraints={"a": fc.Fixed(form(values.assign_coords(a=list("abcdq"))))})


@pytest.mark.parametrize("form", [None, copy.copy, xr.DataArray.transpose, xr.DataArray.to_pandas])
def test_a_model_is_aligned_by_label(form):
    fit = fc.cp(ARRAY, 2)
    found = fc.to_xarray(fit)
    model = (found.weights, [form(found[f"{dim}_factor"]) for dim in "abc"]) if form else fit
    again = fc.cp(SHUFFLED, 2, init=model, max_iter=0)
    assert again.rel_error < 1e-6
    assert fc.core_consistency(SHUFFLED, model) == pytest.approx(100)
    assert fc.match(model, again).score == pytest.approx(1)
    np.testing.assert_allclose(np.abs(fc.mttkrp(SHUFFLED, model, 1)), np.abs(fc.mttkrp(SHUFFLED.values, again, 1)))


def test_a_fit_stands_for_its_model():
    for fit in fc.cp(ARRAY, 2), fc.tucker(ARRAY, [2, None, 2]):
        np.testing.assert_allclose(fc.to_tensor(fit), ARRAY, atol=1e-6)
        np.testing.assert_allclose(fc.predict(fit, [[4, 1, 2]]), ARRAY[4, 1, 2], atol=1e-6)
        cells = pd.DataFrame({"c": [2], "a": ["e"], "b": [1]})
        np.testing.assert_allclose(fc.predict(fit, cells), ARRAY[4, 1, 2], atol=1e-6)
        with pytest.raises(ValueError, match="no label 'q' in 'a'"):
            fc.predict(fit, cells.assign(a="q"))
    assert fc.tucker(SHUFFLED, [2, 2, None], init=fit, max_iter=0).rel_error < 1e-6


# Constraints


@pytest.mark.parametrize("constraints", [{...: POSITIVE, 0: None}, {-3: None, ...: [POSITIVE]}], ids=str)
def test_none_frees_a_mode(constraints):
    centred = CLEAN - CLEAN.mean(axis=0)
    expected = fc.cp(centred, 3, constraints={1: POSITIVE, 2: POSITIVE})
    assert fc.cp(centred, 3, constraints=constraints).objective == expected.objective


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (fc.NonNegative, ()), (fc.Box, (0.1, 1)), (fc.L1, (1,)), (fc.Ridge, (1,)), (fc.GroupLasso, (1,)),
        (fc.Smooth, (1,)), (fc.Simplex, (0,)), (fc.Simplex, (1,)), (fc.Unimodal, ()), (fc.Monotone, ()),
        (fc.TopK, (3,)), (fc.Orthonormal, ()),
        (fc.Fixed, (np.eye(11, 2),)), (fc.Custom, (lambda column, _: np.maximum(column, 0),)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)  # fmt: skip
def test_a_subclass_is_its_parent(kind, arguments, tmp_path):
    fits = [
        fc.cp(COUNTS, 2, constraints={1: each(*arguments)}, tol=0, max_iter=9)
        for each in (kind, type("Mine", (kind,), {}))
    ]
    fc.save(tmp_path / "fit.npz", fits[1])
    np.testing.assert_array_equal(*(fit.history for fit in fits))
    for fit in fits[1], fc.load(tmp_path / "fit.npz"):
        np.testing.assert_array_equal(fc.project(fit, COUNTS, 1).scores, fc.project(fits[0], COUNTS, 1).scores)


PROXES = {
    "nonpositive": lambda column, _: np.minimum(column, 0),
    "a threshold": lambda column, _: column * (np.abs(column) > 50),
    "a negative box": lambda column, _: np.clip(column, -1e-3, 0),
}


@pytest.mark.parametrize("name", PROXES)
@pytest.mark.parametrize("modes", [[0], [1], [1, 2]])
@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.filterwarnings("ignore::fastcpd.ConvergenceWarning")
def test_a_prox_that_would_zero_the_start(name, modes, init):
    rng = np.random.default_rng(0)
    tensor = fc.to_tensor((None, [rng.uniform(0.2, 1, (n, 3)) for n in (13, 11, 9)]))
    assert fc.cp(tensor, 3, constraints=dict.fromkeys(modes, fc.Custom(PROXES[name])), init=init).rel_error < 1e-4


# Masks and orders that other libraries carry


class Variable:
    """As netCDF4's, it gives a masked array when it is converted."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize(
    "form",
    [
        Variable,
        lambda x: list(map(Variable, x)),
        lambda x: [list(matrix) for matrix in x],
        lambda x: da.from_array(x, 5),
    ],
)
def test_no_mask_is_dropped(form):
    tensor = planted((6, 5, 4), 1)
    hidden = np.arange(120).reshape(tensor.shape) % 7 == 0
    given = form(np.ma.masked_array(np.where(hidden, 1e6, tensor), hidden))
    fit = fc.cp(given, 1)
    np.testing.assert_allclose(np.asarray(fc.impute(fit, given)), tensor, rtol=1e-6)
    for call in (
        lambda: fc.mode_dot(given, np.ones((2, 6)), 0),
        lambda: fc.unfold(given, 1),
        lambda: fc.mttkrp(given, fit, 0),
        lambda: fc.COO.from_dense(given),
        lambda: fc.cp(tensor, 1, entry_weights=given),
    ):
        with pytest.raises(ValueError, match="masked entries"):
            call()


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 1], [0, 2]])
def test_a_vector_of_weights_follows_the_stored_order_or_is_refused(axes):
    tensor = planted((12, 10, 8), 2)
    spoilt = sparse.GCXS.from_numpy(np.where(RNG.random(tensor.shape) < 0.1, 100, tensor), axes)
    options = {"entry_weights": 1.0 * (spoilt.data != 100), "observed": "stored"}
    if axes in ([0], [0, 1]):
        np.testing.assert_allclose(fc.to_tensor(fc.cp(spoilt, 2, **options)), tensor, atol=1e-3)
    else:
        with pytest.raises(ValueError, match="ambiguous"):
            fc.cp(spoilt, 2, **options)


@pytest.mark.parametrize("kind", ["csc", "lil", "dok"])
def test_scipys_other_orders_are_refused(kind):
    matrix = scipy.sparse.coo_array(planted((5, 4), 1)).asformat(kind)
    with pytest.raises(ValueError, match="ambiguous"):
        fc.cp(matrix, 1, entry_weights=np.ones(20))


@pytest.mark.parametrize("observed", ["stored", None])
@pytest.mark.parametrize("chunks", [None, 3])
def test_a_sparse_array_filled_with_nan_lacks_its_absent_cells(observed, chunks):
    gappy = ARRAY.where(np.random.default_rng(0).random(ARRAY.shape) < 0.7)
    given = xr.DataArray.from_series(gappy.to_series().dropna(), sparse=True)
    given = given.chunk(chunks) if chunks else given
    fit = fc.cp(given, 2, observed=observed)
    assert fit.objective == pytest.approx(fc.cp(stored(gappy.values), 2, observed="stored").objective, abs=1e-12)
    np.testing.assert_allclose(fc.impute(fit, given), ARRAY, atol=1e-6)
    assert fc.project(fit, given).rel_error.max() < 1e-6
