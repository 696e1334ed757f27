"""Every case's speedup, on a logarithmic axis."""

import io
import math

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

_WIN, _LOSS = "#1f6fb2", "#d1342b"
_GOLDEN = 0.618  # its multiples spread dots evenly, and the same way each time


def _draw(axes, series):
    for row, each in enumerate(series):
        for values, filled in (each.speedups, True), (each.worst, False):
            heights = row + 0.5 * ((np.arange(len(values)) * _GOLDEN + 0.5) % 1 - 0.5)
            colours = [_LOSS if value < 1 else _WIN for value in values]
            axes.scatter(values, heights, 16, facecolors=colours if filled else "none", edgecolors=colours, alpha=0.7)
    axes.scatter([each.mean for each in series], range(len(series)), 260, "black", marker="|")
    axes.set_yticks(range(len(series)), [each.title for each in series])
    axes.set_ylim(len(series) - 0.4, -0.6)


def _frame(axes, lowest, highest):
    left, right = min(0.3, lowest / 1.3), max(3, highest * 1.3)
    powers = range(math.floor(math.log10(left)), math.ceil(math.log10(right)))
    ticks = [step * 10.0**power for power in powers for step in ((1, 2, 5) if len(powers) < 6 else (1,))]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlim(left, right)
    axes.axvspan(left, 1, color=_LOSS, alpha=0.07, linewidth=0)
    axes.axvline(1, color=_LOSS, linewidth=1)
    axes.set_xlabel("Speedup. Left of the red line, fastcpd is slower")
    axes.tick_params(which="both", length=0, labeltop=True)
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def svg(series):
    figure = Figure((9.5, 0.8 + 0.36 * len(series)), layout="constrained")
    axes = figure.subplots()
    _draw(axes, series)
    _frame(axes, min(each.lowest for each in series), max(max(each.speedups) for each in series))
    with mpl.rc_context({"svg.hashsalt": "fastcpd", "svg.fonttype": "none"}), io.StringIO() as text:
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()
