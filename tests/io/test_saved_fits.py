import dataclasses
import datetime
import decimal
import fractions
import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr
from support import full, planted

import fastcpd as fc
from fastcpd.__main__ import main
from fastcpd.models import identity, is_identity

X = planted((4, 3, 5), 2, noise=0.05)
VERSION_1 = Path(__file__).parent / "saved"


def assert_same(found, expected):
    """Equal in type and value, all the way down."""
    assert type(found) is type(expected)
    if dataclasses.is_dataclass(found):
        assert_same(vars(found), vars(expected))
    elif isinstance(found, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(found, np.ndarray) and found.dtype.kind not in "OT":
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(found, list | tuple | np.ndarray):
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(found) == repr(expected)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


def round_trip(fit, path):
    fc.save(path, fit)
    return fc.load(path)


def contents(path):
    with np.load(path) as arrays:
        return dict(arrays), json.loads(arrays["header"].item())


def with_labels(labels):
    fit = fc.cp(X[: len(labels)], 1)
    return dataclasses.replace(
        fit, setting=dataclasses.replace(fit.setting, labels={"a": labels, 7: None, ("c", 1): None})
    )


def test_a_fit_comes_back_exactly(path):
    known = np.random.default_rng(0).random(X.shape) < 0.9
    constraints = {0: [fc.Box(0, None), fc.L1(0.01, columns=[1])], 1: fc.Fixed([1, 2, 3], columns=0), 2: fc.Smooth(0.1)}
    fit = fc.cp(X, 2, observed=known, constraints=constraints, n_starts=3, tol=0, max_iter=5)
    loaded = round_trip(fit, path)
    assert_same(loaded, fit)
    assert sum(start.model is loaded.model for start in loaded.starts) == 1
    assert_same(fc.impute(loaded, X), fc.impute(fit, X))
    assert_same(fc.project(loaded, X), fc.project(fit, X))
    with np.load(path, allow_pickle=False) as arrays:
        assert_same(dict(arrays)["factor_2"], fit.model.factors[2])
    for other in fc.cp(X.astype(np.float32), 1), fc.cp(fc.COO.from_dense(X), 1, observed="stored"), fc.cp(1e200 * X, 1):
        assert_same(round_trip(other, path), other)


def test_a_tucker_fit_comes_back_and_is_of_use(path):
    known = np.random.default_rng(0).random(X.shape) < 0.9
    data = xr.DataArray(X, {"a": list("wxyz"), "b": range(3), "c": range(5)})
    fit = fc.tucker(data, (2, 1, 3), observed=known, tol=0, max_iter=5)
    loaded, model = round_trip(fit, path), fc.to_tensor(fit.model)
    assert_same(loaded, fit)
    np.testing.assert_allclose(fc.impute(loaded, data[::-1].T).T[::-1], np.where(known, X, model))
    np.testing.assert_allclose(fc.outliers(loaded, data.T).residual, np.square(known * (X - model)).sum(axis=(1, 2)))
    assert fc.to_xarray(loaded).core.dims == ("a_component", "b_component", "c_component")


def test_every_constraint_comes_back(path):
    fit = fc.cp(X, 1)
    stack = fc.NonNegative([0]), fc.Ridge(2), fc.GroupLasso(3), fc.Simplex(1), fc.Unimodal(), fc.Monotone(False)
    setting = dataclasses.replace(fit.setting, loss="poisson", constraints=(stack, (fc.TopK(2),), (fc.Orthonormal(),)))
    assert_same(round_trip(dataclasses.replace(fit, setting=setting), path).setting, setting)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "日本", "$x$\n"]),
        np.array(["a\0", "", "é"], np.dtypes.StringDType()),
        np.array(["a", None, "None"], np.dtypes.StringDType(na_object=None)),
        np.array(pd.array(["a", None], "string")),
        np.array([1, 2], np.dtype("M8[D]", metadata={})),
        np.array([2**63 + 1, 0], np.uint64),
        np.array(["2020-01-01T00:00:00.000000001", "NaT"], "M8[ns]"),
        np.array(["007", 7, 2**70, None], object),
        np.array([np.nan, 0.1, True, b"\xff"], object),
        np.array([np.str_(""), np.float32(0.1), np.datetime64("2020-01"), decimal.Decimal("1.10")], object),
        np.array([datetime.date(2020, 2, 29), datetime.time(1, 2), datetime.timedelta(1, 2, 3), datetime.datetime.min]),
        np.array(pd.date_range("2021-10-31 01:00", periods=4, freq="h", tz="Europe/Oslo")),
        np.array(pd.date_range("2021-01-01", periods=2, tz="UTC", unit="ns")),
        np.array([pd.NaT, pd.Timedelta(5), pd.Period("2020Q1"), pd.Interval(0.5, 1.5)], object),
        np.array(pd.MultiIndex.from_product([["a", "b"], [1, 2]])),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_come_back_exactly(labels, path):
    fit = with_labels(labels)
    assert_same(round_trip(fit, path).labels, fit.labels)


def test_the_deepest_label_that_is_saved_also_loads(path):
    labels = np.array([0], object)
    for _ in range(37):
        labels[0] = (labels[0],)
    assert round_trip(with_labels(labels), path).labels["a"][0] == labels[0]
    labels[0] = (labels[0],)
    with pytest.raises(ValueError, match="nested more than"):
        fc.save(path, with_labels(labels))


def clip(column, step):
    return np.maximum(column, 0)


def test_a_custom_function_is_recorded_by_name(path):
    fit = fc.cp(X, 1, constraints={1: fc.Custom(clip)})
    loaded = round_trip(round_trip(fit, path), path)
    assert_same(fc.project(loaded, X), fc.project(fit, X))
    with pytest.raises(ValueError, match=r"function test_saved_fits\.clip was saved by name only"):
        fc.cp(X, 1, constraints=dict(enumerate(loaded.setting.constraints)))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    fit = fc.cp(X, 1)
    fc.save(path, fit)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="type Fraction cannot be saved"):
        fc.save(path, with_labels(np.array([fractions.Fraction(1, 3)])))
    with pytest.raises(TypeError, match="the result of cp"):
        fc.save(path, fit.history)
    monkeypatch.setattr(np.lib.format, "write_array", lambda file, *_, **__: file.write(b"part") / 0)
    with pytest.raises(ZeroDivisionError):
        fc.save(path, fit)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_damage_is_refused_or_harmless(path):
    fit = fc.cp(X, 1, max_iter=2, tol=0)
    fc.save(path, fit)
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="it is truncated"):
            fc.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert_same(fc.load(path), fit)
        except ValueError:
            refused += 1
    assert refused > len(whole) / 14


def test_foreign_and_newer_files_are_refused(path):
    fc.save(path, fc.cp(X, 1))
    arrays, header = contents(path)
    for changes, words in [
        ({"header": json.dumps(header | {"version": 2}).encode()}, "version 2, and is newer"),
        ({"header": json.dumps(header | {"format": "other"}).encode()}, "not a saved fit"),
        ({"header": np.arange(3)}, "not a saved fit"),
        ({"factor_1": np.ones((9, 1))}, "not a cp model of shape"),
        ({"weights": np.array([print])}, "pickled objects"),
    ]:
        np.savez(path, **(arrays | changes))
        with pytest.raises(ValueError, match=words):
            fc.load(path)
    for name in "x.npz", "x.npy", "x.tns":
        fc.write_tensor(path.with_name(name), fc.COO.from_dense(X) if name == "x.npz" else X)
        with pytest.raises(ValueError, match=f"{name}: it is not a saved fit"):
            fc.load(path.with_name(name))


def labelled(*items):
    return {"labels": [["a", {"objects": [*items, 1, 2, 3]}], ["b", None], ["c", None]]}


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("fit", {"n_iter": 2.5}, "n_iter must be of type int"),
        ("fit", {"stop_reason": None}, "stop_reason must be of type str"),
        ("setting", {"hidden": 0}, "damaged"),
        ("setting", {"hidden": [[4.0, 3, 5], {"array": "array_0"}]}, "must be an integer"),
        ("setting", {"hidden": [[4, 3, 5], {"array": "absent"}]}, "it lacks 'absent'"),
        ("setting", {"labels": 0}, "labels must be of type list"),
        ("setting", {"constraints": []}, "its constraints do not suit"),
        ("setting", labelled({"tuple": {"array": "vast"}}), "is not a value that this release reads"),
        ("setting", labelled({"scalar": ["<U1", {"bytes": ["ffffffff"]}]}), "other than Unicode"),
        ("setting", labelled({"scalar": [",f4", {"bytes": ["00"]}]}), "',f4' is not a dtype"),
        ("setting", labelled(json.loads('{"objects": [' * 200 + "]}" * 200)), "nested more than 40 levels"),
        ("setting", labelled({"datetime": ["2020-01-01T00:00+00:00", "Europe"]}), "time zone 'Europe' is not known"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_header_is_refused(path, part, changes, words):
    fc.save(path, fc.cp(X, 1, observed=X.min() < X))
    arrays, header = contents(path)
    header[part] |= changes
    np.savez(path, **arrays | {"header": json.dumps(header).encode(), "vast": np.empty((10**15, 0))})
    with pytest.raises(ValueError, match=words):
        fc.load(path)


def test_an_identity_factor_is_no_longer_than_the_core(path):
    model = fc.TuckerModel(np.ones((1, 2000)), [np.ones((2, 1)), identity(2000, np.dtype(float))])
    assert is_identity(round_trip(model, path).factors[1])
    np.savez(path, **contents(path)[0] | {"factor_1": np.empty((10**12, 0))})
    with pytest.raises(ValueError, match="is empty"):
        fc.load(path)


def test_version_1_still_opens():
    """Never write these files again: they stand for those that users keep."""
    fit = fc.load(VERSION_1 / "cp_version_1.npz")
    days = np.array(["2020-01-01", "2020-02-29"], "M8[s]")
    assert_same(
        fit.labels, {"who": np.array(["Ann", "Bø", 3], object), "day": days, "nm": np.array([400, 410]), "run": None}
    )
    constraints = (fc.Box(0, None),), (fc.NonNegative(),), (), ()
    assert (fit.setting.constraints, fit.setting.loss, len(fit.starts), fit.converged) == (
        constraints,
        "gaussian",
        2,
        True,
    )
    exact = fc.outer([[1, 2, 3], [1, 2], [3, 4], [1]])
    gappy = xr.DataArray(np.where(exact == 24, -1, exact), dims=list(fit.labels))
    np.testing.assert_allclose(fc.impute(fit, gappy), exact)
    tucker = fc.load(VERSION_1 / "tucker_version_1.npz")
    assert (type(tucker).__name__, tucker.model.core.shape) == ("TuckerResult", (2, 2, 2))
    np.testing.assert_allclose(fc.to_tensor(tucker.model), np.arange(24).reshape(2, 3, 4), atol=1e-9)


def test_the_command_saves(path, capsys):
    source = path.with_name("x.npy")
    np.save(source, X)
    main([str(source), "--rank", "2", "--output", str(path)])
    np.testing.assert_array_equal(full(fc.load(path).model), full(fc.cp(X, 2).model))
    capsys.readouterr()
    for output, words in (source, "would overwrite the tensor"), (path.parent / "no" / "fit.npz", "does not exist"):
        with pytest.raises(SystemExit):
            main([str(source), "--rank", "2", "--output", str(output)])
        out, err = capsys.readouterr()
        assert (out, err.count("\n"), words in err) == ("", 1, True)
    np.testing.assert_array_equal(np.load(source), X)


def test_the_zeros_of_sparse_dask_weights_are_kept(tmp_path):
    values = planted((6, 5, 4), 2, noise=0.1)
    entries = sparse.COO(values)
    weights = sparse.COO(entries.coords, (np.arange(entries.nnz) % 7 > 0) * 1.0, entries.shape, prune=False)
    tensor = da.from_array(entries, (3, 5, 4))
    fit = fc.cp(tensor, 2, entry_weights=da.from_array(weights, -1), max_iter=3, tol=0)
    fc.save(tmp_path / "fit", fit)
    assert fc.outliers(fc.load(tmp_path / "fit"), tensor).residual.sum() == pytest.approx(fit.objective)
