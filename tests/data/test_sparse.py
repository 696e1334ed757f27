"""Kernels and fits on sparse tensors."""

import naive
import numpy as np
import pytest
import pyttb
from hypothesis import given
from hypothesis import strategies as st
from support import (
    as_if_large,
    assert_close,
    draw_array,
    draw_factors,
    floats,
    full,
    generators,
    part_counts,
    peak_bytes,
    ranks,
    shapes,
    true_error,
)

import fastcpd as fc
from fastcpd.kernels.sparse.mttkrp import even_cuts

BOTH = pytest.mark.parametrize("constraints", [None, fc.NonNegative()], ids=["free", "nonnegative"])
HUGE = fc.COO([[0, 5, 99_999, 7], [3, 5, 0, 99_999], [3, 6, 1, 2]], [1, 2, 4], (10**5,) * 4)


def draw_sparse(rng, shape, dtype=np.float64):
    """Anything from empty to full, with some slices empty and some heavy."""
    chance = rng.choice([0, 0.1, 1, 9]) * fc.outer([rng.choice([0, 0.3, 1, 1, 1], length) for length in shape])
    return draw_array(rng, shape, dtype) * (rng.random(shape) < chance)


def blocks(shape, rank, seed=0):
    """An exact nonnegative model whose factors are mostly zero."""
    rng = np.random.default_rng(seed)
    return full((np.ones(rank), [rng.random((length, rank)) * (rng.random((length, rank)) < 0.3) for length in shape]))


@given(shapes(), ranks, floats, floats, st.booleans(), part_counts, generators)
def test_mttkrp(shape, rank, dtype, factor_dtype, weighted, parts, rng):
    dense, factors = draw_sparse(rng, shape, dtype), draw_factors(rng, shape, rank, factor_dtype)
    tensor, weights = fc.COO.from_dense(dense), rng.random(rank) if weighted else None
    for mode in range(len(shape)):
        with as_if_large(parts):
            found = fc.mttkrp(tensor, factors, mode, weights)
        assert_close(found, naive.mttkrp(dense, factors, mode, weights), np.result_type(dtype, factor_dtype))


@pytest.mark.parametrize("rank", [3, 16, 37])
def test_a_large_skewed_tensor_against_pyttb_and_bit_for_bit(rank):
    rng, shape = np.random.default_rng(0), (3000, 2, 500, 1)
    coords = (rng.random((100_000, 4)) ** 8 * shape).astype(int)
    tensor, factors = fc.COO(coords, rng.random(len(coords)), shape), draw_factors(rng, shape, rank)
    theirs = pyttb.sptensor(np.array(tensor.coords), np.array(tensor.values)[:, None], shape)
    for mode in range(4):
        assert_close(fc.mttkrp(tensor, factors, mode), theirs.mttkrp(factors, mode))
        np.testing.assert_array_equal(fc.mttkrp(tensor, factors, mode), fc.mttkrp(tensor, factors, mode))


@pytest.mark.parametrize("counts", [[16000], [8000, 8000], [1, 0, 0, 15990, 9], [16] * 1000])
def test_sixteen_threads_get_even_shares(counts):
    shares = np.diff(even_cuts(np.cumsum([0, *counts]), 16)[:, 1])
    assert (shares.sum(), len(shares)) == (16000, 16)
    assert shares.max() < 1020


@given(shapes(1), st.sampled_from("FC"), floats, generators)
def test_unfold_and_fold(shape, order, dtype, rng):
    dense = draw_sparse(rng, shape, dtype)
    for mode in range(len(shape)):
        matrix = fc.unfold(fc.COO.from_dense(dense), mode, order)
        np.testing.assert_array_equal(matrix.to_dense(), naive.unfold(dense, mode, order), strict=True)
        np.testing.assert_array_equal(fc.fold(matrix, mode, shape, order).to_dense(), dense, strict=True)


@given(shapes(1), st.none() | st.integers(1, 20), floats, generators)
def test_mode_dot(shape, height, dtype, rng):
    dense = draw_sparse(rng, shape, dtype)
    for mode, length in enumerate(shape):
        matrix = draw_array(rng, (height, length) if height else (length,), dtype)
        found = fc.mode_dot(fc.COO.from_dense(dense), matrix, mode)
        assert_close(np.asarray(found), naive.mode_dot(dense, matrix, mode), dtype)


def test_a_shape_whose_product_overflows():
    ones = [np.ones((length, 2)) for length in HUGE.shape]
    assert fc.mttkrp(HUGE, ones, 0)[[0, 3, 4], 0].tolist() == [1, 6, 0]
    assert fc.mode_dot(HUGE, ones[0].T, 0).nnz == 6
    assert fc.multi_mode_dot(HUGE, ones, transpose=True).to_dense().ravel().tolist() == [7] * 16
    assert fc.unfold(HUGE, 1).shape == (10**5, 10**15)
    for init in ("auto", "svd"):
        np.testing.assert_allclose(fc.predict(fc.cp(HUGE, 3, init=init).model, HUGE.coords), HUGE.values, atol=1e-6)


@given(shapes(2, 5), st.integers(1, 3), st.booleans(), part_counts, generators)
@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
def test_the_iterates_are_those_of_the_dense_tensor(shape, rank, bounded, parts, rng):
    shape = tuple(length + 4 for length in shape)  # long enough for the model to be unique
    dense = rng.standard_normal(shape) * (rng.random(shape) < 0.6)
    init = None, [rng.random((length, rank)) for length in shape]
    options = {"init": init, "constraints": fc.NonNegative() if bounded else None, "tol": 0, "max_iter": 5}
    with as_if_large(parts):
        found, expected = (fc.cp(tensor, rank, **options) for tensor in (fc.COO.from_dense(dense), dense))
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-9)
    assert found.rel_error == pytest.approx(true_error(dense, found.model), abs=1e-12)


@BOTH
@pytest.mark.parametrize("init", ["auto", "random", "svd"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_exact_data(constraints, init, dtype):
    dense = blocks((300, 40, 30), 4).astype(dtype)
    fit = fc.cp(fc.COO.from_dense(dense), 4, constraints=constraints, init=init, n_starts=3)
    assert (fit.converged, fit.model.weights.dtype) == (True, dtype)
    assert fit.rel_error < 1e-6
    assert fit.rel_error == pytest.approx(true_error(dense, fit.model), abs=1e-7)


@pytest.mark.parametrize("shape", [(1000, 1000), (2, 700, 700), (200_000, 5), (20_000, 50)])
def test_equal_counts_do_not_bias_the_error_or_delay_the_stop(shape):
    ones = np.ones(shape)
    for tensor in (ones, fc.COO.from_dense(ones)):
        fit = fc.cp(tensor, 1, max_iter=100)
        assert fit.rel_error == pytest.approx(true_error(ones, fit.model), abs=1e-7)
        assert fit.converged


def test_the_svd_start_is_that_of_the_dense_tensor():
    dense = blocks((300, 40, 30), 3)
    found, expected = (fc.cp(x, 3, init="svd", max_iter=0).model.factors for x in (fc.COO.from_dense(dense), dense))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.abs(ours.T @ theirs).max(axis=0), 1, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fc.cp(fc.COO([[0, 0], [2, 1]], [1, np.inf]), 1), r"inf at index \(2, 1\)"),
        (lambda: fc.cp(fc.COO([[0, 0], [2, 1]], [np.nan, np.inf]), 1), r"inf at index \(2, 1\)"),
        (lambda: fc.cp(fc.COO([[0]], [1]), 1), "2 or more modes"),
        (lambda: fc.unfold(fc.COO([], [], (2**40,) * 3), 0), "more than an index can count"),
        (lambda: fc.unfold(HUGE, 0, out=np.empty(1)), "out cannot be used with a sparse tensor"),
        (lambda: fc.mttkrp(fc.COO([[0, 5]], [1]), [np.ones((1, 2))] * 2, 0), r"factors\[1\] has 1 rows"),
        (lambda: fc.mttkrp(fc.COO([[10**14, 0]], [1]), [None, np.ones((1, 2))], 0), "the result needs"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_factors_too_large_for_memory_are_refused_before_any_allocation():
    tensor = fc.COO([[0, 0, 0]], [1], (10**12, 10**9, 5))

    def refuse():
        with pytest.raises(ValueError, match=r"a fit of rank 8 to shape .* needs [\d,]+ GB"):
            fc.cp(tensor, 8)

    assert peak_bytes(refuse)[0] < 10**6
