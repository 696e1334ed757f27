"""The storage for arrays of other libraries. Its cases are skipped without PyTorch."""

import importlib
import importlib.util
from unittest import mock

import numpy as np
import tensorly
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import _cp

from fastcpd.devices import arrays

from ..harness import solvers
from ..harness.data import shape_of
from ..harness.racing import compare_sweeps, recorder
from ..harness.suite import Suite, figure
from ..harness.timing import TINY


def _tensorly_als(torch, tensor):
    """The recorder of TensorLy's `parafac` on its PyTorch back end."""

    def fit(start, sweeps):
        with tensorly.backend_context("pytorch"):
            weights, *factors = map(torch.tensor, (np.ones_like(start[0][0]), *start))
            init = CPTensor((weights, factors))
            return tuple(_cp.parafac(tensor, len(weights), n_iter_max=sweeps, init=init, tol=0))

    return recorder(fit, _cp, "unfolding_dot_khatri_rao", lambda _, model, mode: mode == 0 and model)


class TorchSweep(Suite):
    """The path that a GPU takes, forced on PyTorch's CPU tensors, beside TensorLy on the same back end."""

    cases = (
        "300x300x300 r16", "256x256x256 r32 f4", "64x64x64x64 r16", "50000x12x10 r8", "145x145x200 r16",
        "3x1500x1500 r10",
    )  # fmt: skip
    track_speedup = figure("speedup")

    def measure(self, label):
        if not importlib.util.find_spec("torch"):
            raise NotImplementedError("PyTorch is not installed")
        torch, rng = importlib.import_module("torch"), np.random.default_rng(0)
        name, rank, *options = label.split()
        shape, rank, dtype = shape_of(name), 2 if TINY else int(rank[1:]), "f4" if "f4" in options else "f8"
        tensor, start = torch.tensor(rng.random(shape, dtype)), [rng.random((n, rank), dtype) for n in shape]
        ours, peers = solvers.ours(tensor, tol=0).record, {"TensorLy": _tensorly_als(torch, tensor)}
        with mock.patch.object(arrays, "in_host_memory", return_value=False):
            return compare_sweeps(ours, peers, start, 3 if TINY else 5).row()
