import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUTS, as_if_large, in_layout, layouts, part_counts, shapes

import fastcpd as fc

dtypes = st.sampled_from(["f8", "f4", "u1", ">i2", "c16", "?", "M8[s]", "U3", "O"])


@given(shapes(1), dtypes, layouts, st.sampled_from("FC"), part_counts)
def test_unfold_and_fold(shape, dtype, layout, order, parts):
    tensor = in_layout((np.arange(np.prod(shape)) % 251).reshape(shape).astype(dtype), layout)
    for mode in range(len(shape)):
        with as_if_large(parts):
            matrix = fc.unfold(tensor, mode, order)
            copy = fc.fold(matrix, mode, shape, order, out=np.empty(shape, dtype))
        np.testing.assert_array_equal(matrix, naive.unfold(tensor, mode, order), strict=True)
        np.testing.assert_array_equal(fc.fold(matrix, mode, shape, order), tensor, strict=True)
        np.testing.assert_array_equal(copy, tensor, strict=True)


@pytest.mark.parametrize("shape", [(70, 300, 41), (3, 5000, 2, 9), (2, 3, 20011), (20011, 2, 3)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_large_unfoldings(shape, layout):
    tensor = in_layout(np.random.default_rng(0).random(shape), layout)
    for mode in range(len(shape)):
        for order in "FC":
            expected = np.moveaxis(tensor, mode, 0).reshape(shape[mode], -1, order=order)
            np.testing.assert_array_equal(fc.unfold(tensor, mode, order), expected)


def test_both_conventions():
    tensor = np.arange(24).reshape(2, 3, 4)
    assert fc.unfold(tensor, 0)[0].tolist() == [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]
    assert fc.unfold(tensor, 0, "C")[0].tolist() == list(range(12))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_view_where_no_copy_is_needed(order):
    tensor = np.zeros((3, 4, 5), order=order)
    assert [np.shares_memory(fc.unfold(tensor, mode, order), tensor) for mode in range(3)] == [True, False, True]
    matrix = fc.unfold(tensor, 1, order)
    assert np.shares_memory(fc.fold(matrix, 1, tensor.shape, order), matrix)


def test_a_field_of_a_packed_record():
    records = np.zeros((40, 50, 60), [("flag", "u1"), ("value", "f8")])
    records["value"] = np.random.default_rng(0).random(records.shape)
    for mode in range(3):
        np.testing.assert_array_equal(fc.unfold(records["value"], mode), fc.unfold(records["value"].copy(), mode))


def test_an_empty_tensor():
    assert fc.unfold(np.empty((2, 0, 3)), 1).shape == (0, 6)
    assert fc.fold(np.empty((2, 0)), 0, (2, 0, 3)).shape == (2, 0, 3)
