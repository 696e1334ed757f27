"""Building sparse tensors."""

import collections
import pickle

import numpy as np
import pandas as pd
import pytest
import pyttb
import scipy.sparse
import sparse
from hypothesis import given
from hypothesis import strategies as st
from support import generators

import fastcpd as fc

DENSE = np.array([[[0, 1.5], [0, 0], [2, 0]], [[0, 0], [0, 0], [0, -3]]])
TRIPS = pd.DataFrame(
    {"to": ["b", "a", "b", "b"], "day": pd.to_datetime(["2020-01-02", "2020-01-01"] * 2), "km": [1, 2, 4, 8]}
)


@given(
    st.lists(st.sampled_from([1, 2, 7, 2**31, 2**31 + 1, 2**62]), min_size=1, max_size=6),
    st.integers(0, 60),
    generators,
)
def test_entries_are_sorted_and_summed(shape, count, rng):
    choices = [rng.choice([0, length - 1, *rng.integers(length, size=2)], count) for length in shape]
    coords, values, expected = np.transpose(choices), rng.integers(1, 9, count), collections.Counter()
    for cell, value in zip(coords.tolist(), values.tolist(), strict=True):
        expected[tuple(cell)] += value
    tensor = fc.COO(coords, values, shape)
    assert list(zip(map(tuple, tensor.coords.tolist()), tensor.values.tolist(), strict=True)) == sorted(
        expected.items()
    )
    assert (tensor.nnz, tensor.shape, tensor.dtype) == (len(expected), tuple(shape), np.float64)


def test_repeated_coordinates():
    tensor = fc.COO([[0, 0, 0], [1, 1, 1], [0, 0, 0]], [1, 4, 2])
    assert (tensor.to_dense()[0, 0, 0], np.linalg.norm(tensor.values)) == (3, 5)
    assert fc.cp(tensor, 1, init=(np.zeros(1), [np.ones((2, 1))] * 3), max_iter=0).objective == 25


def test_small_integers_do_not_wrap_around():
    tensor = fc.COO(np.full((3, 2), 255, np.uint8), np.full(3, 200, np.uint8))
    assert (tensor.shape, tensor.values.tolist()) == ((256, 256), [600])


def test_a_tensor_is_detached_and_frozen():
    coords, values = np.array([[0, 0], [1, 1]], np.int32), np.array([1, 2], np.float32)
    tensor = fc.COO(coords, values)
    coords[:], values[:] = 99, 99
    assert (tensor.to_dense().tolist(), tensor.dtype) == ([[1, 0], [0, 2]], np.float32)
    for array in (tensor.coords, tensor.values):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    with pytest.raises(AttributeError):
        tensor.shape = 1, 1


@pytest.mark.parametrize(
    "convert",
    [fc.COO.from_dense, sparse.COO.from_numpy, sparse.GCXS.from_numpy, scipy.sparse.coo_array,
     lambda x: pyttb.tensor(x).to_sptensor(), lambda x: pickle.loads(pickle.dumps(fc.COO.from_dense(x)))],
)  # fmt: skip
@pytest.mark.parametrize("dense", [DENSE, 0 * DENSE], ids=["entries", "empty"])
def test_other_sparse_types(convert, dense):
    factors = [np.arange(2.0 * length).reshape(length, 2) for length in dense.shape]
    np.testing.assert_array_equal(fc.mttkrp(convert(dense), factors, 1), fc.mttkrp(dense, factors, 1))
    assert fc.cp(convert(dense), 1).rel_error == pytest.approx(fc.cp(dense, 1, init="svd").rel_error)


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "dok_array", "lil_matrix", "dia_array", "bsr_array"])
def test_scipy_formats(kind):
    np.testing.assert_array_equal(fc.unfold(getattr(scipy.sparse, kind)(DENSE[0]), 1).to_dense(), DENSE[0].T)


def test_from_frame():
    counts, sums = fc.COO.from_frame(TRIPS, ["to", "day"]), fc.COO.from_frame(TRIPS, ("to", "day"), values="km")
    assert (counts.to_dense().tolist(), sums.to_dense().tolist()) == ([[1, 0], [1, 2]], [[2, 0], [8, 5]])
    for labels in (sums.labels, pickle.loads(pickle.dumps(sums)).labels):
        assert list(labels) == ["to", "day"]
        assert labels["to"].tolist() == ["a", "b"]
        np.testing.assert_array_equal(labels["day"], np.array(["2020-01-01", "2020-01-02"], "M8[D]"))


@pytest.mark.parametrize("dtype", ["float32", "Int64"])
def test_a_cell_is_missing_only_if_all_its_rows_are(dtype):
    frame = pd.DataFrame({"u": list("abaabc"), "v": pd.array([5, None, None, 7, None, 0], dtype)})
    np.testing.assert_array_equal(fc.COO.from_frame(frame, ["u"], "v").values, [12, np.nan, 0])


def test_categories_keep_their_order_and_their_unused_members():
    frame = TRIPS.astype({"to": pd.CategoricalDtype(["z", "b", "a"]), "km": "Int64"})
    tensor = fc.COO.from_frame(frame, ["to"], "km")
    assert (tensor.labels["to"].tolist(), tensor.to_dense().tolist()) == (["z", "b", "a"], [0, 13, 2])


ERRORS = {
    r"coords\[1\] is \[0, -1\]": lambda: fc.COO([[0, 0], [0, -1]], [1, 2]),
    r"coords\[1\] is \[2, 0\], which is not an index into shape \(2, 2\)": lambda: fc.COO(
        [[0, 0], [2, 0]], [1, 2], (2, 2)
    ),
    r"coords\[0\] is \[0.5, 0.0\]": lambda: fc.COO([[0.5, 0]], [1]),
    r"coords\[0\] is \[inf": lambda: fc.COO([[np.inf, 0]], [1]),
    r"coords\[0\] is \[1e\+19": lambda: fc.COO([[1e19, 0]], [1]),
    r"coords must have shape \(n, 3\)": lambda: fc.COO([[0, 0]], [1], (2, 2, 2)),
    "values has 2 entries, but coords has 1 rows": lambda: fc.COO([[0, 0]], [1, 2]),
    "values must be an array of real numbers": lambda: fc.COO([[0, 0]], [1j]),
    "shape is needed": lambda: fc.COO(np.empty((0, 2), int), []),
    r"shape\[1\] must be at least 1": lambda: fc.COO([], [], (2, 0)),
    "a dense array of shape .* needs": lambda: fc.COO([], [], (10**6,) * 3).to_dense(),
    "tensor has fill_value 1": lambda: fc.cp(sparse.COO.from_numpy(np.eye(2), fill_value=1), 1),
    r"coords\[0\] is \[-1, 0\]": lambda: fc.cp(pyttb.sptensor(np.array([[-1, 0]]), np.ones((1, 1)), (2, 2)), 1),
    "frame has no columns named 'from'": lambda: fc.COO.from_frame(TRIPS, ["from"]),
    "modes must be a sequence": lambda: fc.COO.from_frame(TRIPS, "to"),
    "modes must name one or more different": lambda: fc.COO.from_frame(TRIPS, ["to", "to"]),
    "column 'to' must hold real numbers": lambda: fc.COO.from_frame(TRIPS, ["day"], "to"),
    "column 'to' has no label in row 1": lambda: fc.COO.from_frame(TRIPS.replace("a", None), ["to"]),
    "frame has no rows": lambda: fc.COO.from_frame(TRIPS[:0], ["to"]),
    "frame must be a pandas DataFrame": lambda: fc.COO.from_frame({}, ["to"]),
}


@pytest.mark.parametrize("words", ERRORS)
def test_bad_input(words):
    with pytest.raises((ValueError, TypeError), match=words):
        ERRORS[words]()
