"""Time to the same error on the known cells, beside TensorLy's masked solvers and pyttb's L-BFGS-B."""

import functools
import warnings

import numpy as np
import pyttb
import tensorly
from pyttb.gcp.handles import gaussian, gaussian_grad
from pyttb.gcp.optimizers import LBFGSB
from tensorly.decomposition import _cp, _nn_cp

import fastcpd as fc

from .data import Case, load, shape_of
from .racing import Recording, race
from .timing import TINY
from .tracking import Tracked, figure

_TENSORS = ["60x50x40 r5 10%", "60x50x40 r5 50%", "60x50x40 r5 90%", "kinetic r4", "100x90x80 r8 50%"]
CASES = [f"{label}{kind}" for label in _TENSORS for kind in ("", " nonneg")]
SWEEPS = 3 if TINY else 200


def with_gaps(label):
    """Kinetic with its own gaps, or planted factors with 10% noise and that share of the cells missing."""
    name, rank, *options = label.split()
    if name == "kinetic":
        case = load(label)
        gaps = tensorly.datasets.load_kinetic().missing_values_position[tuple(map(slice, case.tensor.shape))]
        return case._replace(tensor=np.where(gaps, np.nan, case.tensor))
    rng, rank = np.random.default_rng(77), 2 if TINY else int(rank[1:])
    tensor = fc.to_tensor((None, [rng.random((length, rank)) ** 2 for length in shape_of(name)]))
    tensor += 0.1 * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(tensor.shape)
    tensor[rng.random(tensor.shape) < float(options[0][:-1]) / 100] = np.nan
    return Case(tensor, rank, "nonneg" in options)


def _tensorly(case, module, solver, start, **options):
    """Gaps start at the mean, which suits it far better than zero."""
    known = ~np.isnan(case.tensor)
    tensor, mask = np.where(known, case.tensor, np.nanmean(case.tensor)), known.astype(float)
    init = tensorly.cp_tensor.CPTensor((np.ones(case.rank), [factor.copy() for factor in start]))
    recording = Recording()
    with recording.spying(module, "unfolding_dot_khatri_rao", lambda _, model, mode: mode == 0 and tuple(model)):
        recording.note(*solver(tensor, case.rank, n_iter_max=SWEEPS, init=init, mask=mask, **({"tol": 0} | options)))
    return recording.points


def _gcp(case, start):
    tensor, mask = pyttb.tensor(np.nan_to_num(case.tensor)), np.asfortranarray(~np.isnan(case.tensor), float)
    recording = Recording()

    def note(vector):
        model = pyttb.ktensor.from_vector(vector, tensor.shape, False)
        recording.note(model.weights, model.factor_matrices)

    objective = gaussian, gaussian_grad, 0 if case.nonnegative else -np.inf
    optimizer = LBFGSB(maxiter=SWEEPS, factr=0, pgtol=0, callback=note)
    pyttb.gcp_opt(tensor, case.rank, objective, optimizer, pyttb.ktensor(start), mask, printitn=0)
    return recording.points


def _peers(case):
    peers = {"pyttb L-BFGS-B": functools.partial(_gcp, case)}
    if case.nonnegative:
        return peers | {"TensorLy MU": functools.partial(_tensorly, case, _nn_cp, _nn_cp.non_negative_parafac)}
    als = functools.partial(_tensorly, case, _cp, _cp.parafac)
    return peers | {"TensorLy": als, "TensorLy line search": functools.partial(als, linesearch=True, tol=1e-300)}


def measure(label):
    warnings.simplefilter("ignore", UserWarning)  # degeneracy is usual after a few sweeps
    case = with_gaps(label)
    options = {"constraints": fc.NonNegative() if case.nonnegative else None, "tol": 0, "progress": False}
    row, ours, theirs = race(
        lambda start, sweeps: fc.cp(case.tensor, case.rank, init=(None, start), max_iter=sweeps, **options),
        _peers(case),
        map(case.factors, range(1 if TINY or case.tensor.size > 500_000 else 3)),
        SWEEPS,
        lambda model: np.nansum((case.tensor - fc.to_tensor(model)) ** 2),
        lambda objective: objective * 1.001**2,
    )
    return row | {"error ratio": float(np.sqrt(ours / theirs))}


class Missing(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
