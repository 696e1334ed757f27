"""What a fit costs apart from its sweeps: memory, and the start of a process."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import fastcpd as fc

from ..harness.data import load
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, beyond_factors, once

_BASELINE = "import numba\n@numba.njit(cache=True)\ndef next_number(x): return x + 1\nnext_number(1)\n"
_FIT = "import numpy, fastcpd\nfastcpd.cp(numpy.load('amino.npy'), 3)\n"


class Memory(Suite):
    """A fit's peak memory beyond six copies of the factors, as a share of the tensor's size."""

    cases = (
        "235x235x235 r16", "235x235x235 r100 nonneg", "300x300x300 r32 F f4", "2x2600x2600 r40", "2600x2600x2 r10 svd",
        "1000000x4x4 r8 nonneg", "1000000x5x5 r12 f4", "5000000x3 r1", "20000x1250 r300 f4 svd",
        "61x61x61x61 r16", "27x27x27x27x27 r50", "4000x4000 r50 svd", "470x470x470 r16 u1",
        "3x200x400x420 r40 u1 svd", "380x380x380 r8 u2 nonneg",
        "235x235x235 r16 nan", "300x300x300 r40 f4 nonneg nan", "1000000x4x4 r8 nan", "3600x3600 r60 nan",
    )  # fmt: skip
    track_extra_share = figure("extra")

    def measure(self, label):
        case = load(label)
        if "nan" in label:
            case.tensor[case.tensor < 0.3] = np.nan
        options = {"constraints": fc.NonNegative() if case.nonnegative else None, "progress": False}
        init = "svd" if "svd" in label else "auto"
        extra = beyond_factors(lambda sweeps: fc.cp(case.tensor, case.rank, max_iter=sweeps, init=init, **options))
        return {"tensor MB": case.tensor.nbytes / 1e6, "extra": extra / case.tensor.nbytes}


class Startup(Suite):
    """A process that imports fastcpd and fits amino, over one that runs a one-line cached kernel."""

    cases = ("warm cache", "no cache")
    track_ratio = figure("ratio")

    def measure(self, label):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            np.save(folder / "amino.npy", load("amino r3").tensor)
            (folder / "baseline.py").write_text(_BASELINE)
            (folder / "fit.py").write_text(_FIT)

            # An installed package comes with its bytecode, which a checkout may lack.
            bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

            def seconds(script, cache):
                env = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache), **bytecode}
                return once(lambda: subprocess.run([sys.executable, script], cwd=folder, env=env, check=True))

            # The first pair fills the caches.
            pairs = [
                (seconds("fit.py", "warm" if label == "warm cache" else f"cold{i}"), seconds("baseline.py", "warm"))
                for i in range(2 if TINY else 6)
            ]
        fit, baseline = map(statistics.median, zip(*pairs[1:], strict=True))
        return {"seconds": fit, "baseline seconds": baseline, "ratio": fit / baseline}
