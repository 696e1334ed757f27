"""The Tucker decomposition."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from fastcpd import solvers
from fastcpd.fitting.multistart import Limits, Method, Options, Progress
from fastcpd.fitting.results import Setting, TuckerResult
from fastcpd.fitting.warnings import refuse_unobserved, warn_if_unfinished, warn_if_unobserved
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.clock import stopwatch
from fastcpd.solvers.tucker.hooi import tucker_step
from fastcpd.solvers.tucker.init import initial_tucker
from fastcpd.solvers.tucker.normalize import evaluate_tucker, to_tucker
from fastcpd.solvers.tucker.problem import Tucker


def tucker(
    tensor: Any,
    ranks: int | Sequence[int | None],
    *,
    observed: Any = None,
    init: Any = "auto",
    n_starts: int = 1,
    rng: int | np.random.Generator | None = 0,
    tol: float = 1e-8,
    max_iter: int = 1000,
    max_time: float | None = None,
    callback: Callable[[Progress], object] | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> TuckerResult:
    """Minimise ‖tensor - model‖² over the Tucker models with orthonormal factors, by HOOI.

    Parameters
    ----------
    tensor : array_like or sparse tensor
        As for `cp`, but not a Dask array.
    ranks : int or sequence
        The core's length in each mode, at most the tensor's. None leaves a mode whole.
    init : {"auto", "svd", "random"}, Tucker model or fit
        "svd" is the sequentially truncated higher-order SVD. So is "auto", unless many cells are missing.
    observed, n_starts, rng, tol, max_iter, max_time, callback, progress
        As for `cp`.

    Returns
    -------
    TuckerResult

    Warns
    -----
    ConvergenceWarning
        If the sweeps run out before `tol` is met.
    UnobservedWarning
        If a slice has no known cell.

    Examples
    --------
    >>> fit = fc.tucker(np.arange(60.0).reshape(3, 4, 5), [None, 2, 2])
    >>> fit.model.core.shape, fit.rel_error < 1e-10
    ((3, 2, 2), True)
    """
    options = Options(n_starts, rng, tol, max_iter, max_time, callback, progress)
    with stopwatch() as clock, contextlib.ExitStack() as guards:
        problem = Tucker(tensor, ranks, observed)
        if problem.dtype.kind != "c":  # else BLAS itself makes the passes over the tensor
            guards.enter_context(serial_blas)
        refuse_unobserved(problem)

        def solve(number: int, limits: Limits) -> solvers.Trace:
            start = initial_tucker(problem, "random" if number else init, rng=options.generator)
            return solvers.run(tucker_step(problem), start, limits([solvers.converged(problem, options.tol)]))

        found, _ = options.run(Method(problem, solve, to_tucker, evaluate_tucker), clock)
    data = problem.data
    fit = TuckerResult(**found, setting=Setting("gaussian", ((),) * len(problem.shape), data.mask(), data.labels))
    warn_if_unobserved(problem, range(len(problem.shape)))
    warn_if_unfinished(fit, options.tol)
    return fit
