"""An accelerated tensor gives pyttb's answers."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import pyttb
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, draw_array, draw_factors, generators, peak_bytes, planted, shapes

import fastcpd as fc
from fastcpd.compat import fallback
from fastcpd.compat.pyttb import accelerate

X = planted((50, 60, 45), 4, noise=0.1)
KINDS = {"dense": pyttb.tensor, "sparse": lambda x: pyttb.tensor(x * (np.abs(x) > 0.7)).to_sptensor()}


def assert_same(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8 * np.abs(expected).max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", [pyttb.cp_als, pyttb.tucker_als])
def test_ten_sweeps_end_where_they_do_without_us(solver, kind):
    tensor, factors = KINDS[kind](X), draw_factors(np.random.default_rng(0), X.shape, 4)
    options = {"stoptol": 0, "maxiters": 10, "init": pyttb.ktensor(factors) if solver is pyttb.cp_als else factors}
    theirs, _, their_output = solver(tensor, 4, **options)
    with (  # what pyttb's own `mttkrp`, `innerprod`, `ttm` and `nvecs` are made of
        mock.patch.multiple(pyttb, khatrirao=None),
        mock.patch.multiple(pyttb.tensor, ttv=None, permute=None),
        mock.patch.multiple(pyttb.sptensor, ttv=None, to_sptenmat=None),
    ):
        ours, _, output = solver(accelerate(tensor), 4, **options)
    assert_same(ours.factor_matrices, theirs.factor_matrices)
    assert_same([fc.to_tensor(ours), output["fit"]], [theirs.full().data, their_output["fit"]])


@settings(max_examples=50)
@given(shapes(2, 5, 200), st.sampled_from(list(KINDS)), st.integers(1, 4), generators)
def test_each_method(shape, kind, rank, rng):
    array = draw_array(rng, shape)
    array.flat[0] = 1
    tensor, reference, mode = accelerate(KINDS[kind](array)), KINDS[kind](array).full(), int(rng.integers(len(shape)))
    factors = draw_factors(rng, shape, rank)
    model, matrices = (
        pyttb.ktensor(factors, rng.random(rank)),
        [draw_array(rng, (n, rng.integers(1, 12))) for n in shape],
    )
    matrices[mode] = None
    with mock.patch.object(fallback, "SMALLEST", 0):
        for call in (
            lambda x: x.mttkrp(factors, mode),
            lambda x: x.mttkrp(model, mode),
            lambda x: np.array([x.norm(), x.innerprod(model)]),
            lambda x: x.ttm(matrices, exclude_dims=mode, transpose=True).data,
            lambda x: x.ttm([factor.T for factor in factors[:0:-1]], list(range(len(shape) - 1, 0, -1))).data,
        ):
            assert_close(call(tensor), call(reference))
        assert tensor.ttm(matrices, exclude_dims=mode, transpose=True).data.flags.f_contiguous


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", range(3))
def test_results_have_pyttbs_dtype_and_layout(kind, mode):
    tensor, factors = KINDS[kind](X.astype("f4")), draw_factors(np.random.default_rng(0), X.shape, 2, np.float32)
    for call in lambda x: x.mttkrp(factors, mode), lambda x: x.ttm(factors, exclude_dims=mode, transpose=True).data:
        ours, theirs = call(accelerate(tensor)), call(tensor)
        assert (ours.dtype, ours.strides) == (theirs.dtype, theirs.strides)


def test_counts_stay_integers():
    tensor = accelerate(pyttb.sptensor(np.array([[1, 1], [0, 0]]), np.array([[4], [3]])))
    assert (tensor.norm(), tensor.vals.dtype.kind, tensor.vals.flags.writeable) == (5, "i", False)


@pytest.mark.parametrize("shape", [(6, 5, 4), (40, 3, 2)])
@pytest.mark.parametrize("count", [1, 4, 6])
def test_leading_vectors(shape, count):
    tensor = pyttb.tensor(draw_array(np.random.default_rng(0), shape))
    assert_same([accelerate(tensor).nvecs(0, count)], [tensor.nvecs(0, count)])


def test_dense_data_is_shared_and_never_copied():
    rng, shape = np.random.default_rng(0), (150, 160, 170)
    tensor, factors = pyttb.tensor(rng.random(shape)), draw_factors(rng, shape, 4)
    fast, options = accelerate(tensor), {"maxiters": 2, "printitn": 0}
    assert fast.data is tensor.data
    for solver in pyttb.cp_als, pyttb.tucker_als:
        assert peak_bytes(lambda solver=solver: solver(fast, 4, **options))[0] < tensor.data.nbytes / 8
    before = fast.mttkrp(factors, 1)
    tensor.data[:] = 2 * tensor.data
    assert_close(fast.mttkrp(factors, 1), 2 * before)


def test_a_changed_sparse_tensor_is_sorted_again():
    tensor, factors = KINDS["sparse"](X), draw_factors(np.random.default_rng(0), X.shape, 2)
    fast = accelerate(tensor)
    assert tensor.vals.flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        fast.vals[0] = 5
    for change in (
        lambda x: x.__setitem__(tuple(fast.subs[0].tolist()), 100.0),
        lambda x: setattr(x, "vals", x.vals * 2),
        lambda x: setattr(x, "subs", np.array(X.shape) - 1 - x.subs),
    ):
        fast.mttkrp(factors, 0)
        change(tensor), change(fast)
        assert_close(fast.mttkrp(factors, 0), tensor.mttkrp(factors, 0))


def test_repeated_coordinates_add_up():
    tensor = accelerate(pyttb.sptensor(np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]]), np.array([[1.0], [4], [2]])))
    assert (tensor[0, 0, 0], tensor.norm()) == (3, 5)


def test_bad_input():
    with pytest.raises(ValueError, match=r"coords\[1\] is \[-1, 0\]"):
        accelerate(pyttb.sptensor(np.array([[1, 1], [-1, 0]]), np.ones((2, 1))))
    with pytest.raises(TypeError, match=r"must be a pyttb\.tensor or a pyttb\.sptensor, not ndarray"):
        accelerate(X)
    with pytest.raises(AssertionError, match="Entry 1 of list of arrays is wrong size"):
        accelerate(pyttb.tensor(X)).mttkrp([np.ones((50, 2))] * 3, 0)


def test_what_kernels_do_not_cover_is_left_to_pyttb():
    factors = draw_factors(np.random.default_rng(0), X.shape, 2)
    for tensor in pyttb.tensor(X * 1j), pyttb.sptensor(shape=X.shape):
        assert np.array_equal(accelerate(tensor).mttkrp(factors, 0), tensor.mttkrp(factors, 0))
        assert accelerate(tensor).norm() == tensor.norm()
    tensor = KINDS["sparse"](X)
    assert_close(accelerate(tensor).ttm(factors[1].T, 1).data, tensor.ttm(factors[1].T, 1).data)


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_still_a_tensor(kind):
    tensor = KINDS[kind](X[:5, :6, :7])
    fast = accelerate(tensor)
    assert accelerate(fast) is fast
    for same in fast, pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), np.float64(1) * fast:
        assert np.array_equal(same.full().data, tensor.full().data)
        assert same.norm() == pytest.approx(tensor.norm(), rel=1e-14)
