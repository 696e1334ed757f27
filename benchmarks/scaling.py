"""What a second thread gains, and how time and memory grow when the first mode is ten times as long."""

import tracemalloc

import numba

from . import survey
from .timing import best
from .tracking import Tracked, figure

CASES = [
    "mttkrp 300x200x200 r64 mode0", "mttkrp 300x200x200 r64 mode2", "mttkrp 2x2000x2000 r100 mode0",
    "mttkrp 100x50x50x40 r32 f4 mode1", "mode_dot 300x200x200 r64 mode1", "to_tensor 300x200x200 r64",
    "sparse_mttkrp 300x200x200 r32 mode1", "cp 300x200x200 r32", "cp_nonnegative 20000x20x20 r32",
    "cp_missing 100x150x150 r12", "sparse_cp 300x200x200 r16", "tucker 300x200x200 r20",
]  # fmt: skip


def _peak(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _on_threads(call, count):
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        return best(call)
    finally:
        numba.set_num_threads(before)


def measure(label):
    if numba.get_num_threads() < 2:
        raise NotImplementedError("there is only one thread")
    call, longer = (survey.calls(each)[0] for each in (label, label.replace("x", "0x", 1)))
    seconds = _on_threads(call, 2)
    return {
        "ms": 1e3 * seconds,
        "two threads over one": _on_threads(call, 1) / seconds,
        "time at 10×": _on_threads(longer, 2) / seconds,
        "memory at 10×": _peak(longer) / _peak(call),
    }


class Scaling(Tracked, cases=CASES, measure=measure, kind=lambda label: label.split()[0]):
    track_gain_of_two_threads = figure("two threads over one")
    track_time_growth = figure("time at 10×")
    track_memory_growth = figure("memory at 10×")
