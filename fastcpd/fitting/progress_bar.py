"""The progress bar."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from fastcpd.runtime.clock import Stopwatch
from fastcpd.solvers import Rule, Trace
from fastcpd.solvers.objective import Objective

_DELAY = 1.0  # seconds that a fit must last before "auto" shows a bar


def _watched() -> bool:
    """Whether stderr is a terminal, or this is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())


@contextlib.contextmanager
def lazy_bar(
    progress: bool | str, total: int, unit: str, clock: Stopwatch
) -> Iterator[Callable[[int, str], None] | None]:
    """Yield a function that draws the units done and a status, or None if there is to be no bar."""
    if not (_watched() if progress == "auto" else progress):
        yield None
        return
    delay = _DELAY if progress == "auto" else 0
    bar: Any = None

    def draw(done: int, status: str) -> None:
        nonlocal bar
        if bar is None and clock.working >= delay:
            from tqdm.auto import tqdm  # noqa: PLC0415 - a short fit should not pay for this import

            bar = stack.enter_context(tqdm(total=total, initial=done, unit=unit, leave=False, miniters=0))
        if bar is not None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(done - bar.n)

    with contextlib.ExitStack() as stack:
        yield draw


@contextlib.contextmanager
def progress_bar(
    progress: bool | str, problem: Objective, max_iter: int, n_starts: int, clock: Stopwatch
) -> Iterator[Callable[[int], list[Rule]]]:
    """Yield a function from a start's number to the rules that draw its progress."""

    def report(start: int, trace: Trace) -> None:
        if draw and trace.objectives:
            best = trace.best.objective
            status = (
                f"relative error {problem.rel_error(best):.6g}" if problem.is_squared_error else f"objective {best:.9g}"
            )
            draw(start * max_iter + len(trace.objectives), status)

    with lazy_bar(progress, n_starts * max_iter, "sweep", clock) as draw:
        yield lambda start: [functools.partial(report, start)] if draw else []
