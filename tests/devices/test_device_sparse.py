"""Sparse PyTorch tensors."""

import numpy as np
import pytest
from libraries import opened
from numpy.testing import assert_allclose, assert_array_equal

import fastcpd as fc

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse (invariant|CSR):UserWarning")


@pytest.fixture(params=["torch-cpu"])
def pytorch(request):
    with opened(request.param) as library:
        yield library


def skewed(library, shape, count, dtype="d"):
    """The same tensor as a COO and as PyTorch's. Some cells are listed twice."""
    rng = np.random.default_rng(count)
    coords, values = (rng.random((count, len(shape))) ** 3 * shape).astype(int), rng.random(count).astype(dtype)
    return fc.COO(coords, values, shape), torch.sparse_coo_tensor(library.put(coords.T), library.put(values), shape)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 4097, 300_000])
@pytest.mark.parametrize(
    ("shape", "rank", "dtype"), [((900, 3), 1, "d"), ((50, 700, 300), 16, "d"), ((9, 80, 70, 60), 37, "f")]
)
def test_mttkrp_equals_that_of_a_coo(pytorch, shape, rank, dtype, count):
    coo, tensor = skewed(pytorch, shape, count, dtype)
    factors = [np.random.default_rng(n).random((n, rank)).astype(dtype) for n in shape]
    for mode in range(len(shape)):
        product = pytorch.get(fc.mttkrp(tensor, list(map(pytorch.put, factors)), mode))
        assert product.dtype == dtype
        rounding = (8 + np.sqrt(count)) * np.finfo(dtype).eps  # of a running sum
        assert_allclose(product, fc.mttkrp(coo, [f.astype("d") for f in factors], mode), rounding)


def test_a_fit_equals_that_of_a_coo_and_is_repeatable(pytorch):
    coo, tensor = skewed(pytorch, (50, 700, 300), 100_000)
    options = {"constraints": fc.NonNegative(), "init": "random", "tol": 0, "max_iter": 10}
    fit, again, expected = (fc.cp(x, 4, **options) for x in (tensor, tensor, coo))
    for mode in range(3):
        assert_array_equal(fit.model.factors[mode], again.model.factors[mode])
        assert_allclose(fit.model.factors[mode], expected.model.factors[mode], atol=1e-9)
    assert_allclose(fit.rel_error, expected.rel_error, 1e-9)
    assert_allclose(fc.outliers(fit, tensor).residual, fc.outliers(fit, coo).residual, 1e-9)
    assert_allclose(fc.core_consistency(tensor, fit), fc.core_consistency(coo, fit), 1e-7)
    assert_allclose(fc.project(fit, tensor).scores, fc.project(fit, coo).scores, atol=1e-9)


def test_the_default_fit_finds_planted_blocks(pytorch):
    rng = np.random.default_rng(0)
    truth = None, [rng.random((n, 3)) * (rng.random((n, 3)) < 0.3) for n in (40, 50, 60)]
    for dtype in "df":
        fit = fc.cp(pytorch.put(fc.to_tensor(truth).astype(dtype)).to_sparse(), 3)
        assert fit.rel_error < 1e-3
        assert fc.match(fit, truth).score > 0.9999


@pytest.mark.parametrize("dtype", ["d", "D"])
def test_a_mask_may_be_sparse(pytorch, dtype):
    rng = np.random.default_rng(0)
    x, known = rng.random((6, 5, 4)).astype(dtype), rng.random((6, 5, 4)) > 0.2
    fit, expected = (fc.cp(x, 1, observed=mask) for mask in (pytorch.put(known).to_sparse(), known))
    assert_array_equal(fc.impute(fit, x), fc.impute(expected, x))
