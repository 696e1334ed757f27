"""`components`: the columns of a model's factors."""

import datetime
import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.extras import optional
from fastcpd.fitting.results import Result
from fastcpd.models import CPModel, as_model
from fastcpd.plot.canvas import PLAIN, grid, text
from fastcpd.tensors.labels import is_blank, unnamed

_MARKED = 30  # a line of up to this many points has a marker on each; more would run together
_USUAL_ROWS = 20  # components drawn by default, which keeps the figure quick to draw and to read
_MOST_ROWS = 500  # a taller figure takes too long, and too much memory, to draw
_LINE_WIDTH, _BARS_WIDTH, _PANEL_HEIGHT, _BAR_HEIGHT = 2.8, 3.8, 1.5, 0.16  # inches; bars need room for their labels
_MARGIN = 0.6  # inches, for titles and tick labels
_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def _placed(labels: np.ndarray) -> np.ndarray:
    """Which labels are not missing, and so have a position on an axis."""
    return ~np.array(list(map(is_blank, labels))) if labels.dtype == object else labels == labels


def _as_scale(labels: np.ndarray) -> np.ndarray | None:
    """The labels as positions on the x axis, without missing ones, or None if they are categories."""
    if not len(labels := labels[_placed(labels)]):
        return None
    if labels.dtype == object:
        if all(hasattr(label, "to_timestamp") for label in labels):  # pandas' periods
            labels = np.array([label.to_timestamp() for label in labels])
        if all(isinstance(label, datetime.date) for label in labels):
            return labels
        is_number = [isinstance(label, numbers.Real) and not isinstance(label, bool) for label in labels]
        return labels.astype(np.float64) if all(is_number) else None
    return labels if labels.dtype.kind in "iufmM" else None


def _in_time_units(spans: np.ndarray) -> tuple[np.ndarray, str]:
    """Durations as numbers, and their unit: the longest one in which the largest duration is at least 2."""
    seconds = spans / np.timedelta64(1, "s")
    unit = next((unit for unit, length in _SECONDS.items() if np.abs(seconds).max() >= 2 * length), "seconds")
    return seconds / _SECONDS[unit], unit


def _line(axes: Any, scale: np.ndarray, column: np.ndarray, colour: str) -> None:
    order = np.argsort(scale, kind="stable")
    axes.plot(scale[order], column[order], color=colour, marker="." if len(scale) <= _MARKED else None, linewidth=1.3)
    if scale.dtype.kind in "OM":
        dates, zone = optional("matplotlib.dates", "plot", "fastcpd.plot"), getattr(scale[0], "tzinfo", None)
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(zone, minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    else:
        axes.locator_params("x", nbins=4, integer=scale.dtype.kind in "iu")
    axes.update_datalim([(axes.dataLim.x0, 0)], updatex=False)  # include 0, so a nearly constant column looks flat
    axes.autoscale_view()


def _bars(axes: Any, labels: np.ndarray, column: np.ndarray, colour: str, top: int) -> None:
    shown = np.arange(len(column)) if len(column) <= top else np.argsort(-np.abs(column), kind="stable")[:top]
    axes.barh(range(len(shown)), column[shown], color=colour)
    axes.set_yticks(range(len(shown)), [text(label) for label in labels[shown]], fontsize="small", **PLAIN)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def _draw_mode(
    panels: dict[int, Any], name: Hashable, labels: np.ndarray, scale: np.ndarray | None, factor: np.ndarray, top: int
) -> None:
    title, factor = text(name, 40), factor if scale is None else factor[_placed(labels)]
    if scale is not None and scale.dtype.kind == "m":
        scale, unit = _in_time_units(scale)
        title += f" ({unit})"
    for component, axes in panels.items():
        if component >= factor.shape[1]:  # a Tucker model's ranks differ
            axes.set(frame_on=False, xticks=[], yticks=[])
        elif scale is None:
            _bars(axes, labels, factor[:, component], f"C{component}", top)
        else:
            _line(axes, scale, factor[:, component], f"C{component}")
    next(iter(panels.values())).set_title(
        title + f"\n{top} largest of {len(labels):,}" * (scale is None and len(labels) > top), **PLAIN
    )


def _chosen(components: Any, rank: int) -> list[int]:
    if components is None:
        return list(range(min(rank, _USUAL_ROWS)))
    components = checks.sequence(components, "components", "integers")
    chosen = list(dict.fromkeys(checks.index(each, rank, "a component", "components") for each in components))
    if not 0 < len(chosen) <= _MOST_ROWS:
        raise ValueError(f"components names {len(chosen)}, but a figure has room for 1 to {_MOST_ROWS}")
    return chosen


def components(
    fit: Any, *, components: Sequence[int] | None = None, bars: Sequence[Any] | None = None, top: int = 15
) -> Any:
    """Plot the factors' columns, with a row of panels for each component and a column for each mode.

    A mode whose labels are numbers or times is drawn as a line, and any other as bars.

    Parameters
    ----------
    fit : CPResult, TuckerResult or model
    components : sequence of int, optional
        Which to draw. By default the first 20.
    bars : sequence of int or name, optional
        Modes to draw as bars although their labels are numbers, such as identifiers.
    top : int
        The most bars in a panel. If there are more labels, the entries of largest magnitude are drawn.

    Returns
    -------
    matplotlib.figure.Figure
    """
    first, factors = model = as_model(fit.model if isinstance(fit, Result) else fit, "fit", may_be_complex=True)
    if first.dtype.kind == "c":
        raise TypeError("plot.components cannot draw a complex model; pass it the moduli or the phases of the factors")
    names = fit.dimensions if isinstance(fit, Result) else unnamed(len(factors))
    rank, top = max(first.shape), checks.integer(top, "top", 1)
    chosen = _chosen(components, rank)
    labels = [np.arange(len(f)) if each is None else each for f, each in zip(factors, names.values(), strict=True)]
    asked = [] if bars is None else bars if np.iterable(bars) and not isinstance(bars, str) else [bars]
    barred = {checks.mode(each, len(names), list(names), "a mode in bars") for each in asked}
    scales = [None if mode in barred else _as_scale(each) for mode, each in enumerate(labels)]
    counts = [min(len(each), top) if scale is None else 0 for each, scale in zip(labels, scales, strict=True)]
    width = _MARGIN + sum(_BARS_WIDTH if count else _LINE_WIDTH for count in counts)
    height = _MARGIN + len(chosen) * max(_PANEL_HEIGHT, _MARGIN + _BAR_HEIGHT * max(counts))
    figure, panels = grid(len(chosen), len(factors), (width, height))
    for column, name, each, scale, factor in zip(panels.T, names, labels, scales, factors, strict=True):
        _draw_mode(dict(zip(chosen, column, strict=True)), name, each, scale, factor, top)
    for axes, r in zip(panels[:, 0], chosen, strict=True):
        axes.set_ylabel(f"component {r}" + (f"\nweight {first[r]:.3g}" if isinstance(model, CPModel) else ""))
    if components is None and rank > _USUAL_ROWS:
        figure.suptitle(f"The first {_USUAL_ROWS} of {rank} components")
    figure.align_ylabels(panels[:, 0])
    return figure
