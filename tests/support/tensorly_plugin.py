"""A pytest plugin that runs TensorLy's own tests on our back end: pytest -p tensorly_plugin --pyargs tensorly."""

import numpy as np
import pytest

import fastcpd as fc
from fastcpd.compat import fallback
from fastcpd.compat.tensorly import svd

fallback.SMALLEST = svd._SMALL = 0  # their tensors are tiny, and would never reach a kernel


@pytest.fixture(autouse=True)
def _our_backend():
    np.random.seed(0)  # noqa: NPY002  (some of them draw from the global generator)
    with fc.compat.tensorly.backend():
        yield
