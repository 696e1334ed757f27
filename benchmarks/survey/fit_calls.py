"""For each way into a fit, and each call that follows one, a function from a label to our call and the peers'."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pyttb
import tensorly
import tlviz
import xarray as xr
from tensorly import decomposition

import fastcpd as fc

from ..fits import adapters
from ..harness import solvers
from ..harness.data import load

SWEEPS = 10
_folder = functools.cache(tempfile.TemporaryDirectory)


def _path(name):
    return Path(_folder().name) / name


def _fits(case, our_tensor=None, peers=None):
    """`SWEEPS` sweeps from one start."""
    start = case.factors()
    ours = solvers.ours(case.tensor if our_tensor is None else our_tensor, case.nonnegative, tol=0)
    return functools.partial(ours.fit, start, SWEEPS), {
        name: functools.partial(peer.fit, start, SWEEPS) for name, peer in (peers or solvers.dense_peers(case)).items()
    }


def cp(label):
    return _fits(load(label))


def cp_nonnegative(label):
    return _fits(load(label)._replace(nonnegative=True))


def cp_labelled(label):
    case = load(label)
    coords = {f"mode_{mode}": np.arange(length) for mode, length in enumerate(case.tensor.shape)}
    return _fits(case, xr.DataArray(case.tensor, coords))


def cp_mapped(label):
    case = load(label)
    np.save(_path("mapped.npy"), case.tensor)
    return _fits(case, np.load(_path("mapped.npy"), mmap_mode="r"))


def _with_gaps(case):
    known = np.random.default_rng(1).random(case.tensor.shape) > 0.2
    return np.where(known, case.tensor.astype(case.factors()[0].dtype), np.nan)


def cp_missing(label):
    """Our sweep solves each block exactly and TensorLy's only fills the gaps, so the `missing` suite is the fairer."""
    case = load(label)
    tensor = _with_gaps(case)
    return _fits(case, tensor, {"TensorLy": solvers.masked_tensorly(tensor)["TensorLy"]})


def mttkrp_dask(label):
    """In four chunks, on Dask's threads."""
    case, mode = load(label), int(label[-1])
    longest, factors = np.argmax(case.tensor.shape), case.factors()
    chunks = [-(-length // 4) if other == longest else length for other, length in enumerate(case.tensor.shape)]
    array, letters = da.from_array(case.tensor, chunks).persist(), "abcdef"[: len(factors)]
    inputs = ",".join([letters, *(f"{letter}r" for letter in letters if letter != letters[mode])])
    others = factors[:mode] + factors[mode + 1 :]
    return lambda: fc.mttkrp(array, factors, mode), {
        "Dask einsum": lambda: da.einsum(f"{inputs}->{letters[mode]}r", array, *others, optimize=True).compute()
    }


def tucker(label):
    """Two sweeps from a random start."""
    case = load(label)
    ranks = [max(1, min(case.rank, length // 2)) for length in case.tensor.shape]
    ranks = [min(rank, int(np.prod(ranks)) // rank) for rank in ranks]
    by_rows, by_columns = case.by_rows(), case.by_columns()

    def with_pyttb():
        with contextlib.redirect_stdout(None):
            return pyttb.tucker_als(by_columns(), ranks, stoptol=0, maxiters=2, printitn=0)

    return lambda: fc.tucker(case.tensor, ranks, init="random", max_iter=2, tol=0), {
        "TensorLy": lambda: decomposition.tucker(
            by_rows.astype(case.factors()[0].dtype, copy=False), ranks, n_iter_max=2, init="random", tol=0
        ),
    } | ({"pyttb": with_pyttb} if max(case.tensor.shape) < 3000 else {})  # it forms an Iₙ x Iₙ matrix


def _floats(case):
    return case._replace(tensor=case.tensor.astype(case.factors()[0].dtype, copy=False))


def adapter_tensorly(label):
    fit = adapters.tensorly_fit("parafac", _floats(load(label)), None)
    return lambda: fit(True), {"TensorLy": lambda: fit(False)}


def adapter_pyttb(label):
    case = load(label)
    fit = adapters.pyttb_fit("cp_als", pyttb.tensor(case.tensor), [f.astype(np.float64) for f in case.factors()])
    return lambda: fit(True), {"pyttb": lambda: fit(False)}


def _fitted(label):
    case = _floats(load(label))
    return case, fc.cp(case.tensor, case.rank, init=(None, case.factors()), max_iter=2, tol=0)


def project(label):
    (case, fit), mode = _fitted(label), int(label[-1])
    weights, factors = fit.model

    def by_hand():
        basis, samples = tensorly.tenalg.khatri_rao(factors, weights, mode), tensorly.unfold(case.tensor, mode)
        scores = np.linalg.lstsq(basis.T @ basis, (samples @ basis).T)[0].T
        return scores, np.linalg.norm(samples - scores @ basis.T, axis=1) / np.linalg.norm(samples, axis=1)

    return lambda: fc.project(fit, case.tensor, mode), {"TensorLy and NumPy": by_hand}


def impute(label):
    case, fit = _fitted(label)
    tensor = _with_gaps(case)
    return lambda: fc.impute(fit, tensor), {
        "TensorLy and NumPy": lambda: np.where(np.isnan(tensor), tensorly.cp_to_tensor(fit.model), tensor)
    }


def core_consistency(label):
    case, fit = _fitted(label)
    return lambda: fc.core_consistency(case.tensor, fit.model), {
        "TLViz": lambda: tlviz.model_evaluation.core_consistency(fit.model, case.tensor)
    }


def match(label):
    case = load(label)
    first, second = ((np.ones(case.rank), case.factors(seed)) for seed in range(2))
    return lambda: fc.match(first, second), {
        "TLViz": lambda: tlviz.factor_tools.factor_match_score(first, second, consider_weights=False)
    }


def outliers(label):
    (case, fit), mode = _fitted(label), int(label[-1])
    return lambda: fc.outliers(fit, case.tensor, mode), {
        "TLViz": lambda: tlviz.outliers.compute_outlier_info(fit.model, case.tensor, mode=mode)
    }


def to_xarray(label):
    _, fit = _fitted(label)
    factors = {f"factor_{mode}": ((f"mode_{mode}", "r"), factor) for mode, factor in enumerate(fit.model.factors)}
    variables = {"weights": ("r", fit.model.weights), **factors}
    return lambda: fc.to_xarray(fit), {"xarray": lambda: xr.Dataset(variables, {"r": np.arange(len(fit.model[0]))})}


def save(label):
    """Beside the same arrays in NumPy's own `.npz`, also synced to disk."""
    _, fit = _fitted(label)

    def with_numpy():
        with _path("arrays.npz").open("wb") as file:
            np.savez(file, fit.history, fit.model.weights, *fit.model.factors)
            file.flush()
            os.fsync(file.fileno())

    return lambda: fc.save(_path("fit.npz"), fit), {"NumPy": with_numpy}


def load_fit(label):
    write, theirs = save(label)
    write(), theirs["NumPy"]()

    def with_numpy():
        with np.load(_path("arrays.npz")) as file:
            return dict(file)

    return lambda: fc.load(_path("fit.npz")), {"NumPy": with_numpy}


def write_tensor(label):
    case = load(label)
    tensor = case.by_columns()
    return lambda: fc.write_tensor(_path("ours.tns"), case.tensor), {
        "pyttb": lambda: pyttb.export_data(tensor(), _path("theirs.tns"))
    }


def read_tensor(label):
    write_tensor(label)[1]["pyttb"]()
    return lambda: fc.read_tensor(_path("theirs.tns")), {"pyttb": lambda: pyttb.import_data(_path("theirs.tns"))}
