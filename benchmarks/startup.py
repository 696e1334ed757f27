"""A process that imports fastcpd and fits amino, over one that runs a one-line cached kernel."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .data import load
from .timing import TINY, once
from .tracking import Tracked, figure

CASES = ["warm cache", "no cache"]
_BASELINE = "import numba\n@numba.njit(cache=True)\ndef next_number(x): return x + 1\nnext_number(1)\n"
_FIT = "import numpy, fastcpd\nfastcpd.cp(numpy.load('amino.npy'), 3)\n"


def measure(label):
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


class Startup(Tracked, cases=CASES, measure=measure):
    track_ratio = figure("ratio")
