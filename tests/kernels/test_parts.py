"""Sums that threads share give the same result for any number of parts."""

import numpy as np
import pytest
from support import as_if_large

import fastcpd as fc
from fastcpd.kernels.dense.slots import add_slots
from fastcpd.kernels.sparse.rows import log_likelihood

pytestmark = pytest.mark.parametrize("count", [1, 3, 16])


@pytest.mark.parametrize("size", [1, 7, 5000])
def test_slots_are_added_in_order(count, size):
    slots = np.random.default_rng(0).standard_normal((5, size))
    with as_if_large(count):
        found = add_slots(slots.ravel(), np.full(size, np.nan))
    assert np.array_equal(found, slots.cumsum(axis=0)[-1])


def test_the_log_likelihood_counts_each_cell_of_long_short_and_empty_slices(count):
    rng = np.random.default_rng(0)
    lengths = np.array([0, 1, 1, 63, 64, 65, 0, 900, 2, 128, 0])
    x = rng.integers(1, 9, (len(lengths), 30, 30)) * (np.arange(900).reshape(30, 30) < lengths[:, None, None])
    factors = [rng.random((length, 3)) for length in x.shape]
    with as_if_large(count):
        layouts = fc.COO.from_dense(x).layouts
        found = log_likelihood(layouts.layout(0), layouts.row_table(3).of(factors, 0), factors[0])
    assert found == pytest.approx(np.sum(x * np.log(np.einsum("ir,jr,kr->ijk", *factors))), rel=1e-13)
