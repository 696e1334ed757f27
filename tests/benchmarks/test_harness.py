"""The benchmarks' method: equal tries, the peers' recorded runs, the race, and what asv is given."""

import collections
import json
import types
from pathlib import Path

import numpy as np
import pytest
import tensorly
from tensorly.decomposition import _cp

from benchmarks.fits import tucker
from benchmarks.harness import racing, solvers, timing
from benchmarks.harness.data import load
from benchmarks.harness.suite import Suite, figure


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when told. `clock.trial(name, seconds)` takes that long, and `clock.calls` counts."""
    clock = types.SimpleNamespace(now=0.0, calls=collections.Counter())

    def spend(name, seconds):
        clock.calls[name] += 1
        clock.now += seconds
        return seconds

    clock.trial = lambda name, seconds: lambda: spend(name, seconds)
    monkeypatch.setattr(timing, "TINY", False)
    for module in timing, racing:
        monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=lambda: clock.now, sleep=lambda _: None))
    return clock


@pytest.mark.parametrize(("theirs", "tries"), [(1e-5, 200), (0.04, 4), (0.9, 2)])
@pytest.mark.parametrize("ours", [1e-6, 2.0])
def test_both_sides_get_a_warm_up_and_the_same_number_of_tries(clock, ours, theirs, tries):
    peers = {"slower": clock.trial("slower", 2 * theirs), "fastest": clock.trial("fastest", theirs)}
    assert timing.compare(clock.trial("ours", ours), peers) == (ours, "fastest", theirs / ours)
    assert clock.calls == dict.fromkeys(["ours", "slower", "fastest"], 1 + tries)


def test_where_a_peer_has_one_long_try_we_have_one_too(clock):
    ours = iter([9.0, 0.2, 0.1])  # the first compiles
    assert timing.compare(ours.__next__, {"peer": clock.trial("peer", 3.0)}).speedup == 3.0 / 0.2
    assert clock.calls == {"peer": 1}


def test_an_outclassed_peer_is_called_once_but_a_cold_one_can_still_win(clock):
    cold = iter([0.015] + [0.0005] * 200)
    peers = {"slow": clock.trial("slow", 0.5), "cold": cold.__next__, "warm": clock.trial("warm", 0.001)}
    assert timing.fastest_peer(peers)[:2] == ("cold", 0.0005)
    assert clock.calls["slow"] == 1


def test_a_race_is_to_the_worse_final_objective_and_trusts_models_over_histories(clock):
    """A model here is its own objective. Ours are 8, 4, 2, 1, though our history claims 2 after the second sweep."""

    def fit(_, sweeps):
        clock.now += 0.01 * sweeps
        return types.SimpleNamespace(model=16 / 2**sweeps, history=np.array([8, 2, 2, 1])[:sweeps])

    def peer(name, seconds):
        def record(_, sweeps):
            clock.trial(name, seconds * sweeps)()
            return [racing.Point(seconds * count, model) for count, model in enumerate([9, 3, 3, 3][:sweeps], 1)]

        return record

    peers = {"slow": peer("slow", 5), "fast": peer("fast", 0.3), "gives up": lambda *_: []}
    row, finals = racing.race(fit, peers, "abc", 4, float, lambda worse: worse)
    assert row == pytest.approx({"ms": 30, "sweeps": 3, "peer": "fast", "speedup": 0.6 / 0.03})
    assert np.array_equal(finals, [[1, 3], [1, 3]])
    assert clock.calls["slow"] == 1


@pytest.mark.parametrize("label", ["7x6x5 r2", "7x6x5 r2 nonneg", "7x6x5 r2 S"])
def test_a_recorded_run_has_the_error_after_each_sweep(label):
    case = load(label)
    start, score = case.factors(), racing.squared_error_on(case.tensor)
    peers = solvers.dense_peers(case)
    for name, peer in peers.items():
        points = peer.record(start, 4)
        plain = peer if case.nonnegative else peers["TensorLy"]  # every plain ALS makes the same iterates
        expected = [np.sum((case.tensor - tensorly.cp_to_tensor(plain.fit(start, n))) ** 2) for n in range(1, 5)]
        assert [point.objective or score(point.model) for point in points] == pytest.approx(expected, 1e-9), name


@pytest.mark.parametrize("peer", [tucker.pyttb_recorder, tucker.tensorly_recorder])
def test_a_recorded_tucker_run_has_the_factors_after_each_sweep(peer):
    tensor = load("9x8x7 r1").tensor
    record = peer(tensor, [2, 2, 2], "random")
    points = record(0, 3)
    assert len(points) == 3
    for sweeps, point in enumerate(points, 1):
        for factor, expected in zip(point.model[1], record(0, sweeps)[-1].model[1], strict=True):
            np.testing.assert_allclose(factor @ factor.T, expected @ expected.T, atol=1e-9)


def test_masked_tensorly_never_takes_its_slow_path(monkeypatch):
    """On that path it forms the model through `cp_to_tensor(..., mask=...)`."""
    case, masks, original = load("7x6x5 r2"), [], tensorly.cp_to_tensor

    def watched(model, mask=None):
        masks.append(mask)
        return original(model, mask=mask)

    monkeypatch.setattr(tensorly, "cp_to_tensor", watched)
    monkeypatch.setattr(_cp, "cp_to_tensor", watched)
    solvers.masked_tensorly(np.where(case.tensor < 0.2, np.nan, case.tensor))["TensorLy"].fit(case.factors(), 3)
    assert masks == [None] * 3


def test_asv_installs_the_bench_extra_and_no_list_of_its_own():
    config = json.loads((Path(__file__).parents[2] / "asv.conf.json").read_text("utf-8"))
    assert config["install_command"] == ["in-dir={env_dir} python -m pip install {wheel_file}[bench]"]
    assert "matrix" not in config


def test_asv_measures_a_case_once_for_all_its_figures(tmp_path):
    measured = []

    class Two(Suite):
        cases = "a", "b"
        track_ours = figure("ours")
        track_ratio = figure(lambda row: row["theirs"] / row["ours"])

        def measure(self, label):
            measured.append(label)
            return {"ours": 2, "theirs": 6}

    for label in "ab":
        for track, expected in (Two.track_ours, 2), (Two.track_ratio, 3):
            suite = Two()
            suite.setup(tmp_path, label)
            assert track(suite, tmp_path, label) == expected
    assert measured == ["a", "b"]
