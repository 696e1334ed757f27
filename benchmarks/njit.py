"""The MTTKRPs that users' compiled code calls, beside `fc.mttkrp` on one thread."""

import numba

import fastcpd as fc
from fastcpd import kernels

from . import data, sparse_data
from .timing import best
from .tracking import Tracked, figure

CASES = [
    "flights5 r16", "sotu_trigrams r16", "10x12x14 r3", "amino r3", "200x200x200 r16", "128x128x128 r32",
    "30000x20x10 r8", "pines r16",
]  # fmt: skip


def measure(label):
    if label.split()[0] in sparse_data.REAL:
        case = sparse_data.load(label)
        tensor, factors = case.tensor(), tuple(case.factors())
        layouts = [kernels.coo_layout(tensor.coords, tensor.values, tensor.shape, mode) for mode in range(tensor.ndim)]
        seconds = best(lambda: [kernels.coo_mttkrp(layout, factors) for layout in layouts])
    else:
        case = data.load(label)
        tensor, factors = case.tensor, tuple(case.factors())
        seconds = best(lambda: [kernels.dense_mttkrp(tensor, factors, mode) for mode in range(tensor.ndim)])
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    checked = best(lambda: [fc.mttkrp(tensor, factors, mode) for mode in range(tensor.ndim)])
    numba.set_num_threads(threads)
    return {"ms, all modes": 1e3 * seconds, "speedup": checked / seconds}


class Njit(Tracked, cases=CASES, measure=measure):
    track_speedup = figure("speedup")
