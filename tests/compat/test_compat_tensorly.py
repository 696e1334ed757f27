"""TensorLy on our back end gives TensorLy's answers. `.ci/run` also runs its own tests there."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import tensorly as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    assert_close,
    blas_threads,
    draw_array,
    draw_factors,
    floats,
    generators,
    layouts,
    planted,
    python_output,
    shapes,
)
from tensorly import decomposition, tenalg
from tensorly.contrib.sparse.backend import sparse_context
from threadpoolctl import threadpool_limits

import fastcpd as fc
from fastcpd.algebra import contractions
from fastcpd.compat import fallback
from fastcpd.compat.tensorly import backend, enable, svd
from fastcpd.kernels.dense.source import Source
from fastcpd.runtime.jit import Kernel

X = np.abs(planted((50, 60, 45), 4, noise=0.1))
MASK = (np.random.default_rng(0).random(X.shape) > 0.2).astype(float)


def both(call):
    """Our result, TensorLy's, and whether ours ran a kernel."""
    with (
        backend(),
        mock.patch.object(Kernel, "__call__", autospec=True, side_effect=Kernel.__call__) as runs,
        mock.patch.object(Source, "of", side_effect=Source.of) as reads,  # small kernels are called directly
    ):
        ours = call()
    return ours, call(), runs.called or reads.called


def any_size():
    return mock.patch.object(fallback, "SMALLEST", 0)


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("parafac", {}),
        ("parafac", {"init": "random", "normalize_factors": True, "linesearch": True}),
        ("parafac", {"init": "random", "mask": MASK}),
        ("non_negative_parafac", {}),
        ("non_negative_parafac", {"init": "random", "mask": MASK}),
        ("non_negative_parafac_hals", {}),
        ("constrained_parafac", {"non_negative": True}),
        ("tucker", {"rank": [4, 3, 2]}),
        ("tucker", {"rank": [4, 3, 2], "mask": MASK, "init": "random"}),
        ("parafac2", {}),
    ],
)
def test_ten_sweeps_end_where_they_do_without_us(solver, options):
    options = {"rank": 4, "n_iter_max": 10, "random_state": 0} | options
    with mock.patch.object(fallback, "SMALLEST", 500):  # PARAFAC2 fits a small projected tensor
        ours, theirs, ran = both(lambda: getattr(decomposition, solver)(X, **options))
    assert ran
    for found, expected in zip([ours[0], *ours.factors], [theirs[0], *theirs.factors], strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8 * np.abs(expected).max())


@settings(max_examples=40)
@given(shapes(2, 5), floats, layouts, generators)
def test_each_product(shape, dtype, layout, rng):
    tensor, factors = draw_array(rng, shape, dtype, layout), draw_factors(rng, shape, 3, dtype)
    weights, mode, modes = draw_array(rng, (3,), dtype), int(rng.integers(len(shape))), rng.permutation(len(shape))
    mixed = [factors[m] if rng.random() < 0.5 else factors[m][:, 0] for m in modes]
    calls = [
        lambda: tenalg.unfolding_dot_khatri_rao(tensor, (weights, factors), mode),
        lambda: tenalg.unfolding_dot_khatri_rao(tensor, (None, factors), mode),
        lambda: tenalg.mode_dot(tensor, factors[mode], mode, transpose=True),
        lambda: tenalg.mode_dot(tensor, factors[-1][:, 0], -1),
        lambda: tenalg.multi_mode_dot(tensor, mixed, modes.tolist(), skip=mode, transpose=True),
        lambda: tenalg.multi_mode_dot(tensor, [factor.T for factor in factors]),
        lambda: tenalg.khatri_rao(factors, weights, mask=tensor > 0),
        lambda: tenalg.khatri_rao([*factors, factors[0]], skip_matrix=mode),
        lambda: tenalg.kronecker([*factors[:2], factors[0]], skip_matrix=1, reverse=True),
        lambda: tenalg.kronecker(factors[:2], reverse=True),
        lambda: tenalg.outer([factors[0], weights, factors[1]]),
        lambda: np.asarray(tl.norm(tensor)),
    ]
    with any_size():
        results = [both(call) for call in calls]
    assert all(ran for _, _, ran in results[:-1])
    for ours, theirs, _ in results:
        assert_close(ours, theirs, theirs.dtype)


A, B, T = np.arange(6.0).reshape(3, 2), np.arange(8.0).reshape(4, 2), np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tenalg.unfolding_dot_khatri_rao(T * 1j, (None, [A, B]), 0),
        lambda: tenalg.mode_dot(T, A * 1j, 0, transpose=True),
        lambda: tenalg.mode_dot(T.astype(int), A.T.astype(int), 0),
        lambda: tenalg.mode_dot(T.astype(np.uint8), A.T.astype(np.float32), 0),
        lambda: tenalg.mode_dot(T.astype(np.longdouble), A.T, 0),
        lambda: tenalg.mode_dot(np.ma.masked_less(T, 2), A.T, 0),
        lambda: tenalg.mode_dot(T[:, :0], A.T, 0),
        lambda: tenalg.multi_mode_dot(T, [A.T, B], modes=[0, 0]),
        lambda: tenalg.multi_mode_dot(T, (matrix.T for matrix in (A, B)), modes=[0, 1]),
        lambda: tenalg.khatri_rao([A], weights=np.array([2.0, 3.0])),
    ],
)
def test_what_kernels_do_not_cover_is_left_to_tensorly(call):
    with any_size():
        ours, theirs, ran = both(call)
    assert (ran, type(ours)) == (False, type(theirs))
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tenalg.mode_dot(T, B, 0), "not aligned in mode-0"),
        (lambda: tenalg.multi_mode_dot(T, [A.T, A.T]), "not aligned in mode-1"),
        (lambda: tenalg.unfolding_dot_khatri_rao(T, (None, [A, A]), 0), r"shapes \(3,4\) and \(3,2\)"),
        (lambda: tenalg.khatri_rao([A, T]), "must have same number of columns"),
    ],
)
def test_errors_of_arguments_are_tensorlys(call, words):
    with any_size(), backend(), pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("fault", [TypeError, ValueError])
def test_a_fault_of_ours_is_not_hidden(fault):
    with any_size(), backend(), mock.patch.object(contractions, "mode_dot", side_effect=fault), pytest.raises(fault):
        tenalg.mode_dot(T, A.T, 0)


@pytest.mark.parametrize("shape", [(3, 4), (20, 500), (500, 20), (100, 120)])
def test_the_svd_has_numpys_fields_and_layout(shape):
    ours, theirs, _ = both(lambda: tl.svd(X.ravel()[: shape[0] * shape[1]].reshape(shape), full_matrices=False))
    assert type(ours) is type(theirs)
    assert [part.strides for part in ours] == [part.strides for part in theirs]
    assert_close(ours.S, theirs.S)


def test_a_complex_fit():
    ours, theirs, _ = both(lambda: decomposition.parafac(X * (1 + 2j), 2, n_iter_max=3))
    np.testing.assert_allclose(ours.factors[0], theirs.factors[0], rtol=1e-10)


def test_data_changed_in_place_is_seen():
    tensor, model = X.copy(), (None, draw_factors(np.random.default_rng(0), X.shape, 3))
    with backend():
        before = tenalg.unfolding_dot_khatri_rao(tensor, model, 0)
        tensor *= 2
        assert_close(tenalg.unfolding_dot_khatri_rao(tensor, model, 0), 2 * before)


@given(st.integers(1, 30), st.integers(1, 400), st.sampled_from([0, 3, 7, 8, 9, 20]), floats, st.booleans(), generators)
def test_the_svd_is_as_accurate_as_lapacks(rows, columns, decades, dtype, transposed, rng):
    u, _, vh = np.linalg.svd(rng.standard_normal((rows, columns)), full_matrices=False)
    matrix = (u * np.logspace(0, -decades, len(vh)) @ vh).astype(dtype)
    matrix = matrix.T if transposed else matrix
    with mock.patch.object(svd, "_SMALL", 0), backend():
        u, s, vh = tl.svd(matrix, full_matrices=False)
    assert_close(s, np.linalg.svd(matrix, compute_uv=False), dtype)
    assert_close(u * s @ vh, matrix, dtype)
    assert_close(u.T @ u, np.eye(len(s)), dtype)
    assert_close(vh @ vh.T, np.eye(len(s)), dtype)


@pytest.mark.parametrize("scale", [0, 1e-200, 1e-160, 1e200])
def test_the_svd_at_any_scale(scale):
    matrix = X.reshape(len(X), -1)
    found, expected = svd.thin_svd(scale * matrix)[1], scale * np.linalg.svd(matrix, compute_uv=False)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_moveaxis():
    with backend():
        for move in (0, -1), (-2, 0), (1, 1), ([0, 1], [2, 0]):
            assert np.array_equal(tl.moveaxis(X, *move), np.moveaxis(X, *move))
        with pytest.raises(np.exceptions.AxisError):
            tl.moveaxis(X, 3, 0)


def selected():
    return tenalg.current_backend(), tl.backend.current_backend(), blas_threads()


def test_an_exception_restores_the_back_ends_and_the_threads():
    with tenalg.backend_context("einsum"), threadpool_limits(3, "blas"):
        before = selected()
        with pytest.raises(np.linalg.LinAlgError), backend():
            tl.solve(np.zeros((4, 4)), np.ones((4, 10_000)))
        assert selected() == before


def test_enable_holds_no_thread_limit_and_serves_other_threads():
    with backend(), threadpool_limits(3, "blas"):  # the block undoes `enable`
        tenalg.set_backend("core")
        enable()
        decomposition.parafac(X, 4, n_iter_max=2)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(tenalg.get_backend).result() == "fastcpd"
        assert (tl.get_backend(), blas_threads()) == ("numpy", {3})


def test_another_array_back_end_stays_selected():
    with sparse_context(), fc.compat.tensorly.backend():
        assert tl.get_backend() == "numpy.sparse"


@pytest.mark.process
def test_an_adapter_imports_its_library_on_first_use():
    code = """
        import sys, fastcpd as fc
        print({"tensorly", "pyttb"} & set(sys.modules), fc.compat.tensorly.enable(), "pyttb" in sys.modules)
    """
    assert python_output("-c", code).split() == ["set()", "None", "False"]
