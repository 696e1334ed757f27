"""Time to the same Poisson objective, to within 0.1% of the counts' sum, beside pyttb's `cp_apr`.

Each of its algorithms runs for a fixed time, and on to the end of that sweep.
"""

import contextlib
import functools

import numpy as np
import pyttb

import fastcpd as fc

from ..harness.data import shape_of
from ..harness.racing import race, recorder
from ..harness.sparse_data import SparseCase, load
from ..harness.suite import Suite, figure
from ..harness.timing import TINY

SWEEPS, SECONDS = (2, 0) if TINY else (100, 6)


def _counts(label):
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


def _cp_apr(case, algorithm):
    """The recorder of one of pyttb's algorithms."""
    tensor = pyttb.sptensor(case.coords, case.values[:, None].astype(float), case.shape)

    def fit(start, sweeps):
        options = {"stoptol": 1e-12, "stoptime": SECONDS, "maxiters": sweeps, "printitn": 0}
        # Its quasi-Newton solver gives up on some rows. What it had reached counts.
        with contextlib.suppress(AssertionError), contextlib.redirect_stdout(None):
            model = pyttb.cp_apr(tensor, case.rank, algorithm, init=pyttb.ktensor(start), **options)[0]
            return model.weights, model.factor_matrices
        return None

    return recorder(fit, pyttb.ktensor, "redistribute", lambda m, mode: mode == 0 and (m.weights, m.factor_matrices))


def _objective(case, model):
    """Σ m − Σ x log m, over the cells of the model m and the counts x."""
    weights, factors = model
    expected = weights @ np.prod([factor.sum(axis=0) for factor in factors], axis=0)
    return expected - case.values @ np.log(np.maximum(fc.predict(model, case.coords), 1e-300))


class Poisson(Suite):
    cases = "100x80x60 r5 20k", "1000x800x600 r10 200k", "flights5 r10"
    track_speedup = figure("speedup")

    @staticmethod
    def kind(label):
        return label.endswith("k")

    def measure(self, label):
        case = _counts(label)
        total, options = case.values.sum(), {"loss": "poisson", "tol": 0, "progress": False}
        seeds = range(1 if TINY or len(case.values) > 250_000 else 3)
        row, finals = race(
            lambda start, sweeps: fc.cp(case.tensor(), case.rank, init=(None, start), max_iter=sweeps, **options),
            {f"pyttb {name}": _cp_apr(case, name) for name in ("mu", "pdnr", "pqnr")},
            [[rng.random((length, case.rank)) for length in case.shape] for rng in map(np.random.default_rng, seeds)],
            SWEEPS,
            functools.partial(_objective, case),
            lambda objective: objective + 1e-3 * total,
        )
        return row | {"final gap, % of the sum": float(100 * max(ours - theirs for ours, theirs in finals) / total)}
