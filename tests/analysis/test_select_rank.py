import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from support import full, peak_bytes, planted
from tqdm.auto import tqdm

import fastcpd as fc
from fastcpd.analysis.rank import scan as rank_scan
from fastcpd.analysis.rank.holdout import hold_out, losses
from fastcpd.data.in_memory import observe

X = planted((14, 12, 10), 3, noise=0.1, signed=True)
doubts_allowed = pytest.mark.filterwarnings("ignore::fastcpd.WeakEvidenceWarning")


def test_amino(amino_path):
    assert fc.select_rank(np.load(amino_path), range(1, 7)).rank == 3


def test_dorrit(data_folder):
    x = np.load(data_folder / "dense" / "dorrit_mixtures.npy")
    assert fc.select_rank(x, range(1, 7), constraints=fc.NonNegative()).rank == 4


@pytest.mark.parametrize(("rank", "missing", "signed"), [(2, 0.2, True), (5, 0.2, False), (8, 0, False)])
def test_planted(rank, missing, signed):
    x = planted((20, 18, 16), rank, seed=rank, noise=0.1, signed=signed)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    assert fc.select_rank(x, range(rank - 1, rank + 3), n_starts=3).rank == rank


def test_noise_is_recognised_at_the_highest_rank_even_if_the_core_is_inconsistent():
    scan = fc.select_rank(planted((10, 9, 8, 7), 5, noise=0.1), [3, 4, 5])
    assert scan.table.core_consistency[-1] < 0
    assert (scan.rank, scan.doubts) == (5, ())


@pytest.mark.parametrize(
    "tensor",
    [
        planted((8, 7, 6), 3),
        planted((30, 20), 3, noise=0.1, signed=True),
        X.astype(np.float32),
        1e200 * X,
        fc.COO.from_dense(X),
    ],
    ids=["exact", "matrix", "float32", "huge", "sparse"],
)
def test_kinds_of_data(tensor):
    assert fc.select_rank(tensor, range(2, 5), n_starts=3).rank == 3


def test_the_table_describes_the_fits():
    scan = fc.select_rank(X, [4, 2, 3, 2], n_starts=3, rng=5)
    assert pd.DataFrame(scan.table)["rank"].tolist() == list(scan.fits) == [2, 3, 4]
    with pytest.warns(fc.WeakEvidenceWarning):  # alone, a rank shares its compression with no other
        alone = fc.select_rank(X, [3], n_starts=3, rng=5).fits[3]
    assert scan.fits[3].objective == pytest.approx(alone.objective, rel=1e-9)
    np.testing.assert_array_equal(full(alone.model), full(fc.cp(X, 3, n_starts=3, rng=5).model))
    for row, fit in zip(scan.table, scan.fits.values(), strict=True):
        runner_up = sorted(fit.starts, key=lambda start: start.objective)[1]
        assert (row.rel_error, row.core_consistency) == (fit.rel_error, fc.core_consistency(X, fit))
        assert row.agreement == pytest.approx(fc.match(fit, runner_up.model).score)
    assert scan.table.held_out_error[1] == pytest.approx(0.1, rel=0.3)
    assert [line[:4] for line in repr(scan).splitlines() if "recommended" in line] == ["   3"]
    assert repr(scan) == repr(fc.select_rank(X, [2, 3, 4], n_starts=3, rng=5))


@pytest.mark.parametrize(
    ("tensor", "ranks", "options", "words"),
    [
        (np.random.default_rng(0).standard_normal((12, 11, 10)), [1, 2, 3], {}, "hardly predicts"),
        (X, [1, 2], {}, "rank 3 was not tried"),
        (X, [3, 4], {}, "rank 2 was not tried"),
        (X, [2, 3], {"max_iter": 3}, "did not converge"),
        (X, [2, 3], {"max_time": 0}, "did not converge"),
        (X, [2, 3], {"callback": lambda state: state.n_iter == 2}, "did not converge"),
    ],
)
def test_weak_evidence_is_said_to_be_so(tensor, ranks, options, words):
    with pytest.warns(fc.WeakEvidenceWarning, match=words) as caught:
        scan = fc.select_rank(tensor, ranks, **options)
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert words in repr(scan)


@doubts_allowed
def test_a_degenerate_rank_is_passed_over():
    a, b = np.random.default_rng(0).standard_normal((2, 8))
    border = fc.outer([a, a, b]) + fc.outer([a, b, a]) + fc.outer([b, a, a])  # has no best rank-2 fit
    scan = fc.select_rank(border, [1, 2], n_starts=2)
    assert scan.table.degeneracy[1] > 0.9
    assert scan.table.held_out_error[1] < 0.1 * scan.table.held_out_error[0]
    assert scan.rank == 1


@doubts_allowed
def test_only_the_leading_starts_outlast_the_heat(monkeypatch):
    monkeypatch.setattr(fc.solvers, "leap", lambda problem, update, tol: fc.solvers.extrapolate(problem, update))
    x, slow = planted((10, 9, 8), 6, noise=0.01), {"init": "random"}
    fit, heat = fc.select_rank(x, [6], **slow).fits[6], fc.cp(x, 6, n_starts=5, max_iter=50, tol=0, **slow)
    leaders = np.argsort([start.objective for start in heat.starts])[:2]
    assert [start.n_iter > 50 for start in fit.starts] == [number in leaders for number in range(5)]
    assert (fit.converged, len(fit.history), fit.history[-1]) == (True, fit.n_iter, fit.objective)
    assert (np.diff(fit.history) <= 0).all()
    assert fit.objective == pytest.approx(fc.cp(x, 6, n_starts=5, **slow).objective)
    assert [start.n_iter for start in fc.select_rank(x, [6], tol=0, max_iter=60).fits[6].starts] == [60] * 5


@doubts_allowed
def test_an_empty_slice_is_named_once():
    with pytest.warns(fc.UnobservedWarning, match="mode 2, slice 0") as caught:
        fc.select_rank(np.where(np.arange(10) > 0, X, np.nan), [2, 3], n_starts=2)
    assert len(caught) == 1


def test_options_reach_the_fits():
    known = np.random.default_rng(1).random(X.shape) < 0.8
    weights, start = np.linspace(1, 1.2, 10)[None, None], fc.cp(X, 3).model
    options = {"observed": known, "entry_weights": weights, "constraints": {0: fc.Ridge(0.01)}, "n_starts": 2}
    scan = fc.select_rank(np.asfortranarray(np.where(known, X, 1e6)), [2, 3, 4], init=start, **options)
    assert scan.rank == 3
    assert scan.fits[3].starts[0].n_iter == fc.cp(X, 3, init=start, **options).starts[0].n_iter
    np.testing.assert_allclose(fc.impute(scan.fits[3], X)[~known], full(scan.fits[3].model)[~known])


def test_sparse_counts():
    rng = np.random.default_rng(2)
    counts = rng.poisson(0.3 * full((np.ones(3), [rng.gamma(0.5, 1, (length, 3)) for length in (30, 25, 20)])))
    assert fc.select_rank(fc.COO.from_dense(counts), range(2, 5), loss="poisson", n_starts=3).rank == 3


@doubts_allowed
def test_sparse_data_is_never_made_dense():
    x = fc.COO(np.argwhere(X) * 200, X.ravel(), [3000] * 3)
    peak, scan = peak_bytes(lambda: fc.select_rank(x, [2, 3], n_starts=2))
    assert peak < 3000**2
    assert scan.rank == 3


def test_held_out_cells_are_known_hidden_and_scored():
    x = np.where(np.random.default_rng(1).random(X.shape) < 0.5, X, np.nan)
    before, held, model = x.copy(), hold_out(observe(x), 0.2, np.random.default_rng(0)), fc.cp(X, 2).model
    hidden = np.isnan(held.rest.tensor) & ~np.isnan(x)
    np.testing.assert_array_equal(x, before)
    np.testing.assert_array_equal(held.coords, np.argwhere(hidden))
    assert hidden.sum() == pytest.approx(0.1 * X.size, rel=0.2)
    expected = np.square(X - full(model))[hidden] / np.square(X[hidden]).sum()
    np.testing.assert_allclose(losses(held, model, "gaussian"), expected)


def test_the_zeros_of_a_sparse_tensor_count_in_the_held_out_error():
    x = np.where(X > 0, X, 0)
    fit, held = fc.cp(x, 2), hold_out(observe(fc.COO.from_dense(x)), 0.9999, np.random.default_rng(0))
    assert losses(held, fit.model, "gaussian").sum() == pytest.approx(fit.rel_error**2)


def test_there_is_one_bar(capsys, monkeypatch):
    bars = []
    monkeypatch.setattr(tqdm, "__enter__", lambda bar: bars.append(bar) or bar)
    fc.select_rank(X, [2, 3], n_starts=2, progress=True)
    assert [bar.total for bar in bars] == [4]
    assert "fit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ranks", "options", "error", "words"),
    [
        (4, {}, TypeError, r"such as range\(1, 7\)"),
        ([], {}, ValueError, "ranks is empty"),
        (range(3), {}, ValueError, "at least 1, not 0"),
        ([1], {"holdout": 1}, ValueError, "between 0 and 1"),
        ([1], {"holdout": 1e-9}, ValueError, "too few known cells"),
        ([1], {"init": (None, [np.ones((n, 2)) for n in X.shape])}, ValueError, "init has rank 2"),
        ([1], {"callback": 3, "progress": True}, TypeError, "callback must be callable"),
        ([1], {"starts": 3}, TypeError, "starts"),
    ],
)
def test_bad_input(ranks, options, error, words):
    with pytest.raises(error, match=words):
        fc.select_rank(X, ranks, **options)


def test_the_fit_that_tests_for_noise_obeys_the_callback_and_the_time_limit():
    def at_rank_4(state):
        return len(state.model.weights) == 4

    assert fc.select_rank(X, [2, 3]).doubts == ()
    with pytest.warns(fc.WeakEvidenceWarning, match="rank 4 was not tried"):
        fc.select_rank(X, [2, 3], callback=at_rank_4)
    with mock.patch.object(rank_scan, "cp", wraps=fc.cp, __kwdefaults__=fc.cp.__kwdefaults__) as cp:
        fc.select_rank(X, [2, 3], max_time=1e4)
    assert max(call.kwargs["max_time"] for call in cp.call_args_list if call.args[1] == 4) < 1e4


def test_scans_in_threads_leave_the_warning_filters_alone():
    tensor, before = planted((12, 11, 10), 2, noise=0.05, signed=True), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda seed: fc.select_rank(tensor, [1, 2, 3], rng=seed).rank, range(8))) == {2}
    assert [entry for entry in warnings.filters if entry not in before and issubclass(entry[2], UserWarning)] == []
