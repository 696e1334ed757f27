"""Dask arrays on the threaded scheduler, and mapped files, against the same data in memory."""

import collections
import gc
import re
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import sparse
import xarray as xr
from support import assert_close, assert_same_fit, peak_bytes, planted

import fastcpd as fc
from fastcpd import checks
from fastcpd.__main__ import main
from fastcpd.analysis.rank.holdout import hold_out
from fastcpd.data.chunked import chunk
from fastcpd.data.chunked import dask as dask_blocks
from fastcpd.data.chunked import grid as blocks
from fastcpd.data.chunked import storage as chunked
from fastcpd.data.intake import take_in
from fastcpd.runtime import threads
from fastcpd.storage.scans import positive_cells
from fastcpd.tensors.layouts import Layouts

SHAPE, CHUNKS = (13, 11, 9), ((5, 0, 1, 7), (11,), (2, 7))
RNG = np.random.default_rng(0)
X = planted(SHAPE, 3, noise=0.1)
COUNTS = RNG.poisson(2 * planted(SHAPE, 3)).astype(float)
KNOWN, WEIGHTS = RNG.random(SHAPE) < 0.8, RNG.integers(0, 4, SHAPE) / 2
GAPPY = np.where(KNOWN | (np.arange(13) < 6)[:, None, None], X, np.nan)  # some chunks are complete
SWEEPS = {"tol": 0, "max_iter": 10}


def in_chunks(array, chunks=CHUNKS):
    return da.from_array(array, chunks)


def in_sparse_chunks(array):
    return in_chunks(array).map_blocks(sparse.COO).persist()


def as_map(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "SMALLEST_BLOCK", 400)
    monkeypatch.setattr(blocks, "_STREAMED_BLOCK", 400)


@pytest.fixture(params=["persisted", "lazy", "sparse", "mapped", "mapped beyond memory"])
def elsewhere(request, tmp_path, monkeypatch, small_blocks):
    """Takes an array to one of the storages that are not in memory."""
    if request.param == "mapped beyond memory":
        monkeypatch.setattr(checks, "stays_cached", lambda _: False)
        return lambda array: as_map(tmp_path / "x.npy", np.asfortranarray(array))
    return {
        "persisted": in_chunks,
        "lazy": lambda array: in_chunks(array).map_blocks(np.copy),
        "sparse": in_sparse_chunks,
        "mapped": lambda array: as_map(tmp_path / "x.npy", array),
    }[request.param]


CASES = {
    "plain": (X, {}),
    "svd": (X, {"init": "svd"}),
    "nonnegative": (X, {"constraints": fc.NonNegative(), "n_starts": 2}),
    "integers": (COUNTS.astype(np.uint16), {}),
    "tiny units": (X * 1e-200, {}),
    "NaN": (GAPPY, {"init": "svd"}),
    "observed": (X, {"observed": KNOWN}),
    "weights": (GAPPY, {"entry_weights": WEIGHTS}),
    "weights of slices": (X, {"entry_weights": WEIGHTS[:1, :, :1] + 1}),
    "weights in a mode of their own": (X, {"constraints": fc.Orthonormal(), "init": "svd"}),
    "poisson": (COUNTS, {"loss": "poisson"}),
    "poisson with gaps": (COUNTS, {"loss": "poisson", "observed": KNOWN}),
}


@pytest.mark.parametrize("case", CASES)
def test_iterates_equal_those_in_memory(elsewhere, case):
    tensor, options = CASES[case]
    assert_same_fit(fc.cp(elsewhere(tensor), 3, **options, **SWEEPS), fc.cp(tensor, 3, **options, **SWEEPS))


@pytest.mark.parametrize("tensor", [X, GAPPY], ids=["complete", "gappy"])
@pytest.mark.parametrize(
    "constraints",
    [
        {0: fc.Box(0, 0.5), 1: fc.L1(0.1), 2: fc.Ridge(0.1)},
        {0: fc.GroupLasso(0.1), 1: fc.Smooth(0.1), 2: fc.Unimodal()},
        {0: fc.Simplex(axis=1), 1: fc.Monotone(), 2: fc.TopK(5)},
        {0: fc.Fixed(X[:, 0, :3]), 1: fc.Custom(lambda column, _: np.maximum(column, 0)), 2: fc.Simplex()},
    ],
)
@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_every_constraint(elsewhere, tensor, constraints, monkeypatch):
    monkeypatch.setattr(chunked, "_RANGE_BYTES", 1)  # a range of rows for each cut
    start = fc.CPModel(np.ones(3), [np.random.default_rng(length).random((length, 3)) for length in SHAPE])
    assert_same_fit(*(fc.cp(x, 3, constraints=constraints, init=start, **SWEEPS) for x in (elsewhere(tensor), tensor)))


def test_dead_components_revive_as_in_memory(elsewhere):
    start = fc.CPModel(np.array([1.0, 0, 0]), [np.ones((length, 3)) for length in SHAPE])
    found, expected = (fc.cp(x, 3, constraints=fc.NonNegative(), init=start, **SWEEPS) for x in (elsewhere(X), X))
    assert expected.model.weights.all()
    assert_same_fit(found, expected)
    cells, values = positive_cells(take_in(elsewhere(X)).storage(X.dtype), 100)
    assert 70 < len(values) < 130
    np.testing.assert_array_equal(values, X[cells])
    np.testing.assert_array_equal(cells, positive_cells(take_in(X).storage(X.dtype), 100)[0])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_mttkrp(elsewhere, dtype):
    factors, tensor = [RNG.random((length, 5), dtype) for length in SHAPE], elsewhere(X.astype(dtype))
    for mode in range(3):
        assert_close(fc.mttkrp(tensor, factors, mode), fc.mttkrp(X.astype(dtype), factors, mode), dtype)


def test_other_kernels_compute_the_array():
    np.testing.assert_array_equal(fc.unfold(in_chunks(X), 1), fc.unfold(X, 1))
    np.testing.assert_array_equal(fc.unfold(in_sparse_chunks(X), 1).to_dense(), fc.unfold(X, 1))


def test_many_chunks_are_summed_in_a_fixed_tree(monkeypatch):
    monkeypatch.setattr(dask_blocks, "_FAN_IN", 3)
    tensor, factors = in_chunks(X, (13, 2, 2)), [RNG.random((length, 2)) for length in SHAPE]
    with dask.config.set(scheduler="synchronous"):
        in_turn = fc.mttkrp(tensor, factors, 0)
    np.testing.assert_array_equal(fc.mttkrp(tensor, factors, 0), in_turn)
    assert_close(in_turn, fc.mttkrp(X, factors, 0))


def test_svd_of_a_long_mode_and_of_a_matrix():
    tensor = planted((300, 7), 2, noise=0.1)
    assert_same_fit(*(fc.cp(x, 2, init="svd", tol=0, max_iter=1) for x in (in_chunks(tensor, (30, 4)), tensor)))


def test_masks_may_be_dask_arrays_with_other_chunks():
    found = fc.cp(in_chunks(X), 3, observed=in_chunks(KNOWN, 6), entry_weights=2 * in_chunks(WEIGHTS, 7), **SWEEPS)
    assert_same_fit(found, fc.cp(X, 3, observed=KNOWN, entry_weights=2 * WEIGHTS, **SWEEPS))


def test_masked_chunks_and_maps(tmp_path, small_blocks):
    expected = fc.cp(X, 3, observed=KNOWN, **SWEEPS)
    assert_same_fit(fc.cp(in_chunks(np.ma.array(X, mask=~KNOWN)), 3, **SWEEPS), expected)
    assert_same_fit(fc.cp(np.ma.array(as_map(tmp_path / "x.npy", X), mask=~KNOWN), 3, **SWEEPS), expected)


@pytest.mark.parametrize("weights", [None, WEIGHTS + 1])
def test_sparse_chunks_whose_absent_cells_are_missing(weights):
    values = X * KNOWN
    values[5] = 0  # an empty chunk
    given = None if weights is None else in_sparse_chunks(weights * (values != 0))
    with pytest.warns(fc.UnobservedWarning, match="mode 0, slice 5,"):
        found = fc.cp(in_sparse_chunks(values), 3, observed="stored", entry_weights=given, **SWEEPS)
    with pytest.warns(fc.UnobservedWarning):
        assert_same_fit(found, fc.cp(values, 3, observed=values != 0, entry_weights=weights, **SWEEPS))
    filled = fc.impute(found, in_sparse_chunks(values)).compute()
    assert_close(filled, np.where(values != 0, values, fc.to_tensor(found.model)))


def test_a_sparse_tensor_too_large_to_be_dense():
    rng = np.random.default_rng(1)
    whole = sparse.COO(rng.integers(0, 20, (4, 500)) * 1000, rng.random(500), shape=(20_000,) * 4)
    tensor = da.from_array(whole, (7000, -1, 11_000, -1), asarray=False).persist()
    assert_same_fit(*(fc.cp(x, 2, tol=0, max_iter=3) for x in (tensor, whole)))


def test_zarr_store_through_xarray(tmp_path):
    labelled = xr.DataArray(GAPPY, dims=("sample", "time", "gene"), coords={"time": np.arange(11) / 2}, name="x")
    labelled.chunk(sample=4, gene=5).to_zarr(tmp_path / "x.zarr", consolidated=False)
    options = {"constraints": {"time": fc.NonNegative()}, **SWEEPS}
    fit = fc.cp(xr.open_zarr(tmp_path / "x.zarr", consolidated=False)["x"], 3, **options)
    assert_same_fit(fit, fc.cp(labelled, 3, **options))
    np.testing.assert_array_equal(fit.setting.labels["time"], labelled["time"])


@pytest.mark.parametrize(
    "options", [{}, {"observed": KNOWN[::-1]}, {"entry_weights": WEIGHTS}], ids=["NaN", "mask", "weights"]
)
def test_calls_after_the_fit(elsewhere, options):
    tensor = elsewhere(GAPPY)
    fit, expected = (fc.cp(x, 3, constraints=fc.NonNegative(), **options, **SWEEPS) for x in (tensor, GAPPY))
    for given, data in (fit, tensor), (fit, GAPPY), (expected, tensor):
        filled = fc.impute(given, data)
        assert isinstance(filled, da.Array) == isinstance(data, da.Array)
        if isinstance(filled, da.Array):
            meta, filled = filled._meta, filled.compute()
            assert type(meta) is type(filled)
        np.testing.assert_allclose(sparse.asnumpy(filled), fc.impute(expected, GAPPY), rtol=1e-9, equal_nan=False)
    for found, wanted in zip(fc.project(fit, tensor, 2, **options), fc.project(fit, GAPPY, 2, **options), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)
    np.testing.assert_allclose(
        fc.outliers(fit, tensor, 2).residual, fc.outliers(expected, GAPPY, 2).residual, rtol=1e-9
    )
    assert fc.core_consistency(tensor, fit) == pytest.approx(fc.core_consistency(GAPPY, expected), rel=1e-7)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_held_out_cells_are_hidden_in_every_chunk(elsewhere, weights):
    held = hold_out(take_in(elsewhere(GAPPY), None, weights), 0.2, np.random.default_rng(0))
    cells, rest = tuple(held.coords.T), GAPPY.copy()
    np.testing.assert_array_equal(held.values, GAPPY[cells])
    np.testing.assert_array_equal(held.weights, 1 if weights is None else weights[cells])
    assert len(held.values) == pytest.approx(
        0.2 * np.count_nonzero(GAPPY * (1 if weights is None else weights) > 0), 0.2
    )
    rest[cells] = np.nan
    assert_same_fit(
        fc.cp(held.rest, 3, init="svd", **SWEEPS), fc.cp(rest, 3, entry_weights=weights, init="svd", **SWEEPS)
    )


def test_select_rank(elsewhere):
    tensor, options = planted(SHAPE, 2, noise=0.05, signed=True), {"n_starts": 1, "tol": 1e-4, "max_iter": 30}
    in_memory = fc.COO.from_dense(tensor) if elsewhere is in_sparse_chunks else tensor  # which has another start
    found, expected = (fc.select_rank(x, [1, 2, 3], **options) for x in (elsewhere(tensor), in_memory))
    assert found.rank == expected.rank == 2
    for column in "rel_error", "core_consistency":
        np.testing.assert_allclose(found.table[column], expected.table[column], rtol=1e-6)
    np.testing.assert_allclose(found.table.held_out_error, expected.table.held_out_error, rtol=0.4)


def test_a_fit_resumes_from_its_callback_s_file(tmp_path):
    tensor, path, seen = in_chunks(X), tmp_path / "checkpoint.npz", []

    def save_and_fail(state):
        fc.save(path, state.model)
        seen.append(state.rel_error)
        if state.n_iter == 1:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        fc.cp(tensor, 3, callback=save_and_fail)
    assert fc.cp(tensor, 3, init=fc.load(path), max_iter=0).rel_error == pytest.approx(seen[-1], rel=1e-9)
    resumed = fc.cp(tensor, 3, init=fc.load(path))
    assert resumed.rel_error == pytest.approx(fc.cp(X, 3).rel_error, rel=1e-6)
    assert resumed.rel_error < seen[-1]


@pytest.mark.parametrize(
    ("spoilt", "value", "options", "message"),
    [
        ("tensor", np.inf, {}, "tensor has inf at index (7, 3, 4)"),
        ("tensor", -1, {"loss": "poisson"}, "tensor has -1.0 at index (7, 3, 4)"),
        ("observed", 2, {}, "observed has 2.0 at index (7, 3, 4)"),
        ("entry_weights", -1, {}, "entry_weights has -1.0 at index (7, 3, 4)"),
    ],
)
def test_a_bad_cell_is_named_by_its_index_in_the_whole(elsewhere, spoilt, value, options, message):
    arrays = {"tensor": np.ones(SHAPE), spoilt: np.ones(SHAPE)}
    arrays[spoilt][7, 3, 4] = value
    with pytest.raises(ValueError, match=re.escape(message)):
        fc.cp(elsewhere(arrays.pop("tensor")), 2, **arrays, **options)


def test_only_weights_that_are_faint_everywhere_are_refused():
    faint = np.full(SHAPE, 1e-250)
    with pytest.raises(ValueError, match="all below"):
        fc.cp(in_chunks(X), 2, entry_weights=faint)
    faint[:, :, 2:] = 1
    assert_same_fit(*(fc.cp(x, 2, entry_weights=faint, **SWEEPS) for x in (in_chunks(X), X)))


@pytest.mark.parametrize(("heaviest", "dtype"), [(1e3, np.float32), (1e6, np.float64)])
@pytest.mark.parametrize("form", [np.asarray, in_chunks])
def test_float32_gives_way_to_a_wide_range_of_weights(elsewhere, form, heaviest, dtype):
    weights = WEIGHTS.astype(np.float32)
    weights[7, 3, 4] = heaviest
    fit = fc.cp(elsewhere(X.astype(np.float32)), 2, entry_weights=form(weights), tol=0, max_iter=1)
    assert fit.model.weights.dtype == dtype


@pytest.mark.parametrize(
    ("tensor", "options", "error", "message"),
    [
        (in_chunks(X)[in_chunks(X)[:, 0, 0] > 0], {}, ValueError, "unknown chunk sizes.*compute_chunk_sizes"),
        (in_chunks(X).map_blocks(lambda block: block[:, 1:]), {}, ValueError, "has shape .* but its array says"),
        (in_chunks(X).astype(complex), {}, TypeError, "real numbers, not dtype complex128"),
        (da.ones(5), {}, ValueError, "2 or more modes"),
        (da.ones((0, 5)), {}, ValueError, "is empty"),
        (in_chunks(X), {"observed": KNOWN[1:]}, ValueError, "observed has shape"),
        (in_chunks(X), {"observed": "stored"}, ValueError, "needs a sparse tensor"),
        (in_sparse_chunks(X), {"entry_weights": sparse.COO(X)}, TypeError, "must be a Dask array"),
        (in_chunks(X * np.nan), {}, ValueError, "no known cell"),
    ],
)
def test_bad_arrays(tensor, options, error, message):
    with pytest.raises(error, match=message):
        fc.cp(tensor, 2, **options)


def test_sparse_chunks_are_sorted_once_for_as_long_as_they_live():
    gc.collect()
    tensor, before = in_sparse_chunks(COUNTS), len(chunk._sorted)
    with mock.patch.object(Layouts, "_build", autospec=True, side_effect=Layouts._build) as build:
        for rank in 2, 3:
            fc.cp(tensor, rank, **SWEEPS)
    assert build.call_count == 6 * 3
    del tensor
    gc.collect()
    assert len(chunk._sorted) == before


def test_tasks_get_their_own_rows_and_one_thread(monkeypatch):
    seen, job = set(), chunked._apply

    def spy(*arguments):
        seen.add((threads.thread_count(), *(0 if rows is None else len(rows) for rows in arguments[-2])))
        return job(*arguments)

    monkeypatch.setattr(chunked, "_apply", spy)
    fc.mttkrp(in_chunks(X), [np.ones((length, 2)) for length in SHAPE], 1)
    assert seen == {(1, rows, 0, columns) for rows in (5, 1, 7) for columns in (2, 7)}


def test_a_lazy_array_is_read_once_for_each_mode_of_a_sweep():
    reads = collections.Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    tensor, after = in_chunks(X, 7).map_blocks(read, meta=X), []
    fc.cp(tensor, 3, callback=lambda _: after.append(max(reads.values())), **SWEEPS)
    assert set(np.diff(after)) == {3}


LARGE = (160, 170, 180)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f8", {"init": "svd"}),
        ("u2", {}),
        (">f8", {}),
        ("f2", {}),
        ("f8", {"observed": np.arange(180).reshape(1, 1, -1) + np.arange(170).reshape(1, -1, 1) > 5}),
        ("f8", {"entry_weights": np.arange(1, 161).reshape(-1, 1, 1)}),
        ("f8", {"loss": "poisson"}),
    ],
)
def test_a_map_is_never_copied(tmp_path, monkeypatch, dtype, options):
    monkeypatch.setattr(blocks, "SMALLEST_BLOCK", 1)
    tensor = (np.random.default_rng(0).random(LARGE) < 0.3).astype(dtype)
    mapped = as_map(tmp_path / "x.npy", tensor)
    peak, fit = peak_bytes(lambda: fc.cp(mapped, 2, tol=0, max_iter=1, **options))
    assert peak < mapped.nbytes / 4
    expected = fc.cp(tensor, 2, tol=0, max_iter=1, **options)
    assert fit.rel_error == pytest.approx(expected.rel_error, rel=1e-5 if dtype == "f2" else 1e-12)


def test_a_map_is_imputed_into_another(tmp_path):
    tensor = np.asfortranarray(planted(LARGE, 2))
    tensor[::3, ::2, ::5] = np.nan
    mapped = as_map(tmp_path / "x.npy", tensor)
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", float, LARGE, fortran_order=True)
    fit = fc.cp(tensor, 2, tol=0, max_iter=1)
    peak, filled = peak_bytes(lambda: fc.impute(fit, mapped, out=out))
    assert filled is out
    assert peak < mapped.nbytes / 4
    assert_close(np.asarray(out), fc.impute(fit, tensor))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_map_beyond_memory_is_read_in_file_order(tmp_path, monkeypatch, small_blocks, order):
    monkeypatch.setattr(checks, "stays_cached", lambda _: False)
    mapped, spans = as_map(tmp_path / "x.npy", np.asarray(planted((4, 30, 20), 2), order=order)), []

    def spy(reading, box, arrays):
        spans.append(np.subtract(np.lib.array_utils.byte_bounds(arrays[0]), mapped.ctypes.data).tolist())
        return chunk.Chunk(reading, box, arrays)

    monkeypatch.setattr(blocks, "Chunk", spy)
    fc.cp(mapped, 2, tol=0, max_iter=2)
    starts, stops = np.transpose(spans)
    assert (stops - starts).max() <= 400 * 8
    np.testing.assert_array_equal(starts, np.roll(stops, 1) % mapped.nbytes)


def test_read_tensor_maps_plain_npy_files(tmp_path):
    for name in "x.npy", "x.npy.gz":
        fc.write_tensor(tmp_path / name, X)
        found = fc.read_tensor(tmp_path / name, mapped=True)
        np.testing.assert_array_equal(found, X)
        assert checks.is_mapped(found) == (name == "x.npy")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-8])
    with pytest.raises(ValueError, match="damaged"):
        fc.read_tensor(tmp_path / "cut.npy", mapped=True)


def test_the_command_maps_its_file(tmp_path, capsys):
    np.save(tmp_path / "x.npy", tensor := planted(LARGE, 1))
    peak, _ = peak_bytes(lambda: main([str(tmp_path / "x.npy"), "--rank", "1"]))
    assert "fit             1.0000000" in capsys.readouterr().out
    assert peak < tensor.nbytes / 4
