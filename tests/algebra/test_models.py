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
    full,
    generators,
    layouts,
    part_counts,
    ranks,
    shapes,
)

import fastcpd as fc
from fastcpd.storage.dense import Dense
from fastcpd.storage.weighted import WeightedDense


def coordinates(rng, shape):
    return rng.integers(0, shape, (rng.integers(0, 30), len(shape)))


@given(shapes(), ranks, floats, part_counts, generators)
def test_cp_entries(shape, rank, dtype, parts, rng):
    model = fc.CPModel(draw_array(rng, (rank,), dtype), draw_factors(rng, shape, rank, dtype))
    expected, coords = naive.cp_tensor(*model), coordinates(rng, shape)
    with as_if_large(parts):
        assert_close(fc.to_tensor(model), expected, dtype)
        assert_close(fc.predict(model, coords), expected[tuple(coords.T)], dtype)


@given(shapes(2, 4, 60), floats, layouts, part_counts, generators)
def test_tucker_entries(shape, dtype, layout, parts, rng):
    core = draw_array(rng, rng.integers(1, 4, len(shape)), dtype, layout)
    model = fc.TuckerModel(core, [draw_array(rng, size, dtype) for size in zip(shape, core.shape, strict=True)])
    expected, coords = naive.tucker_tensor(*model), coordinates(rng, shape)
    with as_if_large(parts):
        assert_close(fc.to_tensor(model), expected, dtype)
        assert_close(fc.predict(model, coords), expected[tuple(coords.T)], dtype)


@given(shapes(2, 4), generators)
def test_the_three_forms_of_a_cp_model_agree(shape, rng):
    rank = rng.integers(1, 6)
    factors = draw_factors(rng, shape, rank)
    kruskal = fc.to_tensor(fc.CPModel(np.ones(rank), factors))
    assert_close(sum(fc.outer([factor[:, r] for factor in factors]) for r in range(rank)), kruskal)
    assert_close(fc.multi_mode_dot(fc.identity_tensor(rank, len(shape)), factors), kruskal)


@pytest.mark.parametrize("shape", [(70, 50, 301), (3, 9001), (9001, 3), (40, 5000, 2), (6, 7, 8, 9, 10)])
def test_large_models(shape):
    rng = np.random.default_rng(0)
    model = fc.CPModel(rng.random(11), draw_factors(rng, shape, 11))
    assert_close(fc.to_tensor(model), full(model))


def test_predict_never_forms_the_tensor():
    model = fc.CPModel(np.array([2.0]), [np.arange(10.0**5)[:, None]] * 4)
    assert fc.predict(model, [[99999, 1, 2, 3]]).tolist() == [2 * 99999 * 6]


@given(shapes(), ranks, floats, layouts, st.booleans(), part_counts, generators)
def test_the_residual_of_each_slice(shape, rank, dtype, layout, gaps, parts, rng):
    tensor, factors = draw_array(rng, shape, dtype, layout), draw_factors(rng, shape, rank, dtype)
    if gaps:
        tensor[rng.random(shape) < 0.3] = np.nan
    squares = np.nan_to_num(np.square(tensor - full((np.ones(rank), factors))))
    with as_if_large(parts):
        stored = (WeightedDense if gaps else Dense)(tensor, tensor.dtype)
        for mode in range(len(shape)):
            found = stored.slice_residuals([np.ascontiguousarray(factor) for factor in factors], mode)
            expected = np.moveaxis(squares, mode, 0).reshape(shape[mode], -1).sum(axis=1)
            assert_close(found.astype(dtype), expected, dtype)
