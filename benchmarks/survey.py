"""The public calls, through each way in, on drawn inputs, beside its fastest peer.

`FASTCPD_BENCH_SEED` draws other inputs.
"""

import contextlib
import logging
import math
import os
import statistics
import warnings

import numpy as np

from . import fit_calls, kernel_calls, sparse_calls
from .data import shape_of
from .drawn import CELLS, draw
from .timing import TINY, best, settle
from .tracking import Tracked, figure

_SEED = int(os.environ.get("FASTCPD_BENCH_SEED", "0"))
# How many inputs of each size, tiny to large.
_DRAWS = {
    kernel_calls: {
        "mttkrp": (6, 20, 20), "mode_dot": (3, 8, 8), "to_tensor": (3, 8, 8),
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
        **dict.fromkeys(["match", "to_xarray", "save", "load_fit", "command"], (1, 1, 1)),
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


CASES = [
    label
    for names in _DRAWS.values()
    for call, counts in names.items()
    for size, count in zip(CELLS, counts, strict=True)
    for label in _drawn(call, size, count)
]


def calls(label):
    """Ours, and the peers' by name."""
    logging.disable(logging.WARNING)  # pyttb logs each copy that it makes
    warnings.simplefilter("ignore")
    call, operands = label.split(maxsplit=1)
    return _CALLS[call](operands)


def measure(label):
    ours, peers = calls(label)
    theirs = {}
    pause = (lambda: None) if "tiny" in label else settle  # the peers share BLAS's threads, so need none between them
    pause()
    seconds = best(ours, brief=True)
    pause()
    for name, call in peers.items():
        with contextlib.suppress(np.linalg.LinAlgError):  # the peers give up on a singular Gram matrix
            theirs[name] = best(call, brief=True)
    if not theirs:
        raise NotImplementedError("every peer failed")
    peer = min(theirs, key=theirs.get)
    return {"ms": 1e3 * seconds, "peer": peer, "speedup": theirs[peer] / seconds}


def summarise(rows):
    """For each call: its inputs of 1 MB or more, and the most that a tiny one costs beyond the peer's time."""
    summary = {}
    for call in _CALLS:
        own = {label: row for label, row in rows.items() if label.split()[0] == call}
        extra = [1e3 * row["ms"] * (1 - row["speedup"]) for label, row in own.items() if "tiny" in label]
        speedups = {label: row["speedup"] for label, row in own.items() if "tiny" not in label}
        if extra and speedups:
            worst = min(speedups, key=speedups.get)
            summary[call] = {
                "inputs": len(speedups),
                "speedup": statistics.geometric_mean(speedups.values()),
                "lowest speedup": speedups[worst],
                "slower": sum(speedup < 1 for speedup in speedups.values()),
                "lowest on": " ".join(word for word in worst.split()[1:] if word not in CELLS),
                "against": own[worst]["peer"],
                "tiny, µs more": round(max(extra)),
            }
    return summary


class Survey(Tracked, cases=CASES, measure=measure, kind=lambda label: label.split()[0]):
    track_speedup = figure("speedup")
