"""Counts."""

import numpy as np
import pytest
import pyttb
from objectives import gradient, objective, with_gaps
from support import full, peak_bytes, planted

import fastcpd as fc

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(full((np.array([9.0, 5, 3]), [RNG.random((n, 3)) ** 3 for n in (14, 12, 10)])))


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("unit", [1, 1e-5, 1e7])
def test_a_converged_fit_is_stationary_in_any_unit(unit, gaps):
    tensor = with_gaps(COUNTS * unit, gaps)
    fit = fc.cp(tensor, 3, loss="poisson", tol=1e-13)
    assert fit.objective == pytest.approx(objective(tensor, fit.model, loss="poisson"), rel=1e-12)
    assert full(fit.model)[~np.isnan(tensor)].sum() == pytest.approx(np.nansum(tensor), rel=1e-7)
    for mode, factor in enumerate(fit.model.factors):
        slope = gradient(tensor, fit.model, mode, loss="poisson") / fit.model.weights
        assert np.abs(np.minimum(factor, slope)).max() < 1e-4
    assert any((factor == 0).any() for factor in fit.model.factors)


def test_it_does_as_well_as_pyttb():
    start = [np.random.default_rng(1).random((n, 3)) for n in COUNTS.shape]
    theirs = pyttb.cp_apr(pyttb.tensor(COUNTS * 1.0), 3, init=pyttb.ktensor(start), maxiters=100, printitn=0)[2]
    assert fc.cp(COUNTS, 3, loss="poisson", init=(None, start)).objective <= -theirs["obj"] + 1e-6 * COUNTS.sum()


def test_rank_one_is_the_product_of_the_margins():
    margins = [COUNTS.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
    found = full(fc.cp(fc.COO.from_dense(COUNTS), 1, loss="poisson", tol=1e-14).model)
    np.testing.assert_allclose(found, fc.outer(margins) / COUNTS.sum() ** 2, rtol=1e-6)


def test_a_start_that_is_zero_at_a_count_is_lifted():
    start = [np.eye(n, 3) for n in COUNTS.shape]
    fit = fc.cp(COUNTS, 3, loss="poisson", init=(None, start))
    assert fit.objective < fc.cp(COUNTS, 2, loss="poisson").objective


@pytest.mark.parametrize("tensor", [np.zeros((3, 4, 5)), fc.COO([], [], (3, 4, 5))], ids=["dense", "sparse"])
def test_no_counts_give_the_zero_model(tensor):
    fit = fc.cp(tensor, 2, loss="poisson")
    assert (fit.objective, fit.converged, full(fit.model).any()) == (0, True, False)


def test_sparse_cost_follows_the_nonzeros():
    given = fc.COO([[0] * 5, [7, 0, 9, 0, 1], [19_999] * 5], [3, 1, 5])
    peak, fit = peak_bytes(lambda: fc.cp(given, 3, loss="poisson", n_starts=3))
    np.testing.assert_allclose(fc.predict(fit.model, given.coords), given.values, rtol=1e-4)
    assert peak < 50e6


BAD = {
    r"has -1 at index \(1, 0\); loss=\"poisson\" needs counts": lambda: fc.cp([[1, 2], [-1, 0]], 1, loss="poisson"),
    r"has -2.0 at index \(1, 1\)": lambda: fc.cp(fc.COO([[1, 1]], [-2]), 1, loss="poisson"),
    "but mode 1 has Smooth": lambda: fc.cp(COUNTS, 2, loss="poisson", constraints={1: fc.Smooth(1)}),
    "zero at a cell that has a count": lambda: fc.cp(
        COUNTS, 2, loss="poisson", constraints={0: fc.Fixed(np.eye(14, 2))}
    ),
    "loss must be one of": lambda: fc.cp(planted((3, 3), 1), 1, loss="huber"),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_counts(words):
    with pytest.raises(ValueError, match=words):
        BAD[words]()


def test_a_hidden_negative_value_is_no_error():
    given = np.where(COUNTS == 1, -9, COUNTS)
    assert fc.cp(given, 2, loss="poisson", observed=given >= 0).converged


@pytest.mark.parametrize("seed", [14, 122, 146, 152, 157, 238, 248, 294, 527, 767, 1029, 1912])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_spare_components_do_not_overflow_on_missing_cells(seed):
    rng = np.random.default_rng(seed)
    shape, rank = rng.integers(2, 7, rng.integers(2, 4)), int(rng.choice([3, 5, 9, 17]))
    counts = (rng.poisson(rng.choice([0.3, 2]), shape) * 10 ** rng.uniform(-3, 3)).astype("f4" if seed % 4 else "f8")
    share = rng.choice([0, 0.3, 0.8])
    counts.flat[1:] = np.where(rng.random(counts.size - 1) < share, np.nan, counts.flat[1:])
    for tensor in counts, fc.COO.from_dense(counts):
        fit = fc.cp(tensor, rank, loss="poisson")
        assert full(fit.model).max() < 1e9 * np.nansum(counts)
        assert fit.objective == pytest.approx(
            objective(counts, fit.model, loss="poisson"), abs=1e-4 * np.nansum(counts, dtype=float)
        )
