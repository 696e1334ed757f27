"""Figures that tell how far to trust a fit."""

from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.analysis import outliers as influence
from fastcpd.analysis.rank.rule import AGREEING, CONSISTENT, DEGENERATE
from fastcpd.analysis.rank.scan import RankScan
from fastcpd.fitting.results import Result, any_fit
from fastcpd.plot.canvas import PLAIN, grid, text, whole_ticks

_LINE = 0.05  # the height of a line of text, as a share of the axes
_GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1, "zorder": 0}


def _log_if_wide(axes: Any, values: np.ndarray) -> None:
    if values.size and 0 < 10 * values.min() < values.max():
        axes.set_yscale("log")


def convergence(fit: Result) -> Any:
    """A figure of each start's objective after each sweep, and of how far that is above the best one.

    Parameters
    ----------
    fit : CPResult or TuckerResult

    Returns
    -------
    matplotlib.figure.Figure
    """
    starts = any_fit(fit).starts
    figure, ((whole, excess),) = grid(1, 2, (9, 3.4), sharex=True)
    for start in starts:
        sweeps, best = np.arange(1, start.n_iter + 1), start.model is fit.model
        style = {"color": "C0", "zorder": 3} if best else {"color": "0.7", "linewidth": 1}
        style |= {"marker": ".", "markevery": [-1]} if start.n_iter else {}
        whole.plot(sweeps, start.history, label="best start" if best else "other starts", **style)
        above = start.history > fit.objective
        excess.plot(sweeps[above], start.history[above] - fit.objective, **(style | {"markevery": None, "marker": ""}))
    _log_if_wide(whole, np.concatenate([start.history for start in starts]))
    if any(len(line.get_xdata()) for line in excess.lines):
        excess.set_yscale("log")
    whole.set(xlabel="sweep", title="Objective")
    excess.set(xlabel="sweep", title="Objective above the best")
    whole_ticks(whole.xaxis)
    if len(starts) > 1:
        lines = {line.get_label(): line for line in whole.lines}
        whole.legend(handles=[lines[label] for label in sorted(lines)], frameon=False)
    return figure


def rank_scan(scan: RankScan) -> Any:
    """A figure of the table of `select_rank`, with the recommended rank marked and the rule's limits dotted.

    Parameters
    ----------
    scan : RankScan

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(scan, RankScan):
        raise TypeError(f"scan must be the result of select_rank, not {type(scan).__name__}")
    figure, ((errors, cores, starts),) = grid(1, 3, (11, 3.4), sharex=True)
    table, ranks = scan.table, scan.table["rank"]
    errors.plot(ranks, table.rel_error, "o-", label="fitted cells")
    errors.plot(ranks, table.held_out_error, "s--", markerfacecolor="none", label="held-out cells")
    _log_if_wide(errors, np.concatenate([table.rel_error, table.held_out_error]))
    errors.set_title("Relative error")

    cores.plot(ranks, np.maximum(table.core_consistency, 0), "o-", markevery=table.core_consistency >= 0)
    if (negative := table.core_consistency < 0).any():
        cores.plot(ranks[negative], np.zeros(negative.sum()), "v", color="C3", label="below 0")
    cores.axhline(CONSISTENT, **_GUIDE)
    cores.set(title="Core consistency (%)", ylim=(-5, 105))

    for name, limit, style in ("agreement", AGREEING, "o-"), ("degeneracy", DEGENERATE, "s--"):
        (line,) = starts.plot(ranks, table[name], style, label=name)
        starts.axhline(limit, **(_GUIDE | {"color": line.get_color()}))
    starts.set(title="Agreement of starts, and degeneracy", ylim=(-0.05, 1.05))

    for axes in errors, cores, starts:
        axes.axvline(scan.rank, color="0.9", linewidth=10, zorder=-1)
        axes.set_xlabel("rank")
        whole_ticks(axes.xaxis)
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
    figure.suptitle(f"Recommended rank: {scan.rank}" + ", on weak evidence" * bool(scan.doubts))
    return figure


def _free_line(height: float, taken: list[float]) -> int:
    """How many lines up the nearest one is that lies inside the axes and has no name yet, or 0 if none is left."""
    for line in sorted(range(-round(1 / _LINE), round(1 / _LINE)), key=abs):
        y = height + line * _LINE
        if _LINE / 2 < y < 1 - _LINE / 2 and all(abs(y - other) > 0.9 * _LINE for other in taken):
            return line
    return 0


def outliers(found: Any, tensor: Any = None, mode: Any = 0, *, observed: Any = None, top: int = 6) -> Any:
    """A figure of each slice's residual against its leverage. Dotted lines mark twice each mean.

    Parameters
    ----------
    found : Outliers, CPResult or TuckerResult
        The result of `fastcpd.outliers`, or a fit.
    tensor, mode, observed
        With a fit, as in `fastcpd.outliers`.
    top : int
        How many of the slices that stand out most are named.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(found, Result) and tensor is not None:
        found = influence.outliers(found, tensor, mode, observed=observed)
    if not isinstance(found, influence.Outliers):
        raise TypeError(
            f"plot.outliers takes the result of outliers, or a fit and its tensor, not {type(found).__name__}"
        )
    top, points = checks.integer(top, "top", 0), np.stack([found.leverage, found.residual], axis=1)
    if not np.isfinite(points).all():
        raise ValueError("the residuals are too large to draw; rescale the tensor")
    figure, ((axes,),) = grid(1, 1, (6.4, 4.4))
    means = (points / len(points)).sum(axis=0)
    guides = min(2 * means[0], 1), 2 * means[1]
    axes.scatter(*points.T, s=18, alpha=0.7, linewidths=0, rasterized=len(points) > 2000)
    axes.axvline(guides[0], **_GUIDE)
    axes.axhline(guides[1], **_GUIDE)
    right, highest = (reach or 1 for reach in np.maximum(points.max(axis=0), guides))
    axes.set(xlim=(-0.07 * right, 1.07 * right), ylim=(-0.07 * highest, 1.07 * highest))
    named: list[np.ndarray] = []
    for row in np.argsort(-(points / np.where(means > 0, means, 1)).max(axis=1), kind="stable")[:top]:
        place = axes.transLimits.transform(points[row])
        side = -1 if place[0] > 0.7 else 1
        line = _free_line(place[1], [other[1] for other in named if abs(other[0] - place[0]) < 0.4])
        at = place + np.array([side * (0.05 if line else 0.02), line * _LINE])
        axes.annotate(
            text(found.labels[row]),
            points[row],
            at,
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            arrowprops={"arrowstyle": "-", "color": "0.7", "relpos": (side < 0, 0.5)} if line else None,
            **PLAIN,
        )
        named.append(at)
    axes.set(xlabel="leverage", ylabel="residual sum of squares")
    axes.set_title(text(found.name, 60), **PLAIN)
    return figure
