"""Name the hardware, the libraries and the method that a figure was measured with."""

import contextlib
import platform
from importlib import metadata

import numba
import psutil
import threadpoolctl
from asv.util import get_cpu_info
from llvmlite.binding import get_host_cpu_name

import fastcpd as fc

from ..harness.timing import TINY

METHOD = "equal tries"  # only tables that name it are headlines
_LIBRARIES = "Numba", "NumPy", "SciPy", "TensorLy", "pyttb", "pygenten", "scikit-learn", "Dask"


def describe_machine():
    """The processor first and the method last, where `pages` looks for them."""
    hardware = (
        f"{get_cpu_info() or platform.machine()} ({get_host_cpu_name()}), {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"
    )
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted(
        {f"{pool['num_threads']} for {pool['internal_api']} ({pool.get('architecture')} kernels)" for pool in pools}
    )
    threads = ", ".join([f"{numba.config.NUMBA_NUM_THREADS} threads for Numba", *blas])
    versions = [f"fastcpd {fc.__version__}", f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return "; ".join(
        [hardware, threads, ", ".join(versions), *["tiny sizes, whose figures mean nothing"] * TINY, METHOD]
    )
