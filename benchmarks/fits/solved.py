"""The share of hard planted problems that the default call solves, beside the peers at their best settings."""

import time

import numpy as np
import pyttb
from pyttb.gcp.handles import gaussian, gaussian_grad
from pyttb.gcp.optimizers import LBFGSB
from tensorly import decomposition

import fastcpd as fc

from ..harness.planted import FAMILIES
from ..harness.solvers import NEVER
from ..harness.suite import Suite, figure
from ..harness.timing import TINY

PROBLEMS, SWEEPS = (1, 2) if TINY else (7, 1000)


def _ours(problem):
    return fc.cp(problem.tensor, problem.rank, constraints=fc.NonNegative() if problem.nonnegative else None)


def _tensorly(init):
    def fit(tensor, problem):
        options = {"n_iter_max": SWEEPS, "init": init, "random_state": 0}
        if problem.nonnegative:
            return tuple(decomposition.non_negative_parafac_hals(tensor, problem.rank, tol=0, **options))
        return tuple(decomposition.parafac(tensor, problem.rank, tol=NEVER, linesearch=True, **options))

    return fit


def _random_start(problem):
    rng = np.random.default_rng(0)
    return pyttb.ktensor([rng.random((length, problem.rank)) for length in problem.tensor.shape])


def _pyttb_als(tensor, problem):
    """It has no constraints, and no singular vectors past a mode's length."""
    init = "nvecs" if problem.rank <= min(tensor.shape) else _random_start(problem)
    model = pyttb.cp_als(pyttb.tensor(tensor), problem.rank, stoptol=0, maxiters=SWEEPS, init=init, printitn=0)[0]
    return model.weights, model.factor_matrices


def _pyttb_lbfgsb(tensor, problem):
    """The start is scaled to the data, as its own random one is."""
    objective, start = (gaussian, gaussian_grad, 0 if problem.nonnegative else -np.inf), _random_start(problem)
    start = (start * float(np.linalg.norm(tensor) / start.norm())).normalize("all")
    optimizer = LBFGSB(maxiter=SWEEPS, factr=0, pgtol=0)
    model = pyttb.gcp_opt(pyttb.tensor(tensor), problem.rank, objective, optimizer, start, printitn=0)[0]
    return model.weights, model.factor_matrices


PEERS = {"TensorLy": (_tensorly("svd"), _tensorly("random")), "pyttb": (_pyttb_lbfgsb, _pyttb_als)}


def _solves(setting, problem):
    """A peer gets float32 data as float64."""
    try:
        return problem.is_solved_by(setting(problem.tensor.astype(np.float64), problem))
    except np.linalg.LinAlgError:
        return False


def _solved_at_best(settings, problems):
    best = 0
    for setting in settings:
        if best < len(problems):
            best = max(best, sum(_solves(setting, problem) for problem in problems))
    return best


class Solved(Suite):
    """Each peer has 1000 iterations and no tolerance, and counts its better setting on each family."""

    cases, unit = tuple(FAMILIES), "share"
    track_solved = figure(lambda row: row["fastcpd"] / row["problems"])
    track_solved_by_tensorly = figure(lambda row: row["TensorLy"] / row["problems"])
    track_solved_by_pyttb = figure(lambda row: row["pyttb"] / row["problems"])

    def measure(self, label):
        problems = [FAMILIES[label](np.random.default_rng([self.cases.index(label), n])) for n in range(PROBLEMS)]
        _ours(problems[0])  # compiles
        started = time.perf_counter()
        fits = list(map(_ours, problems))
        seconds = time.perf_counter() - started
        solved = [problem.is_solved_by(fit.model) for problem, fit in zip(problems, fits, strict=True)]
        return {
            "problems": len(problems),
            "fastcpd": sum(solved),
            **{name: _solved_at_best(settings, problems) for name, settings in PEERS.items()},
            "wrong, yet converged": sum(fit.converged and not right for fit, right in zip(fits, solved, strict=True)),
            "ms": 1e3 * seconds / len(problems),
        }

    def summarise(self, rows):
        counts = [name for name in next(iter(rows.values())) if name != "ms"]
        return rows | {"all": {name: sum(row[name] for row in rows.values()) for name in counts}}
