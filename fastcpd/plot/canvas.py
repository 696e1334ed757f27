"""What all figures share: a grid of axes, and labels as plain text."""

from typing import Any

import numpy as np

from fastcpd.extras import optional

# Matplotlib would otherwise read "$a$" as mathematics, or hand the text to TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 28  # characters of a label that fit beside a panel


def grid(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Any, np.ndarray]:
    """A figure of `size` inches, and its matrix of axes."""
    pyplot = optional("matplotlib.pyplot", "plot", "fastcpd.plot")
    figure, panels = pyplot.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", **options)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def whole_ticks(axis: Any) -> None:
    """Put ticks only at integers."""
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def text(label: Any, longest: int = _LONGEST) -> str:
    """A label as one short line. A long one is cut in the middle, since labels often differ only at one end."""
    if isinstance(label, np.datetime64):
        label = np.datetime_as_string(label, unit="auto")
    line = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return line if len(line) <= longest else f"{line[: longest // 2]}…{line[1 - longest // 2 :]}"
