"""Time to the same Poisson objective, to within 0.1% of the counts' sum, beside pyttb's `cp_apr`.

Each of its algorithms runs for a fixed time, and on to the end of that sweep.
"""

import contextlib
import functools
import warnings

import numpy as np
import pyttb

import fastcpd as fc

from .data import shape_of
from .racing import Recording, race
from .sparse_data import SparseCase, load
from .timing import TINY
from .tracking import Tracked, figure

CASES = ["100x80x60 r5 20k", "1000x800x600 r10 200k", "flights5 r10"]
SWEEPS, SECONDS = (2, 0) if TINY else (100, 6)


def counts(label):
    """Real counts, or that many thousand events drawn from a model with peaked columns."""
    name, rank, *events = label.split()
    if not events:
        return load(label)
    rng, shape, rank = np.random.default_rng(77), shape_of(name), 2 if TINY else int(rank[1:])
    sizes = rng.multinomial(int(events[0][:-1]) * (1 if TINY else 1000), rng.dirichlet(np.full(rank, 5)))
    draws = [[rng.choice(n, size, p=rng.dirichlet(np.full(n, 0.3))) for n in shape] for size in sizes]
    tensor = fc.COO(np.hstack(draws).T, np.ones(sizes.sum()), shape)
    order = rng.permutation(tensor.nnz)
    return SparseCase(tensor.coords[order], tensor.values[order], shape, rank)


def _cp_apr(case, algorithm, start):
    tensor = pyttb.sptensor(case.coords, case.values[:, None].astype(float), case.shape)
    options = {"stoptol": 1e-12, "stoptime": SECONDS, "maxiters": SWEEPS, "printitn": 0}
    recording = Recording()
    spying = recording.spying(
        pyttb.ktensor, "redistribute", lambda m, mode: mode == 0 and (m.weights, m.factor_matrices)
    )
    with spying, contextlib.redirect_stdout(None):
        try:
            model = pyttb.cp_apr(tensor, case.rank, algorithm, init=pyttb.ktensor(start), **options)[0]
            recording.note(model.weights, model.factor_matrices)
        except AssertionError:  # its quasi-Newton solver gives up on some rows; what it had reached counts
            pass
    return recording.points[1:]  # the first is the start


def _objective(case, model):
    weights, factors = model
    expected = weights @ np.prod([factor.sum(axis=0) for factor in factors], axis=0)
    return expected - case.values @ np.log(np.maximum(fc.predict(model, case.coords), 1e-300))


def measure(label):
    warnings.simplefilter("ignore")
    case = counts(label)
    total, options = case.values.sum(), {"loss": "poisson", "tol": 0, "progress": False}
    seeds = range(1 if TINY or len(case.values) > 250_000 else 3)
    row, ours, theirs = race(
        lambda start, sweeps: fc.cp(case.tensor(), case.rank, init=(None, start), max_iter=sweeps, **options),
        {f"pyttb {name}": functools.partial(_cp_apr, case, name) for name in ("mu", "pdnr", "pqnr")},
        [[rng.random((length, case.rank)) for length in case.shape] for rng in map(np.random.default_rng, seeds)],
        SWEEPS,
        functools.partial(_objective, case),
        lambda objective: objective + 1e-3 * total,
    )
    return row | {"final gap, % of the sum": float(100 * (ours - theirs) / total)}


class Poisson(Tracked, cases=CASES[::-1], measure=measure):
    track_speedup = figure("speedup")
