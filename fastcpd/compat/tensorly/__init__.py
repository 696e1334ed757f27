"""TensorLy's solvers on our kernels."""

import contextlib
from collections.abc import Iterator

from fastcpd.extras import importing

with importing("tensorly", "0.8", "The TensorLy adapter"):
    import tensorly

    from fastcpd.compat.tensorly.arrays import ARRAYS
    from fastcpd.compat.tensorly.products import Products

__all__ = ["backend", "enable"]


def enable() -> None:
    """Run TensorLy on our kernels from now on.

    It sets TensorLy's tensor algebra back end and, if the array back end is NumPy, replaces a few of its functions.
    """
    tensorly.tenalg.set_backend(Products.backend_name)
    if tensorly.get_backend() == "numpy":
        tensorly.set_backend(ARRAYS)


@contextlib.contextmanager
def backend() -> Iterator[None]:
    """Run TensorLy on our kernels inside a `with` block, and restore its back ends afterwards.

    Examples
    --------
    >>> from tensorly.decomposition import parafac
    >>> with fc.compat.tensorly.backend():
    ...     parafac(np.random.default_rng(0).random((20, 30, 40)), 2)
    (weights, factors) : rank-2 CPTensor of shape (20, 30, 40)
    """
    with contextlib.ExitStack() as restore:
        tenalg, name = tensorly.tenalg, tensorly.tenalg.get_backend()  # before 0.10, it is set only by its name
        restore.callback(
            tenalg.set_backend, name if name in tenalg.available_backend_names else tenalg.current_backend()
        )
        restore.callback(tensorly.set_backend, tensorly.backend.current_backend())
        enable()
        yield
