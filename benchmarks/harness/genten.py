"""GenTen as a peer. It has wheels for few platforms; without one, each function here returns no peers."""

import contextlib
import functools
import importlib
import importlib.util
import io
import os
import time
from unittest import mock

import numpy as np
import threadpoolctl

from .racing import Point


@functools.cache
def _module():
    """`pygenten`, or None.

    Its wheel holds an old OpenBLAS, which takes a newer processor for one without AVX. So while it loads, it is told
    to use the kernels that NumPy's OpenBLAS chose.
    """
    if not importlib.util.find_spec("pygenten"):
        return None
    chosen = [pool["architecture"] for pool in threadpoolctl.threadpool_info() if pool["internal_api"] == "openblas"]
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": chosen[0]} if chosen else {}):
        return importlib.import_module("pygenten")


def _model(factors):
    return _module().Ktensor(np.ones(factors[0].shape[1]), [np.array(each, np.float64, order="C") for each in factors])


def _cp_als(tensor, method):
    """`fit(start, sweeps)` and its recorder. GenTen shows no model between sweeps, but reports the time and error."""

    def fit(start, sweeps):
        with contextlib.redirect_stdout(io.StringIO()):
            options = {"maxiters": sweeps, "tol": 0, "printitn": 0, "mttkrp_method": method}
            return _module().cp_als(tensor(), init=_model(start), **options)

    def record(start, sweeps):
        started = time.perf_counter()
        history = fit(start, sweeps)[2]
        seconds = time.perf_counter() - started
        _, *entries, end = (history[i] for i in range(history.size()))  # the first is the start
        return [Point(seconds - end.cum_time + entry.cum_time, objective=entry.residual**2) for entry in entries]

    return fit, record


def _dense_tensors(tensor):
    """A function that gives GenTen's float64 tensor, for each memory order. Strided data is converted in each call."""

    def convert(order):
        return _module().Tensor(np.asarray(tensor, np.float64, order=order))

    def converter(order):
        if not tensor.flags.forc:
            return functools.partial(convert, order)
        converted = convert(order)
        return lambda: converted

    return {f"GenTen {order}": converter(order) for order in "FC"} if _module() else {}


def dense_mttkrps(tensor, factors):
    """Calls by name, each of which computes the MTTKRP of every mode. GenTen has no call for a single one."""

    def call(converted):
        options, model = _module().AlgParams(), _model(factors)
        options.mttkrp_method, options.mttkrp_all_method = _module().MttkrpPhan, _module().MttkrpAllIterated
        return lambda: converted().mttkrps(model, options)

    return {name: call(converted) for name, converted in _dense_tensors(tensor).items()}


def dense_solvers(tensor):
    """`(fit, recorder)` by name, with Phan's MTTKRP, which is GenTen's fastest on a CPU."""
    return {name: _cp_als(converted, _module().MttkrpPhan) for name, converted in _dense_tensors(tensor).items()}


def sparse_solvers(coo):
    """`(fit, recorder)` by name, for each of its two MTTKRPs that need no atomic additions."""
    if not (genten := _module()):
        return {}
    tensor = genten.Sptensor(coo.shape, coo.coords.astype(np.int64), coo.values.astype(np.float64))
    methods = {"GenTen duplicated": genten.MttkrpDuplicated, "GenTen permuted": genten.MttkrpPerm}
    return {name: _cp_als(lambda: tensor, method) for name, method in methods.items()}
