"""The MTTKRPs that users' compiled code calls, beside `fc.mttkrp` on one thread."""

import fastcpd as fc
from fastcpd import kernels

from ..harness import data, sparse_data
from ..harness.suite import Suite, figure
from ..harness.timing import compare, on_threads, timed


class Njit(Suite):
    cases = (
        "flights5 r16", "sotu_trigrams r16", "10x12x14 r3", "amino r3", "200x200x200 r16", "128x128x128 r32",
        "30000x20x10 r8", "pines r16",
    )  # fmt: skip
    track_speedup = figure("speedup")

    @staticmethod
    def kind(label):
        return label.split()[0] in sparse_data.REAL

    def measure(self, label):
        if label.split()[0] in sparse_data.REAL:
            case = sparse_data.load(label)
            tensor, factors, modes = case.tensor(), tuple(case.factors()), range(len(case.shape))
            layouts = [kernels.coo_layout(tensor.coords, tensor.values, tensor.shape, mode) for mode in modes]
            ours = timed(lambda: [kernels.coo_mttkrp(layout, factors) for layout in layouts])
        else:
            case = data.load(label)
            tensor, factors, modes = case.tensor, tuple(case.factors()), range(case.tensor.ndim)
            ours = timed(lambda: [kernels.dense_mttkrp(tensor, factors, mode) for mode in modes])
        public = on_threads(1, timed(lambda: [fc.mttkrp(tensor, factors, mode) for mode in modes]))
        public()  # it compiles and sorts, which a peer's first call must not
        timing = compare(ours, {"fc.mttkrp": public})
        return {"ms, all modes": 1e3 * timing.seconds, "speedup": timing.speedup}
