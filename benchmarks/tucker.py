"""Tucker: time to the same error, start included, beside the faster of pyttb and TensorLy with its better start.

The goal is 0.1% above the worse of the two errors after `SWEEPS` sweeps. Each side is timed for the
fewest sweeps whose model, rebuilt in full, meets it.
"""

import contextlib
import functools
import logging

import numpy as np
import pyttb
import tensorly

import fastcpd as fc

from .data import load, shape_of
from .timing import TINY, best, once, settle
from .tracking import Tracked, figure

CASES = ["pines 20x20x10", "pines 60x60x30", "300x300x300 15x15x15", "3000x150x60 12x10x8", "70x70x70x70 6x6x6x6"]
SWEEPS = 2 if TINY else 6


def _problem(label):
    """Planted cores decay along every mode, and are twice as long as the fit's. The noise is 10%."""
    name, ranks = label.split()
    ranks = [2 if TINY else int(rank) for rank in ranks.split("x")]
    if name == "pines":
        return load("pines r1").tensor, ranks
    rng = np.random.default_rng(77)
    factors = [
        rng.standard_normal((n, 2 * r)) / (1 + np.arange(2 * r)) for n, r in zip(shape_of(name), ranks, strict=True)
    ]
    tensor = fc.to_tensor((rng.standard_normal([2 * rank for rank in ranks]), factors))
    return tensor + 0.1 * tensor.std() * rng.standard_normal(tensor.shape), ranks


def _solvers(tensor, ranks):
    columns = pyttb.tensor(np.asfortranarray(tensor), copy=False)

    def with_pyttb(init, sweeps):
        np.random.seed(0)  # noqa: NPY002 - it draws from the global generator
        with contextlib.redirect_stdout(None):
            return pyttb.tucker_als(columns, ranks, stoptol=0, maxiters=sweeps, init=init, printitn=0)[0]

    def with_tensorly(init, sweeps):
        return tensorly.decomposition.tucker(tensor, ranks, n_iter_max=sweeps, init=init, tol=0, random_state=0)

    return {
        "fastcpd": lambda sweeps: fc.tucker(tensor, ranks, max_iter=sweeps, tol=0, progress=False).model,
        "pyttb, random": functools.partial(with_pyttb, "random"),
        "pyttb, nvecs": functools.partial(with_pyttb, "nvecs"),
        "TensorLy, random": functools.partial(with_tensorly, "random"),
    } | ({"TensorLy, svd": functools.partial(with_tensorly, "svd")} if tensor.size < 10**7 else {})


def measure(label):
    logging.disable(logging.WARNING)  # pyttb logs each copy that it makes
    tensor, ranks = _problem(label)
    solvers = _solvers(tensor, ranks)

    @functools.cache
    def run(name, sweeps):
        models = []
        settle()
        seconds = once(lambda: models.append(solvers[name](sweeps)))
        return seconds, np.linalg.norm(tensor - fc.to_tensor(models[0]))

    def seconds_to(name, goal):
        sweeps = next(count for count in range(1, SWEEPS + 1) if run(name, count)[1] <= goal)
        seconds = run(name, sweeps)[0]
        return best(lambda: solvers[name](sweeps)) if seconds < 1 or name == "fastcpd" else seconds, sweeps

    races = []
    for peer in list(solvers)[1:]:
        goal = 1.001 * max(run("fastcpd", SWEEPS)[1], run(peer, SWEEPS)[1])
        (ours, sweeps), (theirs, _) = seconds_to("fastcpd", goal), seconds_to(peer, goal)
        races.append({"ms": 1e3 * ours, "sweeps": sweeps, "peer": peer, "speedup": theirs / ours})
    ratio = run("fastcpd", SWEEPS)[1] / min(run(peer, SWEEPS)[1] for peer in list(solvers)[1:])
    return min(races, key=lambda race: race["speedup"]) | {"error ratio": float(ratio)}


class Tucker(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
