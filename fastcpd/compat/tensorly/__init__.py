"""TensorLy's solvers on our kernels."""

import contextlib
from collections.abc import Iterator

import tensorly

from fastcpd.compat.tensorly.arrays import ARRAYS
from fastcpd.compat.tensorly.products import Products

__all__ = ["backend", "enable"]


def enable() -> None:
    """Run TensorLy on our kernels from now on.

    It sets TensorLy's tensor algebra back end and, if the array back end is NumPy, speeds that up too.
    """
    tensorly.tenalg.set_backend(Products.backend_name)
    if tensorly.get_backend() == "numpy":
        tensorly.set_backend(ARRAYS)


@contextlib.contextmanager
def backend() -> Iterator[None]:
    """Run TensorLy on our kernels inside a `with` block, and put its back ends back afterwards.

    Examples
    --------
    >>> from tensorly.decomposition import parafac
    >>> with fc.compat.tensorly.backend():
    ...     parafac(np.random.default_rng(0).random((20, 30, 40)), 2)
    (weights, factors) : rank-2 CPTensor of shape (20, 30, 40)
    """
    with contextlib.ExitStack() as restore:
        for manager in tensorly.tenalg, tensorly.backend:
            restore.callback(manager.set_backend, manager.current_backend())
        enable()
        yield
