"""Time to the same objective, and the time of one sweep, from recorded runs.

A recorder is a function `(start, sweeps) -> points`, with a `Point` for each sweep of one run.
"""

import copy
import functools
import statistics
import time
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from tensorly import tenalg

from .timing import LONG_CALL, OUTCLASSED, compare, least_times, settle, timed

SAME_ERROR = 1.001  # two errors within 0.1% count as the same


class Point(NamedTuple):
    seconds: float  # since the call, so with its set-up
    model: Any = None
    objective: float | None = None  # only from a solver that shows no model between sweeps


class Recording:
    """A stopwatch that copies a solver's models, and stands still while it does."""

    def __init__(self):
        self.points, self._started = [], time.perf_counter()

    def note(self, model):
        now = time.perf_counter()
        self.points.append(Point(now - self._started, copy.deepcopy(model)))
        self._started += time.perf_counter() - now


def recorder(fit, owner, name, model_in, *, at_sweep_end=False):
    """The recorder of a peer's `fit(start, sweeps) -> model`, from a function that the peer calls in each sweep.

    `model_in` gets the arguments of each call of `owner.name`. It returns the model if that call begins a sweep, or
    ends one, and otherwise something false. `fit` returns None if the peer gave up.
    """

    def record(start, sweeps):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            if model := model_in(*arguments, **options):
                recording.note(model)
            return original(*arguments, **options)

        with mock.patch.object(owner, name, watched):
            recording = Recording()
            model = fit(start, sweeps)
            if at_sweep_end:
                return recording.points
            if model is not None:
                recording.note(model)
        return recording.points[1:]  # the first is the start

    return record


def mean_sweep(record, start, sweeps):
    """The mean time of a run's sweeps after the first, which leaves out set-up."""
    points = record(start, sweeps)
    return (points[-1].seconds - points[0].seconds) / (len(points) - 1)


def compare_sweeps(ours, peers, start, sweeps):
    """`timing.compare` of the mean sweep, for our recorder and the peers' by name."""
    trials = {name: functools.partial(mean_sweep, record, start, sweeps) for name, record in peers.items()}
    return compare(functools.partial(mean_sweep, ours, start, sweeps), trials)


class _Run(NamedTuple):
    """What one start needs to reach the goal, for us and for one peer."""

    start: Any
    our_sweeps: int
    their_sweeps: int
    our_seconds: float
    their_seconds: float
    our_final: float
    their_final: float

    @property
    def speedup(self):
        return self.their_seconds / self.our_seconds


def _runs_from(start, fit, peers, sweeps, score, slack):
    """A `_Run` for each peer that finishes a sweep."""
    ours = fit(start, sweeps)
    our_final = score(ours.model)

    @functools.cache
    def our_point(count):
        started = time.perf_counter()
        model = fit(start, count).model
        return time.perf_counter() - started, score(model)

    def objective(point):
        return score(point.model) if point.objective is None else point.objective

    for name, record in peers.items():
        settle()
        points = record(start, sweeps)
        their_final = next(filter(np.isfinite, map(objective, reversed(points))), None)
        if their_final is None:
            continue
        goal = slack(max(our_final, their_final))
        theirs = next(count for count, point in enumerate(points, 1) if objective(point) <= goal)
        # Our history says where to look, and the returned model must bear it out.
        counts = range(1 + int(np.argmax(ours.history <= goal)), sweeps + 1)
        count = next(count for count in counts if our_point(count)[1] <= goal)
        yield name, _Run(start, count, theirs, our_point(count)[0], points[theirs - 1].seconds, our_final, their_final)


def _timed_again(run, fit, record):
    """The run with both times from equal tries. A peer's long recorded run is its one try."""
    ours = timed(lambda: fit(run.start, run.our_sweeps))
    if run.their_seconds >= LONG_CALL:
        return run._replace(our_seconds=least_times(ours, tries=1)[0])
    timing = compare(ours, {"peer": lambda: record(run.start, run.their_sweeps)[: run.their_sweeps][-1].seconds})
    return run._replace(our_seconds=timing.seconds, their_seconds=timing.seconds * timing.speedup)


def race(fit, peers, starts, sweeps, score, slack):
    """Time to `slack(the worse of the two final objectives)`: the median over starts, against the best peer.

    `fit(start, sweeps)` returns our result, `peers` holds recorders by name, and `score(model)` is the objective.
    A peer that is outclassed from the first start gets no other. Returns the row, and for each peer the mean final
    objectives, ours and its own.
    """
    runs = {}
    for number, start in enumerate(starts):
        for name, run in _runs_from(start, fit, peers, sweeps, score, slack):
            runs.setdefault(name, []).append(run)
        if number == 0:
            least = min(each[0].speedup for each in runs.values())
            peers = {name: peers[name] for name, each in runs.items() if each[0].speedup <= OUTCLASSED * least}
    peer = min(peers, key=lambda name: statistics.median(run.speedup for run in runs[name]))
    again = [_timed_again(run, fit, peers[peer]) for run in runs[peer]]
    row = {
        "ms": 1e3 * statistics.median(run.our_seconds for run in again),
        "sweeps": statistics.median_low(run.our_sweeps for run in again),
        "peer": peer,
        "speedup": statistics.median(run.speedup for run in again),
    }
    return row, [np.mean([(run.our_final, run.their_final) for run in each], axis=0) for each in runs.values()]


def race_to_error(fit, peers, starts, sweeps, score):
    """`race`, where `score` is the squared error. The row also has our final error over that of the best peer."""
    row, finals = race(fit, peers, starts, sweeps, score, lambda worse: SAME_ERROR**2 * worse)
    return row | {"error ratio": float(np.sqrt(max(ours / theirs for ours, theirs in finals)))}


def squared_error_on(tensor):
    """The function from a CP model M to ‖X‖² − 2⟨X, M⟩ + ‖M‖², without our kernels. X may be a SciPy sparse matrix."""
    matrix, squared_norm = tensor.reshape(-1, tensor.shape[-1]), (abs(tensor) ** 2).sum()

    def squared_error(model):
        weights, (*others, last) = model
        left, right = tenalg.khatri_rao(others), last * weights
        inner, grams = np.vdot(left, matrix @ right.conj()), (left.conj().T @ left) * (right.conj().T @ right)
        return abs(squared_norm - 2 * inner.real + grams.sum().real)

    return squared_error
