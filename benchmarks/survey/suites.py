"""The public calls on drawn inputs, each beside its fastest peer; and how the main ones scale.

`FASTCPD_BENCH_SEED` draws other inputs.
"""

import math
import os
import statistics
import tracemalloc

import numba
import numpy as np

from ..harness.data import shape_of
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, compare, least_times, on_threads, once, settle, timed
from ..kernels import calls as kernel_calls
from . import fit_calls, sparse_calls
from .drawn import CELLS, draw

_BUDGET = 0.05  # seconds for a side's tries: there are hundreds of cases, and their mean is what counts
_SEED = int(os.environ.get("FASTCPD_BENCH_SEED", "0"))
# How many inputs of each size, tiny to large.
_DRAWS = {
    kernel_calls: {
        "mttkrp": (6, 20, 20), "mttkrp_all_modes": (2, 4, 3), "mode_dot": (3, 8, 8), "to_tensor": (3, 8, 8),
        **dict.fromkeys(["multi_mode_dot", "tucker_to_tensor", "khatri_rao", "unfold"], (3, 4, 4)),
        **dict.fromkeys(["khatri_rao_except", "kron", "outer", "predict"], (2, 3, 3)),
        **dict.fromkeys(["fold", "identity_tensor"], (2, 1, 1)),
    },
    sparse_calls: {
        "sparse_mttkrp": (2, 3, 3), "sparse_cp": (2, 3, 2),
        **dict.fromkeys(["coo", "from_frame", "from_dense", "to_dense", "sparse_unfold", "sparse_mode_dot"], (1, 2, 2)),
    },
    fit_calls: {
        "cp": (4, 10, 5), "cp_nonnegative": (3, 6, 3), "tucker": (2, 5, 3), "cp_missing": (2, 4, 1),
        **dict.fromkeys(["cp_labelled", "cp_mapped", "mttkrp_dask", "adapter_tensorly", "adapter_pyttb"], (2, 3, 1)),
        **dict.fromkeys(["project", "impute", "core_consistency", "outliers"], (1, 3, 2)),
        **dict.fromkeys(["match", "to_xarray", "save", "load_fit"], (1, 1, 1)),
        **dict.fromkeys(["write_tensor", "read_tensor"], (1, 1, 0)),
    },
}  # fmt: skip
_CALLS = {name: getattr(module, name) for module, names in _DRAWS.items() for name in names}


def _suitable(label):
    """Whether the call's data is as large as the label says, and what the peers form takes under 400 MB."""
    call, shape, rank, *_, size, mode = label.split()
    shape, rank = shape_of(shape), int(rank[1:])
    cells = math.prod(shape)
    if call == "core_consistency":
        return rank ** len(shape) < 1e6 and rank <= min(shape)
    if call == "khatri_rao_except":
        return TINY or cells // shape[int(mode[-1])] * rank >= CELLS[size][0]
    return {"khatri_rao": cells * rank, "predict": cells * rank / 3}.get(call, 0) < 5e7


def _drawn(call, size, count):
    labels = (draw(call, size, number, _SEED) for number in range(1000))
    return [label for label, _ in zip(filter(_suitable, labels), range(count), strict=False)]


def _calls(label):
    """Ours, and the peers' by name."""
    call, operands = label.split(maxsplit=1)
    return _CALLS[call](operands)


def _trial(name, call):
    """A peer's trial. It takes for ever if the peer gives up on a singular Gram matrix."""
    if "sparse" in name:
        call()  # that package compiles with Numba, which a peer's first call must not

    def trial():
        try:
            return once(call)
        except (np.linalg.LinAlgError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not name.startswith("GenTen"):
                raise
            return math.inf

    return trial


class Survey(Suite):
    cases = tuple(
        label
        for names in _DRAWS.values()
        for call, counts in names.items()
        for size, count in zip(CELLS, counts, strict=True)
        for label in _drawn(call, size, count)
    )
    track_speedup = figure("speedup")

    @staticmethod
    def kind(label):
        return label.split()[0]

    def measure(self, label):
        ours, peers = _calls(label)
        pause = (lambda: None) if "tiny" in label else settle  # tiny inputs wake no threads
        trials = {name: _trial(name, call) for name, call in peers.items()}
        timing = compare(timed(ours), trials, budget=_BUDGET, pause=pause)
        if math.isinf(timing.speedup):
            raise NotImplementedError("every peer failed")
        return timing.row()

    def summarise(self, rows):
        """For each call: its medium and large inputs together, and apart from them its tiny ones."""
        summary = {}
        for call in _CALLS:
            own = {label: row for label, row in rows.items() if label.split()[0] == call}
            tiny = [row for label, row in own.items() if "tiny" in label]
            speedups = {label: row["speedup"] for label, row in own.items() if "tiny" not in label}
            if tiny and speedups:
                worst = min(speedups, key=speedups.get)
                summary[call] = {
                    "inputs": len(speedups),
                    "speedup": statistics.geometric_mean(speedups.values()),
                    "lowest speedup": speedups[worst],
                    "slower": sum(speedup < 1 for speedup in speedups.values()),
                    "lowest on": " ".join(word for word in worst.split()[1:] if word not in CELLS),
                    "against": own[worst]["peer"],
                    "tiny, speedup": statistics.geometric_mean(row["speedup"] for row in tiny),
                    "tiny, µs more": round(max(1e3 * row["ms"] * (1 - row["speedup"]) for row in tiny)),
                }
        return summary


def _peak(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


class Scaling(Suite):
    """What a second thread gains, and how time and memory grow when the first mode is ten times as long."""

    cases = (
        "mttkrp 300x200x200 r64 mode0", "mttkrp 300x200x200 r64 mode2", "mttkrp 2x2000x2000 r100 mode0",
        "mttkrp 100x50x50x40 r32 f4 mode1", "mode_dot 300x200x200 r64 mode1", "to_tensor 300x200x200 r64",
        "sparse_mttkrp 300x200x200 r32 mode1", "cp 300x200x200 r32", "cp_nonnegative 20000x20x20 r32",
        "cp_missing 100x150x150 r12", "sparse_cp 300x200x200 r16", "tucker 300x200x200 r20",
    )  # fmt: skip
    track_gain_of_two_threads = figure("two threads over one")
    track_time_growth = figure("time at 10×")
    track_memory_growth = figure("memory at 10×")

    kind = staticmethod(Survey.kind)

    def measure(self, label):
        if numba.get_num_threads() < 2:
            raise NotImplementedError("there is only one thread")
        call, longer = (_calls(each)[0] for each in (label, label.replace("x", "0x", 1)))
        runs = (2, call), (1, call), (2, longer)
        seconds, on_one, at_ten = least_times(*(on_threads(count, timed(each)) for count, each in runs), tries=5)
        return {
            "ms": 1e3 * seconds,
            "two threads over one": on_one / seconds,
            "time at 10×": at_ten / seconds,
            "memory at 10×": _peak(longer) / _peak(call),
        }
