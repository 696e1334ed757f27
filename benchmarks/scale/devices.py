"""Tensors of PyTorch, CuPy and JAX. A case is skipped without PyTorch, or without the GPU that it needs."""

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


class _Case:
    """A label's shape, rank and precision, on a device."""

    def __init__(self, label, device="cuda"):
        if not importlib.util.find_spec("torch"):
            raise NotImplementedError("PyTorch is not installed")
        self.torch = torch = importlib.import_module("torch")
        if device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError("there is no GPU")
        name, rank, *self.options = label.split()
        self.shape, self.rank = shape_of(name.partition(":")[0]), 2 if TINY else int(rank[1:])
        self.dtype, self.device = "f4" if "f4" in self.options else "f8", device
        self.wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        torch.manual_seed(0)
        torch.cuda.empty_cache()

    def random(self, shape):
        dtype = self.torch.float32 if self.dtype == "f4" else self.torch.float64
        return self.torch.rand(shape, dtype=dtype, device=self.device)

    def start(self, seed=0):
        rng = np.random.default_rng(seed)
        return [rng.random((length, self.rank), self.dtype) for length in self.shape]

    def sent(self, array, library="torch"):
        """In that library, on the device. A tensor that is there already is shared."""
        tensor = self.torch.as_tensor(array, device=self.device)
        return tensor if library == "torch" else importlib.import_module(library).from_dlpack(tensor)

    def libraries(self, *others):
        installed = (name for name in others if importlib.util.find_spec(name.partition(".")[0]))
        return ["torch", *installed] if self.device == "cuda" else ["torch"]

    def tensorly_als(self, tensor, library, **options):
        """The recorder of TensorLy's `parafac` on that back end."""
        tensor = self.sent(tensor, library)

        def fit(start, sweeps):
            with tensorly.backend_context({"torch": "pytorch"}.get(library, library)):
                weights, *factors = (self.sent(each.copy(), library) for each in (np.ones_like(start[0][0]), *start))
                model = _cp.parafac(tensor, self.rank, n_iter_max=sweeps, init=CPTensor((weights, factors)), **options)
            self.wait()
            return tuple(model)

        return recorder(
            fit, _cp, "unfolding_dot_khatri_rao", lambda _, model, mode: not (mode or self.wait()) and model
        )


def _sweep(case):
    tensor, sweeps = case.random(case.shape), 3 if TINY else 5
    peers = {f"TensorLy, {name}": case.tensorly_als(tensor, name, tol=0) for name in case.libraries("cupy")}
    return compare_sweeps(solvers.ours(tensor, tol=0).record, peers, case.start(), sweeps).row()


class TorchSweep(Suite):
    """The path that a GPU takes, forced on PyTorch's CPU tensors, beside TensorLy on the same back end."""

    cases = (
        "300x300x300 r16",
        "256x256x256 r32 f4",
        "64x64x64x64 r16",
        "50000x12x10 r8",
        "145x145x200 r16",
        "3x1500x1500 r10",
    )
    track_speedup = figure("speedup")

    def measure(self, label):
        with mock.patch.object(arrays, "in_host_memory", return_value=False):
            return _sweep(_Case(label, "cpu"))
