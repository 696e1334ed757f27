"""core_consistency, match and outliers."""

import itertools

import numpy as np
import pytest
from support import full, peak_bytes, planted
from tlviz import factor_tools, model_evaluation
from tlviz import outliers as peer_outliers

import fastcpd as fc


def near_model(shape, rank, seed=0):
    """A model in normal form, and data that it nearly describes."""
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((length, rank)) for length in shape]
    model = fc.CPModel(1 + rng.random(rank), [factor / np.linalg.norm(factor, axis=0) for factor in factors])
    return model, full(model) + 0.05 * rng.standard_normal(shape)


def known_cells(x):
    return fc.COO(np.argwhere(x == x), x[x == x], x.shape)


@pytest.mark.parametrize(
    ("shape", "rank"), [((7, 6, 5), 3), ((6, 5), 2), ((5, 4, 6, 3), 3), ((2, 8, 7), 4), ((70, 50, 45), 17)]
)
def test_core_consistency_is_tlvizs(shape, rank):
    model, x = near_model(shape, rank)
    expected = model_evaluation.core_consistency(model, x)
    rescaled = model.weights / 6, [*model.factors[:-2], -2 * model.factors[-2], -3 * model.factors[-1]]
    assert expected < 99.99
    for tensor, given in (x, model), (np.asfortranarray(x), rescaled), (fc.COO.from_dense(x), model):
        assert fc.core_consistency(tensor, given) == pytest.approx(expected, abs=1e-8)


def test_core_consistency_fills_missing_cells_from_the_model():
    model, x = near_model((7, 6, 5), 3)
    known = np.random.default_rng(1).random(x.shape) < 0.7
    gappy = np.where(known, x, np.nan)
    expected = pytest.approx(model_evaluation.core_consistency(model, np.where(known, x, full(model))), abs=1e-9)
    assert fc.core_consistency(gappy, model) == expected
    assert fc.core_consistency(np.where(known, x, np.inf), model, observed=known) == expected
    assert fc.core_consistency(np.ma.array(x, mask=~known), model) == expected
    assert fc.core_consistency(fc.COO.from_dense(gappy), model) == expected
    assert fc.core_consistency(known_cells(gappy), model, observed="stored") == expected
    fit = fc.cp(x, 3, observed=known)
    assert fc.core_consistency(x, fit) == fc.core_consistency(gappy, fit.model) != fc.core_consistency(x, fit.model)


def test_dorrit_has_the_published_core_consistency(data_folder):
    x = np.load(data_folder / "dense" / "dorrit_mixtures.npy")
    fit = fc.cp(x, 4, constraints=fc.NonNegative(), n_starts=3)
    assert fc.core_consistency(x, fit.model) == pytest.approx(98, abs=1)


def test_sparse_data_is_never_made_dense():
    block, length = planted((6, 5, 4), 2, noise=0.1), 3000
    x = fc.COO(np.argwhere(block) * 500, block.ravel(), [length] * 3)
    fit = fc.cp(x, 2)
    peak, (core, found) = peak_bytes(lambda: (fc.core_consistency(x, fit), fc.outliers(fit, x)))
    assert peak < length**2
    small = fit.model.weights, [factor[::500][:n] for factor, n in zip(fit.model.factors, block.shape, strict=True)]
    assert core == pytest.approx(model_evaluation.core_consistency(small, block))
    np.testing.assert_allclose(found.residual[::500], np.square(block - full(small)).sum(axis=(1, 2)), rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_match_is_optimal_and_tlvizs(seed):
    a, b = near_model((4, 3, 3), 5, seed)[0], near_model((4, 3, 3), 5, seed + 10)[0]
    found, likeness = fc.match(a, b), np.abs(np.prod([p.T @ q for p, q in zip(a[1], b[1], strict=True)], axis=0))
    score, order = factor_tools.factor_match_score(a, b, consider_weights=False, return_permutation=True)
    assert found.score == pytest.approx(score)
    assert found.score == pytest.approx(max(likeness[range(5), p].mean() for p in itertools.permutations(range(5))))
    assert found.permutation.tolist() == list(order)


def test_match_is_blind_to_order_sign_and_scale():
    model, order = near_model((6, 5, 4), 4)[0], np.array([2, 0, 3, 1])
    other = None, [factor[:, order] * [1e200, -1, 1e-200, -5] for factor in model.factors]
    score, permutation = fc.match(model, other)
    assert (score, order[permutation].tolist()) == (pytest.approx(1), [0, 1, 2, 3])
    fewer = None, [factor[:, [3, 1]] for factor in model.factors]
    assert fc.match(fewer, model).permutation.tolist() == [3, 1, 0, 2]
    assert (fc.match(model, fewer).score, fc.match(model, fewer).permutation.tolist()) == (pytest.approx(1), [1, 0])
    assert fc.match(model, (None, [0 * factor for factor in model.factors])).score == 0


@pytest.mark.parametrize("mode", [0, 1, -1])
def test_outliers_are_tlvizs(mode):
    x = planted((9, 8, 7), 2, noise=0.1, signed=True)
    fit = fc.cp(x, 2)
    residual = peer_outliers.compute_slabwise_sse(full(fit.model), x, normalise=False, mode=mode % 3)
    for tensor in x, fc.COO.from_dense(x):
        found = fc.outliers(fit, tensor, mode)
        np.testing.assert_allclose(found.leverage, peer_outliers.compute_leverage(fit.model.factors[mode]))
        np.testing.assert_allclose(found.residual, residual)


def test_outliers_count_only_known_cells():
    x = planted((9, 8, 7), 2, noise=0.1, signed=True)
    known = np.random.default_rng(1).random(x.shape) < 0.8
    gappy = np.where(known, x, np.nan)
    for tensor, options in (gappy, {}), (x, {"entry_weights": 3 * known}), (known_cells(gappy), {"observed": "stored"}):
        fit = fc.cp(tensor, 2, **options)
        expected = np.nansum(np.square(gappy - full(fit.model)), axis=(0, 2)) * (3 if "entry_weights" in options else 1)
        np.testing.assert_allclose(fc.outliers(fit, tensor, 1).residual, expected)


def test_leverage_of_dependent_columns_sums_to_their_rank():
    x = planted((2, 8, 7), 3, signed=True)
    np.testing.assert_allclose(fc.outliers(fc.cp(x, 3, max_iter=5, tol=0), x).leverage, [1, 1])
    assert not fc.outliers(fc.cp(0 * x, 2), 0 * x).leverage.any()


def test_bad_input():
    model, x = near_model((4, 3, 2), 2)
    fit, infinite = fc.cp(x, 1), np.where(x == x[1, 2, 0], np.inf, x)
    for call, error, words in [
        (lambda: fc.core_consistency(x[1:], model), ValueError, r"shape \(3, 3, 2\), but model has shape"),
        (lambda: fc.core_consistency(infinite, model), ValueError, r"inf at index \(1, 2, 0\)"),
        (lambda: fc.core_consistency(x, (np.ones((2, 2, 2)), model.factors)), TypeError, "not a Tucker model"),
        (lambda: fc.match(model, (None, model.factors[:2])), ValueError, "model_b has shape"),
        (lambda: fc.match(([1, np.nan], model.factors), model), ValueError, "model_a has values that are not finite"),
        (lambda: fc.outliers(model, x), TypeError, "the result of cp"),
        (lambda: fc.outliers(fit, infinite), ValueError, r"inf at index \(1, 2, 0\)"),
        (lambda: fc.outliers(fit, x, 3), ValueError, "out of range"),
    ]:
        with pytest.raises(error, match=words):
            call()
