"""What `converged` and `diverged` mean."""

import warnings

import numpy as np
import pytest
import scipy.special
from support import full, planted

import fastcpd as fc
from fastcpd import solvers
from fastcpd.solvers.cp.degeneracy import cancelling_group


def border_rank_two(noise):
    """Of rank 3, but a limit of tensors of rank 2, so that it has no best fit of that rank."""
    rng = np.random.default_rng(0)
    pairs = [np.linalg.qr(rng.standard_normal((length, 2)))[0] for length in (8, 7, 6)]
    tensor = full((np.ones(3), [pair[:, np.eye(3, dtype=int)[mode]] for mode, pair in enumerate(pairs)]))
    return tensor + noise * rng.standard_normal(tensor.shape)


def test_a_flat_objective_is_not_enough():
    problem = solvers.LeastSquares(planted((9, 8, 7), 2, noise=0.1), 2)
    start = solvers.initial_state(problem, "random")
    start = start._replace(objective=problem.evaluate(start))
    rules = solvers.converged(problem, 1e-8), solvers.stationary(problem, 1e-8)
    assert [solvers.run(lambda state: state, start, [rule]).stop_reason for rule in rules] == ["converged", "stalled"]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize("share_missing", [0, 0.2])
def test_a_converged_fit_has_nothing_left_to_gain(loss, dtype, share_missing):
    rng = np.random.default_rng(0)
    counts = rng.poisson(1000 * planted((15, 14, 13), 3)).astype(dtype)
    counts[rng.random(counts.shape) < share_missing] = np.nan
    fit = fc.cp(counts, 3, loss=loss, init="random")
    again = fc.cp(counts.astype("f8"), 3, loss=loss, init=fit.model, tol=0, max_iter=300)
    assert fit.converged
    assert fc.match(fit.model, again.model).score > 1 - 1e-5


@pytest.mark.parametrize("background", [1e2, 1e4, 1e6])
def test_a_background_does_not_loosen_the_test_for_counts(background):
    rng = np.random.default_rng(0)
    rates = background + 30 * np.sqrt(background) * planted((20, 18, 16), 2)
    counts = rng.poisson(rates)
    fit = fc.cp(counts, 3, loss="poisson")
    found, true = (scipy.special.kl_div(counts, each).sum() for each in (full(fit.model), rates))
    assert fit.converged
    assert found < true


def test_a_group_can_cancel_where_no_pair_does():
    angles = 2 * np.pi * np.arange(3) / 3
    components = np.block([[np.c_[np.cos(angles), np.sin(angles)], np.full((3, 1), 0.01)], [0, 0, 5]])
    products = components @ components.T
    cancellation, members = cancelling_group(products)
    assert products.min() > -0.85
    assert (members, cancellation) == ([0, 1, 2], pytest.approx(3.0003 / 0.03**2))
    assert cancelling_group(np.abs(products)) == (1, [])


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("init", ["auto", "random"])
def test_a_diverging_fit_stops_early_and_names_its_cures(noise, init):
    tensor = border_rank_two(noise)
    with pytest.warns(fc.DegeneracyWarning, match=r"components 0 and 1 cancel.*stopped.*Ridge") as caught:
        fit = fc.cp(tensor, 2, init=init)
    assert (fit.stop_reason, fit.converged, len(caught)) == ("diverged", False, 1)
    assert fit.n_iter < 200
    assert fc.cp(tensor, 2, init=init, constraints=fc.Ridge(0.1)).converged


def test_a_degenerate_fit_is_not_advised_to_run_longer():
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert fc.cp(border_rank_two(0), 2, max_iter=3).stop_reason == "max_iter"
    assert [each.category for each in caught] == [fc.DegeneracyWarning]
    assert "max_iter" not in str(caught[0].message)
