"""The rule by which `select_rank` recommends a rank. docs/analysis.md states it for users."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fastcpd.solvers.cp.degeneracy import CANCELLING

_MEASURES = "rel_error", "held_out_error", "core_consistency", "agreement", "degeneracy"
ROW = np.dtype([("rank", np.int64), *((name, np.float64) for name in _MEASURES), ("converged", bool)])

CONSISTENT, AGREEING, DEGENERATE = 50.0, 0.9, -CANCELLING
EXACT = 1e-10  # a share of the data's loss that may be rounding alone
_CLEARLY = 2.5  # standard errors
_BEND = 3.0
_MUCH = 0.01  # of the data's loss
_USELESS = 0.95  # held-out error


def noise_gain(shape: tuple[int, ...], cells: float, rank: int) -> float:
    """The most that component number `rank` takes from white noise, as a share of the residual that it leaves.

    The best rank-one fit to noise of variance 1 explains about (Σ √length)² at most. A quarter is added for chance.
    """
    freedom = cells - rank * (sum(shape) - len(shape) + 1)
    return 1.25 * sum(map(math.sqrt, shape)) ** 2 / freedom if freedom > 0 else 0.0


@dataclass(frozen=True)
class Evidence:
    """A scan's table, the held-out cells' losses for each of its rows, and what else the rule asks."""

    table: np.recarray
    losses: np.ndarray
    leaves_noise: Callable[[int], bool]  # of a rank
    least_squares: bool  # the tests of noise, of the bend and of the core assume it
    is_matrix: bool

    def _gain(self, low: int, high: int) -> float:
        """How much better one row predicts than another, or 0 if chance could explain it."""
        gains = self.losses[low] - self.losses[high]
        return gains.sum() if gains.sum() > max(_CLEARLY * gains.std() * math.sqrt(len(gains)), EXACT) else 0.0

    def _best_gain(self, row: int) -> tuple[float, int]:
        """The same for the higher row that does best, and that row."""
        return max(((self._gain(row, high), high) for high in range(row + 1, len(self.table))), default=(0.0, row))

    def _is_noise(self, row: int) -> bool:
        return self.least_squares and self.leaves_noise(int(self.table["rank"][row]))

    def _enough(self) -> int:
        """The lowest row that no higher one clearly beats."""
        row, errors = (
            next(row for row in range(len(self.table)) if not self._best_gain(row)[0]),
            self.table.held_out_error,
        )
        # Few cells are held out of a small tensor, and all the cells may show a component that those cannot prove.
        hinted = row + 1 < len(errors) and errors[row + 1] < errors[row]
        return row + (hinted and not self._is_noise(row) and self._is_noise(row + 1))

    def _bends(self) -> np.ndarray:
        """The fall in squared error up to each rank, over the fall after it. Rank 1 takes the mean, so it has none."""
        ranks = self.table["rank"]
        falls = -np.diff(np.square(self.table.rel_error), prepend=1) / np.diff(ranks, prepend=0)
        return np.append(falls[:-1] / np.maximum(falls[1:], EXACT), 0) * (ranks > 1)

    def choice(self) -> tuple[int, str]:
        """The recommended row, and why."""
        table, enough, bends = self.table, self._enough(), self._bends()
        sound = [row for row in range(enough + 1) if not table.degeneracy[row] > DEGENERATE]
        if not sound:
            return 0, "it is the lowest, and all that predict well are degenerate"
        if enough in sound and self._is_noise(enough):
            return enough, "no higher rank predicts held-out cells clearly better, and what it leaves is like noise"
        consistent = [row for row in sound if table.core_consistency[row] >= CONSISTENT][-1:]
        sharpest = max((row for row in sound if [row] >= consistent), key=lambda row: bends[row])
        if self.least_squares and bends[sharpest] >= _BEND and [sharpest] != consistent:
            return sharpest, "the error bends most sharply there"
        if self.least_squares and consistent and consistent != [enough]:
            return consistent[0], "higher ranks fit better, but their cores are inconsistent or they are degenerate"
        if sound[-1] != enough:
            return sound[-1], "higher ranks fit better, but are degenerate"
        return enough, "no higher rank predicts held-out cells clearly better"

    def doubts(self, row: int) -> Iterator[str]:
        """What speaks against a row."""
        ranks, own, settled = self.table["rank"].tolist(), self.table[row], self._is_noise(row)
        rank, (gain, rival) = ranks[row], self._best_gain(row)
        for neighbour in [rank - 1] * (rank > 1) + [rank + 1] * (not settled):
            if neighbour not in ranks:
                yield f"rank {neighbour} was not tried"
        if gain > _MUCH:
            yield f"rank {ranks[rival]} predicts held-out cells much better"
        if own.held_out_error > _USELESS:
            yield "the model hardly predicts held-out cells"
        if own.core_consistency < CONSISTENT and self.least_squares and not settled:
            yield f"core consistency is below {CONSISTENT:.0f}%"
        if own.degeneracy > DEGENERATE:
            yield "components cancel each other"
        if own.agreement < AGREEING and not self.is_matrix:
            yield "the two best starts found different components"
        if not own.converged:
            yield "the fit did not converge"
