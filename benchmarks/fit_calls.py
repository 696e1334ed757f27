"""The same for whole fits of a few sweeps from one start, through each way in, and for what follows a fit."""

import contextlib
import functools
import subprocess
import sys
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

from . import adapters
from .data import load
from .peers import ours, peers

SWEEPS = 10
_folder = functools.cache(tempfile.TemporaryDirectory)


def _path(name):
    return Path(_folder().name) / name


def _fits(case, our_case=None):
    start = case.factors()
    return functools.partial(ours(our_case or case), start, SWEEPS), {
        name: functools.partial(fit, start, SWEEPS) for name, fit in peers(case).items()
    }


def cp(label):
    return _fits(load(label))


def cp_nonnegative(label):
    return _fits(load(label)._replace(nonnegative=True))


def cp_labelled(label):
    case = load(label)
    coords = {f"mode_{mode}": np.arange(length) for mode, length in enumerate(case.tensor.shape)}
    return _fits(case, case._replace(tensor=xr.DataArray(case.tensor, coords)))


def cp_mapped(label):
    case = load(label)
    np.save(_path("mapped.npy"), case.tensor)
    return _fits(case, case._replace(tensor=np.load(_path("mapped.npy"), mmap_mode="r")))


def _with_gaps(case):
    known = np.random.default_rng(1).random(case.tensor.shape) > 0.2
    return np.where(known, case.tensor.astype(case.factors()[0].dtype), np.nan), known


def cp_missing(label):
    """Our sweep solves each block exactly and TensorLy's only fills the gaps, so the `missing` suite is the fairer."""
    case = load(label)
    (tensor, known), start = _with_gaps(case), case.factors()
    filled = np.nan_to_num(tensor)
    return functools.partial(ours(case._replace(tensor=tensor)), start, SWEEPS), {
        "TensorLy": lambda: decomposition.parafac(
            filled, case.rank, SWEEPS, tensorly.cp_tensor.CPTensor((None, case.factors())), mask=known, tol=1e-300
        )
    }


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
    tensor = _with_gaps(case)[0]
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
    _, fit = _fitted(label)
    theirs = pyttb.ktensor([factor.astype(np.float64) for factor in fit.model.factors])
    return lambda: fc.save(_path("fit.npz"), fit), {"pyttb": lambda: pyttb.export_data(theirs, _path("fit.tns"))}


def load_fit(label):
    write, theirs = save(label)
    write(), theirs["pyttb"]()
    return lambda: fc.load(_path("fit.npz")), {"pyttb": lambda: pyttb.import_data(_path("fit.tns"))}


def write_tensor(label):
    case = load(label)
    tensor = case.by_columns()
    return lambda: fc.write_tensor(_path("ours.tns"), case.tensor), {
        "pyttb": lambda: pyttb.export_data(tensor(), _path("theirs.tns"))
    }


def read_tensor(label):
    write_tensor(label)[1]["pyttb"]()
    return lambda: fc.read_tensor(_path("theirs.tns")), {"pyttb": lambda: pyttb.import_data(_path("theirs.tns"))}


def command(label):
    """A whole process, beside a script that does the same with TensorLy. The data is planted, with 10% noise."""
    case, path = load(label), str(_path("command.npy"))
    signal = fc.to_tensor((None, [factor - 0.5 for factor in case.factors()]))
    np.save(path, signal + 0.1 * signal.std() * np.random.default_rng(0).standard_normal(signal.shape, signal.dtype))
    script = (
        "import sys, numpy, tensorly.decomposition as solvers\n"
        f"solvers.parafac(numpy.load(sys.argv[1]), {case.rank}, 1000, init='random', random_state=0)"
    )

    def run(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    return lambda: run("-m", "fastcpd", path, "--rank", str(case.rank)), {"TensorLy": lambda: run("-c", script, path)}
