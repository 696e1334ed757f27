"""The kernels that users' compiled code can call."""

import pickle

import cloudpickle
import dask.base
import naive
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, draw_array, floats, generators, python_output, ranks, shapes

import fastcpd as fc
from fastcpd import kernels

ORDERS = st.sampled_from(["C", "F"])


def factors_of(rng, shape, rank, dtype=np.float64):
    return tuple(draw_array(rng, (length, rank), dtype) for length in shape)


@given(shapes(2, 2) | shapes(4, 4), ranks, ORDERS, generators)
def test_dense_mttkrp(shape, rank, order, rng):
    tensor, factors = draw_array(rng, shape, layout=order), factors_of(rng, shape, rank)
    for mode in range(len(shape)):
        assert_close(kernels.dense_mttkrp(tensor, factors, mode), naive.mttkrp(tensor, factors, mode))


@pytest.mark.parametrize("shape", [(70, 50, 301), (3, 9001, 2), (64, 64, 64), (5000, 3, 40)])
@pytest.mark.parametrize("rank", [5, 100])
def test_dense_mttkrp_of_many_blocks(shape, rank):
    rng = np.random.default_rng(0)
    tensor, factors = draw_array(rng, shape), factors_of(rng, shape, rank)
    for mode in range(3):
        assert_close(kernels.dense_mttkrp(tensor, factors, mode), fc.mttkrp(tensor, factors, mode))


def test_strided_read_only_float32_data_with_factors_of_another_type():
    rng = np.random.default_rng(0)
    tensor = draw_array(rng, (4, 5, 6), np.float32, "strided")
    factors = tuple(map(np.asfortranarray, factors_of(rng, tensor.shape, 3)))
    tensor.setflags(write=False)
    assert_close(kernels.dense_mttkrp(tensor, factors, 1), naive.mttkrp(tensor, factors, 1), np.float32)


@given(shapes(2, 3), ranks, st.integers(0, 60), generators)
def test_coo_mttkrp_takes_repeats_in_any_order(shape, rank, count, rng):
    coords, values, dense = rng.integers(0, shape, (count, len(shape))), rng.standard_normal(count), np.zeros(shape)
    np.add.at(dense, tuple(coords.T), values)
    factors, shape = factors_of(rng, shape, rank), tuple(map(int, shape))
    for mode in range(len(shape)):
        layout = kernels.coo_layout(coords, values, shape, mode)
        assert_close(kernels.coo_mttkrp(layout, factors), naive.mttkrp(dense, factors, mode))


@given(shapes(1, 3), ranks, generators)
def test_khatri_rao(shape, rank, rng):
    factors = factors_of(rng, shape, rank)
    assert_close(kernels.khatri_rao(factors), naive.khatri_rao(factors))


@given(st.integers(1, 150), ranks, floats, generators)
def test_gram_matrix(rows, rank, dtype, rng):
    factor = draw_array(rng, (rows, rank), dtype)
    assert_close(kernels.gram_matrix(factor), factor.T.astype(float) @ factor.astype(float))


@given(st.integers(1, 150), st.integers(1, 9), st.sampled_from([0.0, 0.5, -np.inf]), generators)
def test_hals_update(rows, rank, lower, rng):
    others, factor, mttkrp = (
        rng.standard_normal((30, rank)),
        1 + rng.random((rows, rank)),
        draw_array(rng, (rows, rank)),
    )
    others[:, rank // 2] *= rng.integers(2)  # a dead component
    gram, expected = others.T @ others, factor.copy()
    for r in np.flatnonzero(gram.diagonal()):
        expected[:, r] = np.maximum(lower, expected[:, r] + (mttkrp[:, r] - expected @ gram[r]) / gram[r, r])
    kernels.hals_update(factor, gram, mttkrp, lower)
    assert_close(factor, expected)


@pytest.mark.process
def test_all_of_them_inside_prange_from_a_cached_function_without_a_leak(tmp_path):
    (tmp_path / "user.py").write_text("""
import numpy as np
from numba import njit, prange
from numba.core.runtime import rtsys
from fastcpd import kernels

@njit(parallel=True, cache=True)
def each(tensors, coords, starts):
    out = np.empty_like(starts)
    for i in prange(len(tensors)):
        x, a = tensors[i], starts[i].copy()
        dense = kernels.dense_mttkrp(x, (a, a, a), 0)
        sparse = kernels.coo_mttkrp(kernels.coo_layout(coords, x.ravel(), x.shape, 0), (a, a, a))
        kernels.hals_update(a, kernels.gram_matrix(kernels.khatri_rao((a, a))), dense + sparse, -np.inf)
        out[i] = a
    return out

rng = np.random.default_rng(0)
tensors, starts = rng.random((200, 9, 9, 9)), rng.random((200, 9, 5))
arguments = tensors, np.argwhere(np.ones((9, 9, 9))).copy(), starts
print(np.allclose(each(*arguments), each.py_func(*arguments), rtol=0, atol=1e-12), len(each.stats.cache_hits))
print(rtsys.get_allocation_stats().alloc - rtsys.get_allocation_stats().free)
""")
    for hits in "01":
        assert python_output(tmp_path / "user.py", NUMBA_NRT_STATS=1).split() == ["True", hits, "0"]


@pytest.mark.parametrize("name", kernels.__all__)
def test_they_are_pickled_by_name(name):
    kernel = getattr(kernels, name)
    assert pickle.loads(pickle.dumps(kernel)) is kernel
    assert len(cloudpickle.dumps(kernel)) < 200
    assert dask.base.tokenize(kernel) == dask.base.tokenize(kernel)


@pytest.mark.process
def test_a_users_function_goes_to_another_process(tmp_path):
    gram_matrix = kernels.gram_matrix
    (tmp_path / "job").write_bytes(cloudpickle.dumps(numba.njit(lambda a: gram_matrix(a).sum())))
    script = "import pickle, numpy; print(pickle.load(open('job', 'rb'))(numpy.ones((3, 3))))"
    assert python_output("-c", script, cwd=tmp_path) == "27.0\n"


def test_a_layout_has_no_record_for_a_users_cache_to_confuse():
    layout = kernels.coo_layout(np.zeros((1, 3), int), np.ones(1), (1, 1, 1), 0)
    assert "Record" not in str(numba.typeof(layout))
