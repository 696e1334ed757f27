"""Time to the same objective, against peers that report no usable trace of their own.

A peer runs once while its model is copied after each sweep, with the time. The copies are scored
afterwards. From the same start, each side is then timed to the worse of the two final scores, plus slack.
"""

import contextlib
import functools
import logging
import statistics
import time
from unittest import mock

import numpy as np

from .timing import TINY, best, settle

logging.disable(logging.WARNING)  # pyttb logs each copy that it makes


class Recording:
    """A peer's models, as (seconds, (weights, factors))."""

    def __init__(self):
        settle()
        self.points, self._started = [], time.perf_counter()

    def note(self, weights, factors):
        now = time.perf_counter()
        self.points.append((now - self._started, (np.array(weights), [np.array(factor) for factor in factors])))
        self._started += time.perf_counter() - now

    @contextlib.contextmanager
    def spying(self, owner, name, model_at_sweep_start):
        """Note the model whenever a call of `owner.name` shows that a sweep begins."""
        original = getattr(owner, name)

        def spy(*args, **options):
            if model := model_at_sweep_start(*args, **options):
                self.note(*model)
            return original(*args, **options)

        with mock.patch.object(owner, name, spy):
            yield


def _race(fit, history, points, score, slack):
    theirs = np.array([score(model) for _, model in points])
    goal = slack(max(history[-1], np.nanmin(theirs)))
    sweeps = 1 + int(np.argmax(history <= goal))
    if score(fit(sweeps).model) > goal and not TINY:
        raise AssertionError("the model is worse than the objective that was reported")
    seconds = best(lambda: fit(sweeps))
    return seconds, sweeps, points[np.argmax(theirs <= goal)][0] / seconds, history[-1], np.nanmin(theirs)


def race(fit, peers, starts, sweeps, score, slack):
    """Medians against the peer that does best. `fit(start, sweeps)` is ours; a peer takes a start to its points."""
    results = {name: [] for name in peers}
    for start in starts:
        history = fit(start, sweeps).history
        for name, peer in peers.items():
            if points := peer(start):
                results[name].append(_race(functools.partial(fit, start), history, points, score, slack))
    columns = {name: list(zip(*rows, strict=True)) for name, rows in results.items() if rows}
    peer = min(columns, key=lambda name: statistics.median(columns[name][2]))
    seconds, counts, speedups, finals, _ = columns[peer]
    row = {"ms": 1e3 * statistics.median(seconds), "sweeps": statistics.median_low(counts), "peer": peer}
    return row | {"speedup": statistics.median(speedups)}, np.mean(finals), min(np.mean(c[4]) for c in columns.values())
