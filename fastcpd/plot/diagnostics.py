"""Diagnostic figures: convergence, the choice of rank, and outliers."""

from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.analysis import outliers as influence
from fastcpd.analysis.rank.rule import AGREEING, CONSISTENT, DEGENERATE
from fastcpd.analysis.rank.scan import RankScan
from fastcpd.fitting.results import Result, any_fit
from fastcpd.plot.canvas import PLAIN, grid, text, whole_ticks

_LINE = 0.05  # the height of a line of text, as a fraction of the axes' height
_WIDE = 10  # values that span more than this factor get a logarithmic axis
_HIGH = 2  # times the mean: the usual limit for a high leverage, used for residuals too
_MOST_VECTOR_POINTS = 2000  # more points are rasterised, which keeps a PDF or SVG file small
_MARGIN = 0.07  # around the points, as a fraction of their range
_NAME_WIDTH = 0.4  # of a point's name, as a fraction of the axes' width; closer names need separate lines
_RIGHT_EDGE = 0.7  # beyond this fraction of the width, a name goes to the left of its point
_GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": ":", "linewidth": 1, "zorder": 0}


def _log_if_wide(axes: Any, values: np.ndarray) -> None:
    if values.size and 0 < _WIDE * values.min() < values.max():
        axes.set_yscale("log")


def convergence(fit: Result) -> Any:
    """Plot the objective against the sweep for each start, and its excess over the best final objective.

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
    """Plot the table of `select_rank`. The recommended rank is shaded, and dotted lines mark the thresholds.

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
    """The offset, in lines of text, from `height` to the nearest free line inside the axes, or 0 if all are taken."""
    for line in sorted(range(-round(1 / _LINE), round(1 / _LINE)), key=abs):
        y = height + line * _LINE
        if _LINE / 2 < y < 1 - _LINE / 2 and all(abs(y - other) > 0.9 * _LINE for other in taken):
            return line
    return 0


def outliers(found: Any, tensor: Any = None, mode: Any = 0, *, observed: Any = None, top: int = 6) -> Any:
    """Plot each slice's residual against its leverage. Dotted lines mark twice the mean of each.

    Parameters
    ----------
    found : Outliers, CPResult or TuckerResult
        The result of `fastcpd.outliers`, or a fit.
    tensor, mode, observed
        With a fit, as in `fastcpd.outliers`.
    top : int
        How many of the most unusual slices to label.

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
    guides = min(_HIGH * means[0], 1), _HIGH * means[1]
    axes.scatter(*points.T, s=18, alpha=0.7, linewidths=0, rasterized=len(points) > _MOST_VECTOR_POINTS)
    axes.axvline(guides[0], **_GUIDE)
    axes.axhline(guides[1], **_GUIDE)
    right, highest = (reach or 1 for reach in np.maximum(points.max(axis=0), guides))
    axes.set(xlim=(-_MARGIN * right, (1 + _MARGIN) * right), ylim=(-_MARGIN * highest, (1 + _MARGIN) * highest))
    named: list[np.ndarray] = []
    for row in np.argsort(-(points / np.where(means > 0, means, 1)).max(axis=1), kind="stable")[:top]:
        place = axes.transLimits.transform(points[row])
        side = -1 if place[0] > _RIGHT_EDGE else 1
        line = _free_line(place[1], [other[1] for other in named if abs(other[0] - place[0]) < _NAME_WIDTH])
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
    axes.set(xlabel="leverage", ylabel="residual")
    axes.set_title(text(found.name, 60), **PLAIN)
    return figure
