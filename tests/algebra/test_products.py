import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    as_if_large,
    assert_close,
    draw_array,
    draw_factors,
    floats,
    generators,
    layouts,
    part_counts,
    ranks,
    shapes,
)

import fastcpd as fc


@given(shapes(1), floats, layouts, part_counts, generators)
def test_outer(shape, dtype, layout, parts, rng):
    vectors = [draw_array(rng, (length,), dtype, layout) for length in shape]
    with as_if_large(parts):
        assert_close(fc.outer(vectors), naive.outer(vectors), dtype)


@given(shapes(1, 4, 30), floats, layouts, part_counts, generators)
def test_kron(heights, dtype, layout, parts, rng):
    matrices = [draw_array(rng, (height, rng.integers(1, 4)), dtype, layout) for height in heights]
    with as_if_large(parts):
        assert_close(fc.kron(matrices), naive.kron(matrices), dtype)


@given(shapes(1), ranks, floats, st.booleans(), part_counts, generators)
def test_khatri_rao(shape, rank, dtype, weighted, parts, rng):
    matrices, weights = draw_factors(rng, shape, rank, dtype), rng.random(rank) if weighted else None
    with as_if_large(parts):
        assert_close(fc.khatri_rao(matrices, weights), naive.khatri_rao(matrices, weights), dtype)


def test_weights_apply_to_a_single_matrix():
    np.testing.assert_array_equal(fc.khatri_rao([[[1, 2], [3, 4]]], [10, 100]), [[10, 200], [30, 400]])


@given(shapes(), ranks, st.sampled_from("FC"), generators)
def test_an_unfolding_is_a_factor_times_the_khatri_rao_of_the_others(shape, rank, order, rng):
    factors = draw_factors(rng, shape, rank)
    tensor = naive.cp_tensor(np.ones(rank), factors)
    for mode in range(-len(shape), len(shape)):
        assert_close(factors[mode] @ fc.khatri_rao_except(factors, mode, order).T, fc.unfold(tensor, mode, order))


@pytest.mark.parametrize(("size", "ndim"), [(1, 1), (3, 1), (3, 2), (1, 4), (4, 3), (2, 5)])
def test_identity_tensor(size, ndim):
    tensor = fc.identity_tensor(size, ndim)
    assert tensor.shape == (size,) * ndim
    assert all(tensor[index] == (len(set(index)) == 1) for index in np.ndindex(tensor.shape))


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [("f4", "f4", "f4"), ("f4", "f8", "f8"), ("u1", "u1", "f8"), ("?", "i8", "f8"), (">f4", "f2", "f4")],
)
def test_result_dtype(first, second, result):
    a, b = np.ones((2, 2), first), np.ones((2, 2), second)
    products = fc.kron([a, b]), fc.khatri_rao([a, b]), fc.outer([a[0], b[0]]), fc.mode_dot(a, b, 0)
    assert {product.dtype for product in (*products, fc.mttkrp(a, [b, b], 0))} == {np.dtype(result)}


def test_integers_do_not_wrap_around():
    big = np.full((1, 1), 200, np.uint8)
    assert fc.kron([big, big]) == fc.khatri_rao([big, big]) == fc.mode_dot(big, big, 0) == 40000


@pytest.mark.parametrize("rank", [1, 2, 3, 5, 9])
@pytest.mark.parametrize("lengths", [(3, 1001), (701, 3, 2, 2), (2, 900, 1, 7)])
def test_khatri_rao_of_long_and_of_many_short_fibres(lengths, rank):
    for dtype in np.float64, np.float32:
        matrices = draw_factors(np.random.default_rng(0), lengths, rank, dtype)
        with as_if_large(3):
            assert_close(fc.khatri_rao(matrices), naive.khatri_rao(matrices), dtype)
