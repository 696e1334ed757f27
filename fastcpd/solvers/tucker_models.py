"""Tucker states from starts, and Tucker models from states."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastcpd import checks
from fastcpd.models import TuckerModel, as_model
from fastcpd.solvers.contraction_tree import ContractionTree, as_dense, shrunk, times
from fastcpd.solvers.state import State
from fastcpd.solvers.subspaces import leading_vectors, orthonormal
from fastcpd.solvers.tucker import Tucker, in_dtype
from fastcpd.tensors.dense import Dense

_AFFORDABLE = 1e9  # multiplications, for the Gram matrix of a mode at the start
_LONG = 1024  # a mode whose identity matrix is not stored


def _truncated(tensor: Dense, mode: int, rank: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A basis for one mode, and the tensor in it. A large tensor is first cut down by a random sketch."""
    length, width = tensor.shape[mode], rank + max(8, rank // 2)
    if math.prod(tensor.shape) * min(length, 256) <= _AFFORDABLE or 2 * width >= length:
        basis = leading_vectors(tensor, mode, rank, rng)
        return basis, shrunk(tensor, mode, basis)
    lengths = (1 if other == mode else n for other, n in enumerate(tensor.shape))
    probes = [rng.standard_normal((n, width)).astype(tensor.dtype) for n in lengths]
    sketch = orthonormal(tensor.mttkrp(probes, mode)[:, :width])
    basis, rest = _truncated(as_dense(shrunk(tensor, mode, sketch)), mode, rank, rng)
    return sketch @ basis, rest


def _hosvd(problem: Tucker, rng: np.random.Generator) -> list[Any]:
    """Sequentially truncated, the mode that shrinks most first. A sparse tensor would turn dense, so is not."""
    tensor, ranks = problem.tensor, problem.ranks
    bases: list[Any] = [None] * len(ranks)
    rest: Any = None
    for mode in sorted(problem.modes(None), key=lambda mode: ranks[mode] / problem.shape[mode]):
        if isinstance(tensor, Dense):
            bases[mode], rest = _truncated(tensor, mode, ranks[mode], rng)
            tensor = as_dense(rest)
        else:
            bases[mode] = leading_vectors(tensor, mode, ranks[mode], rng)
    return [*bases, rest]


def _given(problem: Tucker, init: Any) -> list[Any]:
    model = as_model(init, "init")
    if not isinstance(model, TuckerModel):
        raise TypeError("init must be a Tucker model, not a CP model")
    wanted = [(length, rank or length) for length, rank in zip(problem.shape, problem.ranks, strict=True)]
    if [factor.shape for factor in model.factors] != wanted:
        raise ValueError(f"init has factors of shapes {[f.shape for f in model.factors]}, but the fit needs {wanted}")
    if not all(np.isfinite(array).all() for array in (model.core, *model.factors)):
        raise ValueError("init has values that are not finite")
    pairs = [np.linalg.qr(f) if rank else (None, f) for f, rank in zip(model.factors, problem.ranks, strict=True)]
    return [*(basis for basis, _ in pairs), times(model.core * problem.scale, [triangle for _, triangle in pairs])]


def initial_tucker(problem: Tucker, init: Any, rng: np.random.Generator) -> State:
    """An unscored state. A generated one has the core that best fits the data, with zeros in its gaps."""
    stream = np.random.default_rng(rng.integers(1 << 62))
    if not isinstance(init, str):
        parts = _given(problem, init)
    elif init == "random":
        sizes = zip(problem.shape, problem.ranks, strict=True)
        parts = [*(rank and orthonormal(stream.standard_normal((length, rank))) for length, rank in sizes), None]
    else:
        checks.choice(init, "init", ("auto", "random", "svd"))
        parts = _hosvd(problem, stream)
    *bases, core = in_dtype(parts, problem.dtype)
    if core is None:
        mode = problem.modes(None)[0]
        core = shrunk(ContractionTree(problem.tensor).all_but(bases, mode), mode, bases[mode])
    return State((*bases, core))


def _identity(length: int, dtype: np.dtype) -> np.ndarray:
    """For a long mode, a read-only view of one vector."""
    if length <= _LONG:
        return np.eye(length, dtype=dtype)
    return sliding_window_view((np.arange(2 * length - 1) == length - 1).astype(dtype), length)[::-1]


def to_tucker(problem: Tucker, state: State) -> TuckerModel:
    """The model in the data's units, turned so that the core's slices are orthogonal, and fall in size.

    Each column's largest entry is positive.
    """
    *bases, core = state.factors
    turns: list[Any] = [None] * len(bases)
    factors = [_identity(n, problem.dtype) if b is None else b for b, n in zip(bases, problem.shape, strict=True)]
    for mode in problem.modes(None):
        turn = np.linalg.eigh(as_dense(core).fibre_gram(mode)(None))[1][:, ::-1]
        factor = bases[mode] @ turn
        signs = np.where(factor.max(axis=0) < -factor.min(axis=0), -1, 1)
        turns[mode], factors[mode] = turn * signs, (factor * signs).astype(problem.dtype, copy=False)
    return TuckerModel(np.ascontiguousarray(times(core, turns, transpose=True) / problem.scale, problem.dtype), factors)


def appraise_tucker(problem: Tucker, model: TuckerModel) -> tuple[float, float]:
    """The true objective, in the problem's units, and the true relative error."""
    bases: list[Any] = [factor if rank else None for factor, rank in zip(model.factors, problem.ranks, strict=True)]
    objective = problem.residual(State((*bases, model.core * problem.scale)))
    problem.forget()
    return objective, problem.rel_error(objective)
