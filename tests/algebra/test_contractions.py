import itertools
from unittest import mock

import naive
import numpy as np
import pytest
import pyttb
import tensorly
from hypothesis import given
from hypothesis import strategies as st
from support import (
    as_if_large,
    assert_close,
    draw_array,
    draw_factors,
    floats,
    generators,
    in_layout,
    layouts,
    part_counts,
    ranks,
    shapes,
)

import fastcpd as fc
from fastcpd.kernels.dense import mode_product
from fastcpd.kernels.dense import mttkrp as kernels
from fastcpd.kernels.dense.costs import Run, all_runs, is_narrow
from fastcpd.kernels.dense.source import Source

# Each is long enough in some direction to need several blocks, chunks or tasks there.
LARGE = [
    ((131, 67, 53), 20), ((2, 9001), 37), ((9001, 3), 5), ((3, 4001, 2), 100), ((7, 6, 5, 8, 90), 3),
    ((40, 2, 2048), 64), ((400, 4096), 40), ((1100, 90), 300), ((9000, 4, 3), 8),
]  # fmt: skip


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("shape", "length"), [((1, 5, 30011), 19), ((3, 16, 9001), 9), ((29, 41, 1024), 1), ((2, 33, 12289), 2)]
)
def test_mode_dot_along_long_rows(shape, length, dtype):
    rng = np.random.default_rng(0)
    tensor, matrix = draw_array(rng, shape, dtype), draw_array(rng, (length, shape[1]), dtype, "F")
    uncached = mock.patch.object(mode_product, "_product", mode_product._product.__wrapped__)
    with as_if_large(3), uncached, mock.patch.object(mode_product, "_suits_rows", return_value=True):
        assert_close(fc.mode_dot(tensor, matrix, 1), matrix.astype(np.float64) @ tensor, dtype)


@given(shapes(), ranks, floats, layouts, st.booleans(), part_counts, generators)
def test_mttkrp(shape, rank, dtype, layout, weighted, parts, rng):
    tensor, factors = draw_array(rng, shape, dtype, layout), draw_factors(rng, shape, rank, dtype)
    weights = rng.random(rank) if weighted else None
    for mode in range(len(shape)):
        with as_if_large(parts):
            found = fc.mttkrp(tensor, factors, mode, weights)
        assert_close(found, naive.mttkrp(tensor, factors, mode, weights), dtype)
        assert found.flags.c_contiguous


@given(shapes(most_order=5), ranks, part_counts, generators)
def test_every_run_gives_the_mttkrp_fused_or_not(shape, rank, parts, rng):
    tensor, factors = draw_array(rng, shape), [draw_array(rng, (length, rank)) for length in shape]
    source, axis = Source.of(tensor, tensor.dtype), rng.integers(len(shape))
    expected = naive.mttkrp(tensor, factors, axis)
    for run in all_runs(shape, rank, tensor.dtype):
        if not run.holds(axis):
            with as_if_large(parts):
                if run.stop - run.start < len(shape) - 1:
                    partial = kernels.fused(source, run, None).contract(source, factors).ravel()
                    assert_close(kernels.multi_ttv(run, axis).finish(partial, factors)[:, :rank], expected)
                assert_close(kernels.fused(source, run, axis).contract(source.staged(), factors)[:, :rank], expected)


@given(shapes(), st.sampled_from(["u1", "i8", "?", "f4"]), layouts, part_counts, generators)
def test_other_dtypes_are_read_as_float64(shape, dtype, layout, parts, rng):
    tensor, factors = in_layout(rng.integers(0, 3, shape).astype(dtype), layout), draw_factors(rng, shape, 3)
    with as_if_large(parts):
        assert_close(fc.mttkrp(tensor, factors, 0), naive.mttkrp(tensor, factors, 0))


@pytest.mark.parametrize(("shape", "rank"), LARGE)
@pytest.mark.parametrize(("dtype", "layout"), [("f8", "C"), ("f4", "F"), ("f8", "strided")])
def test_large_tensors_against_peers(shape, rank, dtype, layout):
    rng = np.random.default_rng(0)
    tensor, factors = draw_array(rng, shape, dtype, layout), draw_factors(rng, shape, rank, dtype)
    wide, wide_factors = tensor.astype("f8"), [factor.astype("f8") for factor in factors]
    for mode in range(len(shape)):
        assert_close(fc.mttkrp(tensor, factors, mode), pyttb.tensor(wide).mttkrp(wide_factors, mode), dtype)
        expected = tensorly.tenalg.mode_dot(wide, wide_factors[mode].T, mode)
        assert_close(fc.mode_dot(tensor, factors[mode].T, mode), expected, dtype)


@pytest.mark.parametrize(("shape", "rank"), LARGE)
def test_large_tensors_in_sixteen_parts(shape, rank):
    rng = np.random.default_rng(0)
    tensor, factors = draw_array(rng, shape), draw_factors(rng, shape, rank)
    for mode in range(len(shape)):
        with as_if_large(16):
            found = fc.mttkrp(tensor, factors, mode), fc.mode_dot(tensor, factors[mode].T, mode)
        assert_close(found[0], fc.unfold(tensor, mode) @ fc.khatri_rao_except(factors, mode))
        assert_close(fc.unfold(found[1], mode), factors[mode].T @ fc.unfold(tensor, mode))


def test_the_factor_of_the_mode_is_ignored():
    tensor = np.arange(24).reshape(2, 3, 4)
    factors = [None, *(np.arange(1, 2 * n + 1).reshape(n, 2) for n in (3, 4))]
    assert fc.mttkrp(tensor, factors, -3).tolist() == [[1138, 1760], [2866, 4640]]


def test_a_broadcast_tensor():
    tensor, factors = np.broadcast_to(np.arange(4.0)[:, None], (3, 4, 5)), [np.ones((n, 2)) for n in (3, 4, 5)]
    for mode in range(3):
        with as_if_large(2):
            assert_close(fc.mttkrp(tensor, factors, mode), naive.mttkrp(tensor, factors, mode))


def test_nan_reaches_only_the_entries_that_depend_on_it():
    tensor, factors = np.ones((9, 7, 5)), [np.ones((n, 3)) for n in (9, 7, 5)]
    tensor[4, 3, 2] = factors[1][6, 0] = np.nan
    for mode in range(3):
        np.testing.assert_array_equal(fc.mttkrp(tensor, factors, mode), naive.mttkrp(tensor, factors, mode))
        np.testing.assert_array_equal(
            fc.mode_dot(tensor, factors[mode].T, mode), naive.mode_dot(tensor, factors[mode].T, mode)
        )


@given(shapes(1), st.none() | ranks, floats, layouts, layouts, part_counts, generators)
def test_mode_dot(shape, height, dtype, layout, matrix_layout, parts, rng):
    tensor = draw_array(rng, shape, dtype, layout)
    for mode, length in enumerate(shape):
        matrix = draw_array(rng, (height, length) if height else (length,), dtype, matrix_layout)
        with as_if_large(parts):
            assert_close(fc.mode_dot(tensor, matrix, mode), naive.mode_dot(tensor, matrix, mode), dtype)


@given(shapes(1, 4, 100), layouts, st.booleans(), generators)
def test_multi_mode_dot(shape, layout, transpose, rng):
    tensor = expected = draw_array(rng, shape, layout=layout)
    modes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]
    matrices = {mode: draw_array(rng, (rng.integers(1, 5), shape[mode])[rng.integers(2) :]) for mode in modes}
    for mode in sorted(modes, reverse=True):
        expected = naive.mode_dot(expected, matrices[mode], mode)
    given_matrices = [matrix.T if transpose else matrix for matrix in matrices.values()]
    assert_close(fc.multi_mode_dot(tensor, given_matrices, modes, transpose), expected)


def test_multi_mode_dot_shrinks_before_it_grows():
    # In the order given, the first product would need 800 GB.
    long = 10**5 * 3
    found = fc.multi_mode_dot(np.ones((1, long)), [np.ones((long, 1)), np.ones((1, long))])
    np.testing.assert_array_equal(found, np.full((long, 1), long))


NARROW = [
    (500, 1003, 1),
    (1700, 256, 1),
    (19, 20011, 1),
    (1, 301, 2503),
    (70, 130, 59),
    (1, 9001, 48),
    (5, 41, 9001),
    (1, 20480, 31),
]


@pytest.mark.parametrize("layout", ["C", "strided"])
@pytest.mark.parametrize(("dtype", "rank"), [("f4", 1), ("f4", 2), ("f4", 3), ("f4", 5), ("f8", 1), ("f8", 3)])
def test_low_ranks_keep_each_nan_and_infinity_to_its_own_fibre(dtype, rank, layout):
    rng = np.random.default_rng(0)
    for shape, parts in itertools.product(NARROW, (1, 3)):
        tensor, matrix = draw_array(rng, shape, dtype, layout), 1 + rng.random((rank, shape[1]), dtype)
        tensor[-1, 0, -1], tensor[0, -1, 0] = np.nan, np.inf
        with as_if_large(parts):
            found = fc.mode_dot(tensor, matrix, 1)
        assert np.isnan(found[-1, :, -1]).all()
        assert (found[0, :, 0] == np.inf).all()
        tensor[-1, :, -1] = tensor[0, :, 0] = found[-1, :, -1] = found[0, :, 0] = 0
        assert_close(found, matrix.astype(np.float64) @ tensor, dtype)


@pytest.mark.parametrize("shape", NARROW)
def test_those_shapes_do_get_narrow_panels(shape):
    assert is_narrow(Run(shape, 1, 2, 1, np.dtype("f4")).job)
