"""One sweep of a sparse fit, beside GenTen with its fastest MTTKRP, and beside pyttb."""

import contextlib
import functools
import importlib
import io
import warnings

import pyttb

import fastcpd as fc

from .sparse_data import REAL, load
from .timing import per_sweep
from .tracking import Tracked, figure

CASES = [
    *(f"{name} r16" for name in REAL), "flights5 r100", "12092x9184x28818:5M r16", "200000x150000x1000:3M r16",
    "183x24x1140x1717:3M r5", "1600x4200x1600x4200x87:1M r40",
]  # fmt: skip


def _ours(case):
    warnings.simplefilter("ignore", fc.DegeneracyWarning)
    tensor, init = case.tensor(), (None, case.factors())
    return per_sweep(lambda sweeps: fc.cp(tensor, case.rank, init=init, tol=0, max_iter=sweeps, progress=False))


def _genten(case):
    try:
        genten = importlib.import_module("pygenten")
    except ImportError:
        return None  # it has wheels for few platforms
    sorted_tensor = case.tensor()
    tensor = genten.Sptensor(case.shape, sorted_tensor.coords.copy(), sorted_tensor.values.copy())

    def fit(method, sweeps):
        with contextlib.redirect_stdout(io.StringIO()):
            genten.cp_als(tensor, rank=case.rank, maxiters=sweeps, tol=0, printitn=0, mttkrp_method=method)

    return min(per_sweep(functools.partial(fit, method)) for method in (genten.MttkrpDuplicated, genten.MttkrpPerm))


def _pyttb(case):
    sorted_tensor, init = case.tensor(), pyttb.ktensor(case.factors())
    tensor = pyttb.sptensor(sorted_tensor.coords.copy(), sorted_tensor.values[:, None].copy(), case.shape)
    return per_sweep(lambda sweeps: pyttb.cp_als(tensor, case.rank, stoptol=0, maxiters=sweeps, init=init, printitn=0))


def measure(label):
    case = load(label)
    seconds, genten = _ours(case), _genten(case)
    return {
        "ms": 1e3 * seconds,
        "speedup on GenTen": genten and genten / seconds,
        "speedup on pyttb": _pyttb(case) / seconds,
    }


class SparseSweep(Tracked, cases=CASES, measure=measure):
    track_speedup_on_genten = figure("speedup on GenTen")
    track_speedup_on_pyttb = figure("speedup on pyttb")
