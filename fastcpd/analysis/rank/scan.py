"""`select_rank`: fit several ranks, and gather the evidence on each."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.analysis.consistency import core_consistency
from fastcpd.analysis.matching import cosine_products, cp_model, match, unit_columns
from fastcpd.analysis.rank.fits import Fitter, blind, raced, ranked
from fastcpd.analysis.rank.holdout import hold_out, losses
from fastcpd.analysis.rank.rule import EXACT, ROW, Evidence, noise_gain
from fastcpd.data.intake import take_in
from fastcpd.data.observations import Observations
from fastcpd.fitting.cp import cp
from fastcpd.fitting.multistart import Options, Progress
from fastcpd.fitting.progress_bar import lazy_bar
from fastcpd.fitting.results import CPResult
from fastcpd.fitting.warnings import ConvergenceWarning, DegeneracyWarning, UnobservedWarning, silenced
from fastcpd.runtime.clock import stopwatch
from fastcpd.solvers.cp.degeneracy import cancelling_group
from fastcpd.solvers.cp.normalize import column_norms
from fastcpd.solvers.cp.problem import check_room
from fastcpd.solvers.starts.default import Starts

_LARGEST_CORE = 1 << 22  # cells; the consistency of a larger core would cost more than its fit
_MOST_RANKS = 1000
_DEFAULTS = cp.__kwdefaults__ or {}


class WeakEvidenceWarning(UserWarning):
    """The data do not clearly favour the rank that `select_rank` recommends."""


@dataclass(frozen=True, eq=False, repr=False)
class RankScan:
    """What `select_rank` returns.

    Attributes
    ----------
    rank : int
        The recommended one.
    table : numpy.recarray
        A row for each rank: `rank`, `rel_error`, `held_out_error`, `core_consistency`, `agreement`,
        `degeneracy` and `converged`. `pandas.DataFrame` takes it.
    fits : dict
        From each rank to its fit of all the data.
    reason : str
        Why that rank.
    doubts : tuple of str
        Why the evidence is weak. It is empty if the evidence is not.
    """

    rank: int
    table: np.recarray
    fits: dict[int, CPResult]
    reason: str
    doubts: tuple[str, ...]

    def __repr__(self) -> str:
        lines = ["rank      error   held out  core consistency  agreement  degeneracy"]
        for rank, error, held_out, core, agreement, degeneracy, converged in self.table.tolist():
            notes = "  <- recommended" * (rank == self.rank) + "  (not converged)" * (not converged)
            shown = "< -999" if core < -999 else f"{core:.1f}"
            lines.append(
                f"{rank:4} {error:#10.4g} {held_out:#10.4g} {shown:>17} {agreement:10.2f} {degeneracy:11.2f}{notes}"
            )
        lines.append(f"Rank {self.rank}: {self.reason}.")
        return "\n".join(lines + [f"The evidence is weak: {doubt}." for doubt in self.doubts])


def _checked_ranks(ranks: Any) -> list[int]:
    ranks = checks.sequence(ranks, "ranks", "integers, such as range(1, 7)")
    given = [checks.integer(rank, "each of ranks", 1) for rank in itertools.islice(ranks, _MOST_RANKS + 1)]
    if not given:
        raise ValueError("ranks is empty")
    if len(given) > _MOST_RANKS:
        raise ValueError(f"ranks has more than {_MOST_RANKS:,} entries, which is the most that a scan takes")
    return sorted(set(given))


def _inits(init: Any, ranks: list[int]) -> dict[int, Any]:
    """A model can start only its own rank. Default starts share one compression of the data."""
    shared = Starts(ranks[-1])
    if isinstance(init, str):
        return dict.fromkeys(ranks, shared if init == "auto" else init)
    if (rank := len(cp_model(init, "init").weights)) not in ranks:
        raise ValueError(f"init has rank {rank}, which is not among the ranks {ranks}")
    return dict.fromkeys(ranks, shared) | {rank: init}


def _known_cells(data: Observations) -> float:
    stored = data.storage(checks.FLOAT64)
    return math.prod(stored.shape) if stored.complete else stored.unweighted.coverage[0].sum()


def _leaves_noise(
    fitter: Fitter, data: Observations, fits: dict[int, CPResult], rng: np.random.Generator, rank: int
) -> bool:
    """Whether one more component gains no more than it would from white noise."""
    fit, larger = fits[rank], fits.get(rank + 1)
    if fit.rel_error**2 < EXACT:
        return True
    if larger is None and fit.converged:  # free of constraints, which may not allow that rank
        weights, factors = fit.model
        columns = [unit_columns(rng.standard_normal((len(factor), 1)))[0] for factor in factors]
        start = (  # before any offsets
            np.insert(weights, rank, 1e-3 * np.abs(weights).max()),
            [np.insert(factor, [rank], column, axis=1) for factor, column in zip(factors, columns, strict=True)],
        )
        larger = fitter(data, rank + 1, constraints=None, init=start, tol=1e-7, max_iter=100)
        if larger.stop_reason in ("max_time", "callback"):  # it might have gained more
            return False
    if larger is None:
        return False
    before, after = (each.rel_error**2 if data.weights is None else each.objective for each in (fit, larger))
    return before <= after * (1 + noise_gain(fit.shape, _known_cells(data), rank + 1))


def _degeneracy(weights: np.ndarray, factors: list[np.ndarray]) -> float:
    """Minus the lowest cosine between two components, or the share of a group's squared norms that cancels."""
    sizes = weights.real * column_norms(factors).prod(axis=0)
    sizes, cosines = sizes / (np.abs(sizes).max() or 1), cosine_products(factors, factors).real
    cancellation, _ = cancelling_group(cosines * np.outer(sizes, sizes))
    return max(1 - 1 / cancellation, -float((cosines * np.outer(np.sign(sizes), np.sign(sizes))).min()))


def _diagnostics(tensor: Any, fit: CPResult) -> tuple[float, float, float]:
    """Core consistency, agreement and degeneracy. A matrix has neither the first nor the last."""
    weights, factors = cp_model(fit, "fit")
    agreement = match(fit.model, ranked(fit)[1].model).score if len(fit.starts) > 1 else math.nan
    if len(factors) < 3:
        return math.nan, agreement, math.nan
    core = core_consistency(tensor, fit.model) if len(weights) ** len(factors) <= _LARGEST_CORE else math.nan
    return core, agreement, _degeneracy(weights, factors)


def select_rank(
    tensor: Any, ranks: Iterable[int], *, n_starts: int = 5, holdout: float = 0.1, **options: Any
) -> RankScan:
    """Fit each rank from several starts, judge the fits, and recommend one rank.

    It is the lowest that no higher rank clearly beats on held-out cells, if what it leaves is like
    noise. Where it is not, as in most real data, it is the highest with a consistent core and no
    cancelling components, or a higher one at which the error bends more sharply.

    Parameters
    ----------
    tensor : array_like or sparse tensor
    ranks : sequence of int
        Those to try, such as `range(1, 7)`.
    n_starts : int
        For each rank. After 50 sweeps only the best two go on.
    holdout : float
        The share of the known cells that one more fit of each rank must predict.
    **options
        Those of `cp`. `max_time` is shared among all the fits, `callback` is called in each and can
        end it, and a model given as `init` starts its own rank.

    Returns
    -------
    RankScan

    Warns
    -----
    WeakEvidenceWarning
        If the result has `doubts`.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> x = fc.to_tensor((None, [rng.standard_normal((12, 2)) for _ in range(3)]))
    >>> fc.select_rank(x + 0.1 * rng.standard_normal(x.shape), [1, 2, 3]).rank
    2
    """
    ranks = _checked_ranks(ranks)
    if not 0 < checks.nonnegative_number(holdout, "holdout") < 1:
        raise ValueError(f"holdout must be a share between 0 and 1, not {holdout}")
    data = take_in(tensor, options.pop("observed", None), options.pop("entry_weights", None))
    check_room(data.shape, ranks[-1], checks.result_dtype(data.tensor))  # before the lower ranks are fitted
    inits, rng = _inits(options.pop("init", "auto"), ranks), options.pop("rng", 0)
    shared = {
        name: options.pop(name, _DEFAULTS[name]) for name in ("tol", "max_iter", "max_time", "callback", "progress")
    }
    checked = Options(n_starts=n_starts, rng=rng, **shared)
    tol, max_iter, callback = checked.tol, checked.max_iter, checked.callback
    # A stream of its own: data planted from the same seed must not decide which cells are hidden.
    generator = np.random.default_rng(checked.generator.integers(1 << 62, size=2))
    fits: dict[int, CPResult] = {}
    held_losses: list[np.ndarray] = []

    with stopwatch() as clock, lazy_bar(checked.progress, 2 * len(ranks), "fit", clock) as draw:

        def fitter(data: Any, rank: int, **changes: Any) -> CPResult:
            done = len(fits) + len(held_losses)

            def watch(state: Progress) -> object:
                if draw:
                    draw(done, f"rank {rank}, sweep {state.n_iter}")
                return callback and callback(state)

            time = max(0, checked.seconds - clock.working) / max(1, 2 * len(ranks) - done)
            with silenced(
                ConvergenceWarning, DegeneracyWarning, *[UnobservedWarning] * (done > 0 or "n_starts" not in changes)
            ):
                given: dict[str, Any] = options | {"tol": tol, "max_iter": max_iter} | changes
                return cp(data, rank, **given, max_time=time, callback=watch if draw else callback, progress=False)

        for rank in ranks:
            fit = functools.partial(fitter, data, rank, init=inits[rank], rng=rng)
            fits[rank] = raced(fit, n_starts, max_iter) if tol else fit(n_starts=n_starts)
        held = hold_out(data, holdout, generator)
        for rank in ranks:
            unseeing = blind(functools.partial(fitter, held.rest, rank), fits[rank], tol, max_iter, generator)
            held_losses.append(losses(held, unseeing.model, unseeing.setting.loss))
        rows = [
            (rank, fit.rel_error, math.sqrt(max(loss.sum(), 0)), *_diagnostics(data, fit), fit.converged)
            for (rank, fit), loss in zip(fits.items(), held_losses, strict=True)
        ]
        table = np.array(rows, ROW).view(np.recarray)
        leaves_noise = functools.cache(functools.partial(_leaves_noise, fitter, data, fits, generator))
        evidence = Evidence(
            table, np.array(held_losses), leaves_noise, fits[ranks[0]].loss.least_squares, len(data.shape) == 2
        )
        row, reason = evidence.choice()
        rank, doubts = ranks[row], tuple(evidence.doubts(row))

    if doubts:
        warnings.warn(f"the evidence for rank {rank} is weak: {'; '.join(doubts)}", WeakEvidenceWarning, stacklevel=2)
    return RankScan(rank, table, fits, reason, doubts)
