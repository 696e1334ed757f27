"""The progress bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from fastcpd.runtime.clock import Stopwatch
from fastcpd.solvers import Problem, Rule, Trace

_DELAY = 1.0  # seconds that a fit must last before "auto" shows a bar


def _watched() -> bool:
    """Whether stderr is a terminal, or this is a notebook's kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar(
    progress: bool | str, problem: Problem, max_iter: int, n_starts: int, clock: Stopwatch
) -> Iterator[Callable[[int], list[Rule]]]:
    """Yield a function from a start's number to the rules that draw its progress."""
    if not (_watched() if progress == "auto" else progress):
        yield lambda _: []
        return
    delay = _DELAY if progress == "auto" else 0
    bar: Any = None

    def draw(start: int, trace: Trace) -> None:
        nonlocal bar
        done = start * max_iter + len(trace.objectives)
        if bar is None and trace.objectives and clock.working >= delay:
            from tqdm.auto import tqdm  # noqa: PLC0415 - a short fit should not pay for this import

            bar = stack.enter_context(tqdm(total=n_starts * max_iter, initial=done, unit="sweep", leave=False))
        if bar is not None and trace.objectives:
            best = trace.best.objective
            status = f"relative error {problem.rel_error(best):.6g}" if problem.is_plain else f"objective {best:.9g}"
            bar.set_postfix_str(status, refresh=False)
            bar.update(done - bar.n)

    with contextlib.ExitStack() as stack:
        yield lambda start: [lambda trace: draw(start, trace)]
