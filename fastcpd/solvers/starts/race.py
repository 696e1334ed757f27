"""Fit a core from several starts, until there is reason to trust the best."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastcpd.constraints.base import column_squares
from fastcpd.kernels.newton.complex_iteration import iteration_for
from fastcpd.kernels.newton.iteration import Stop
from fastcpd.solvers.cp.degeneracy import DEGENERATE, HOPELESS, restraining_ridge
from fastcpd.solvers.starts.core import Core

_MOST_CANDIDATES = 10  # enough where a start succeeds one time in three
_ROUND, _MOST_ROUNDS = 25, 12  # trials between two looks at a fit, and looks; cosines of 0.99 take 250 trials
_TOL = 1e-6  # of the whole objective, for each trial: enough to tell minima apart
_SAME = 1e-4  # objectives that differ by less than this share belong to one minimum
_HANDICAP = 1e-3  # the share by which a degenerate fit must be better than a sound one
_DOUBTS = 4  # candidates to try before a degenerate fit is trusted
_CORE_ROUNDING, _NORM_ROUNDING = 10, 8  # the relative errors of the core and of ‖X‖², in units of eps
_NEARLY_EXACT = 1e4  # times the core's squared rounding error, which collinear components magnify
_OPTIMISM = 2  # a fit is dropped if this multiple of its pace would not reach the best


class Solution(NamedTuple):
    """A fit of a core."""

    factors: list[np.ndarray]
    value: float  # the squared residual within the core
    settled: bool
    cancellation: float

    @property
    def degenerate(self) -> bool:
        return self.cancellation > DEGENERATE


class Race:
    """Fits of one core at its rank. They share a `budget` of multiplications, and end once `expired()` is true."""

    def __init__(self, core: Core, budget: float, expired: Callable[[], bool]) -> None:
        self._core, self._rank, self._budget, self._expired = core, core.rank, budget, expired
        self._iteration = iteration_for(core.array.dtype)(core.array.shape, core.rank, core=core.array)
        self._inside = float(np.vdot(core.array, core.array).real)
        self._exact = (_CORE_ROUNDING * core.eps) ** 2 * self._inside
        # What the bases miss, less what rounding may have added to that.
        self.outside = max(core.squared_norm * (1 - _NORM_ROUNDING * core.eps) - self._inside, 0.0)

    def is_noise(self, value: float) -> bool:
        """Whether a residual within the core is no more than the noise outside it would leave there.

        Each cell of the core holds the noise's variance. A spare vector picks the largest noise of its unfolding, which
        for an m x n matrix is (√m + √n)² times the variance.
        """
        array, lengths = self._core.array, list(map(len, self._core.bases))
        variance = self.outside / (math.prod(lengths) - array.size or math.inf)
        picked = sum(
            max(small - self._rank, 0) * (length + 2 * math.sqrt(length * array.size / small))
            for length, small in zip(lengths, array.shape, strict=True)
            if small < length
        )
        return value <= variance * (array.size + picked) + _NEARLY_EXACT * self._exact

    def _fit(self, factors: list[np.ndarray], best: float) -> Solution:
        """Run until the fit has settled, or at its pace would not come near the `best` value."""
        iteration, stop = self._iteration, Stop(_TOL, _TOL * self.outside, exact=self._exact)
        iteration.start(factors, None, stop)
        value, penalty = math.inf, 0.0
        for rounds_left in range(_MOST_ROUNDS - 1, -1, -1):
            before = iteration.status.work
            iteration.run(_ROUND)
            status, factors = iteration.status, iteration.point()
            self._budget -= math.inf if self._expired() else status.work - before
            gain, value = min(value, status.first) - status.loss, status.loss
            squares = np.array(list(map(column_squares, factors)))
            settled = status.settled and (not penalty or abs(gain) < _ROUND * _TOL * (value + self.outside))
            if settled or self._budget < 0 or value - _OPTIMISM * rounds_left * abs(gain) > best:
                break
            restrained, penalty = penalty, min(abs(gain), value)
            ridge = restraining_ridge(squares, self._inside, penalty)
            penalty *= ridge is not None
            if penalty or restrained:
                iteration.start(factors, status.damping, stop, 0.0 if ridge is None else ridge)
        return Solution(factors, value, settled, squares.prod(axis=0).sum() / self._inside)

    def _standing(self, solution: Solution) -> float:
        return (solution.value + self.outside) * (1 + _HANDICAP * solution.degenerate)

    def _same(self, one: Solution, other: Solution) -> bool:
        return abs(one.value - other.value) <= _SAME * (one.value + self.outside)

    def run(self, starts: Iterable[list[np.ndarray]]) -> list[Solution]:
        """The distinct solutions, from the best down.

        The race ends when the best leaves only noise, when two starts have settled on it, or with the budget.
        """
        found: list[Solution] = []
        for start in itertools.islice(starts, _MOST_CANDIDATES):
            solution = self._fit(start, found[0].value if found else math.inf)
            if not (math.isfinite(solution.value) and solution.cancellation < HOPELESS):
                continue
            found = sorted([*found, solution], key=self._standing)
            best = found[0]
            agreed = sum(each.settled and self._same(best, each) for each in found) > 1
            trusted = (agreed or self.is_noise(best.value)) and (not best.degenerate or len(found) >= _DOUBTS)
            if trusted or self._budget < 0:
                break
        return found[:1] + [each for better, each in itertools.pairwise(found) if not self._same(better, each)]
