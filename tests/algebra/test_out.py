import numpy as np
import pytest
from support import LAYOUTS, assert_close, in_layout

import fastcpd as fc

RNG = np.random.default_rng(0)
X, A = RNG.random((4, 4, 4)), RNG.random((4, 4))
CALLS = {
    "outer": lambda **out: fc.outer(A[:3], **out),
    "kron": lambda **out: fc.kron([A, A], **out),
    "khatri_rao": lambda **out: fc.khatri_rao([A, A], **out),
    "khatri_rao_except": lambda **out: fc.khatri_rao_except([A, A, A], 1, **out),
    "unfold": lambda **out: fc.unfold(X, 1, **out),
    "fold": lambda **out: fc.fold(X.reshape(4, 16), 1, X.shape, **out),
    "mode_dot": lambda **out: fc.mode_dot(X.T, A, 1, **out),
    "multi_mode_dot": lambda **out: fc.multi_mode_dot(X, [A, A[0], A], **out),
    "mttkrp": lambda **out: fc.mttkrp(X, [A[:, :3]] * 3, 1, **out),
    "to_tensor": lambda **out: fc.to_tensor((A[0], [A, A, A]), **out),
    "predict": lambda **out: fc.predict((X, [A, A, A]), [[0, 1, 2], [3, 3, 3]], **out),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_is_filled_and_returned(name, layout):
    expected = CALLS[name]()
    out = in_layout(np.full(expected.shape, np.nan), layout)
    assert CALLS[name](out=out) is out
    assert_close(out, expected)


@pytest.mark.parametrize("name", CALLS)
def test_an_unsuitable_out_is_refused_untouched(name):
    shape = CALLS[name]().shape
    for out, error, words in [
        (np.zeros((*shape, 1)), ValueError, "out has shape"),
        (np.zeros(shape, np.float32), TypeError, "out has dtype float32"),
        (np.broadcast_to(0.0, shape), ValueError, "out is read-only"),
        (np.zeros(shape).tolist(), TypeError, "out must be a NumPy array"),
    ]:
        with pytest.raises(error, match=words):
            CALLS[name](out=out)
        assert not np.any(out)


def test_out_may_be_an_input():
    tensor, matrix = RNG.random((90, 90, 90)), RNG.random((90, 90))
    for mode in range(3):
        expected = fc.mode_dot(tensor, matrix, mode)
        assert_close(fc.mode_dot(tensor, matrix, mode, out=tensor), expected)
    expected = fc.unfold(tensor, 1)
    assert_close(fc.unfold(tensor, 1, out=tensor.reshape(90, -1)), expected)
    factors = [matrix.copy() for _ in range(3)]
    expected = fc.mttkrp(tensor, factors, 0)
    assert_close(fc.mttkrp(tensor, factors, 0, out=factors[1]), expected)


def test_out_may_overlap_the_matrix_of_a_product_along_long_rows():
    rng = np.random.default_rng(0)
    tensor, out = rng.random((12, 40_000)), rng.random((12, 40_000))
    matrix = out.ravel()[:144].reshape(12, 12)
    expected = matrix @ tensor
    np.testing.assert_allclose(fc.mode_dot(tensor, matrix, 0, out=out), expected, rtol=1e-14)
