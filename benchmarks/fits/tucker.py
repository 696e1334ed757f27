"""Tucker: time to the same error, start included, beside pyttb and TensorLy with each of their starts."""

import contextlib

import numpy as np
import pyttb
import tensorly
from tensorly.decomposition import _tucker

import fastcpd as fc

from ..harness.data import load, shape_of
from ..harness.racing import race_to_error, recorder
from ..harness.suite import Suite, figure
from ..harness.timing import TINY

SWEEPS = 2 if TINY else 6
_LARGEST_FOR_SVD = 10**7  # cells, from which TensorLy's SVD start takes too long to run


def _problem(label):
    """Planted cores decay along every mode, and are twice as long as the fit's. The noise is 10%."""
    name, ranks = label.split()
    ranks = [2 if TINY else int(rank) for rank in ranks.split("x")]
    if name == "pines":
        return load("pines r1").tensor, ranks
    rng = np.random.default_rng(77)
    factors = [
        rng.standard_normal((n, 2 * r)) / (1 + np.arange(2 * r)) for n, r in zip(shape_of(name), ranks, strict=True)
    ]
    tensor = fc.to_tensor((rng.standard_normal([2 * rank for rank in ranks]), factors))
    return tensor + 0.1 * tensor.std() * rng.standard_normal(tensor.shape), ranks


def pyttb_recorder(tensor, ranks, init):
    tensor = pyttb.tensor(np.asfortranarray(tensor), copy=False)

    def fit(seed, sweeps):
        np.random.seed(seed)  # noqa: NPY002 - it draws from the global generator
        with contextlib.redirect_stdout(None):
            model = pyttb.tucker_als(tensor, ranks, stoptol=0, maxiters=sweeps, init=init, printitn=0)[0]
        return model.core.data, model.factor_matrices

    def model_in(_, factors, *__, exclude_dims=None, **___):
        return exclude_dims == 0 and (None, factors)

    return recorder(fit, pyttb.tensor, "ttm", model_in)


def tensorly_recorder(tensor, ranks, init):
    def fit(seed, sweeps):
        return tuple(_tucker.tucker(tensor, ranks, n_iter_max=sweeps, init=init, tol=0, random_state=seed))

    def model_in(_, factors, skip=None, **__):
        return skip == 0 and (None, factors)

    return recorder(fit, _tucker, "multi_mode_dot", model_in)


class Tucker(Suite):
    cases = "pines 20x20x10", "pines 60x60x30", "300x300x300 15x15x15", "3000x150x60 12x10x8", "70x70x70x70 6x6x6x6"
    track_speedup = figure("speedup")

    def measure(self, label):
        tensor, ranks = _problem(label)
        peers = {f"pyttb, {init}": pyttb_recorder(tensor, ranks, init) for init in ("random", "nvecs")}
        for init in ("random", "svd") if tensor.size < _LARGEST_FOR_SVD else ("random",):
            peers[f"TensorLy, {init}"] = tensorly_recorder(tensor, ranks, init)

        def fit(seed, sweeps):
            return fc.tucker(tensor, ranks, max_iter=sweeps, tol=0, rng=seed, progress=False)

        def squared_error(model):
            """Between sweeps a peer shows its orthonormal factors, whose core is the tensor's projection."""
            core, factors = model
            core = tensorly.tenalg.multi_mode_dot(tensor, factors, transpose=True) if core is None else core
            return np.linalg.norm(tensor - tensorly.tucker_to_tensor((core, list(factors)))) ** 2

        return race_to_error(fit, peers, [0], SWEEPS, squared_error)
