"""Compile ahead of time."""

import numpy as np

from fastcpd.algebra.contractions import mode_dot, mttkrp
from fastcpd.algebra.evaluation import predict, to_tensor
from fastcpd.algebra.products import khatri_rao, outer
from fastcpd.algebra.unfolding import unfold
from fastcpd.constraints import NonNegative
from fastcpd.fitting.cp import cp
from fastcpd.kernels.dense.slots import add_slots
from fastcpd.runtime.jit import compile_parallel_wrappers
from fastcpd.tensors.coo import COO


def warmup() -> None:
    """Compile the kernels for contiguous and sparse data, in float32 and float64, into Numba's disk cache.

    Run it once when building a container or starting a worker, so that plain fits need not wait.
    """
    for dtype in (np.float64, np.float32):
        tensor = np.arange(32**3, dtype=dtype).reshape(32, 32, 32)
        model = cp(tensor, 1, constraints={0: NonNegative()}, tol=0, max_iter=2, progress=False).model
        for constraints in (None, NonNegative()):  # the default start, and Gauss-Newton steps
            cp(tensor, 3, constraints=constraints, progress=False)
        cp(np.resize(tensor, (64, 64, 64)), 1, progress=False)  # float32 that is read as float64, past NumPy's sizes
        mttkrp(tensor, model.factors, 0)
        mode_dot(tensor, model.factors[0].T, 0)
        khatri_rao(model.factors)
        outer([model.weights, model.weights])
        unfold(to_tensor(model), 1)
        aliased = np.zeros((512, 4096), dtype)  # rows a power of two apart take a path of their own
        mttkrp(aliased, [aliased[:, :64], aliased], 1)
        mode_dot(aliased, aliased[:64, :512], 0)
        mode_dot(aliased, aliased[:, 0], 0)  # and so do long rows times a vector
        mode_dot(aliased, aliased[0], 1)  # and low ranks on large data
        cp(aliased, 1, tol=0, max_iter=1, progress=False)
        add_slots(np.zeros(2, dtype), np.empty(1, dtype))  # only work on several threads reaches it
        sparse = COO.from_dense(tensor)
        cp(sparse, 1, tol=0, max_iter=2, progress=False)
        predict(model, [[0, 0, 0]])
    compile_parallel_wrappers()
