"""Starting points."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.models import CPModel, as_model
from fastcpd.solvers.normal_form import cosine_products, unit_columns
from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import State, seal

_EXACT_SVD = 256  # mode length up to which one pass builds the whole Gram matrix
_POWER_PASSES = 4


def _leading_vectors(problem: LeastSquares, mode: int, rng: np.random.Generator) -> np.ndarray:
    """Leading left singular vectors of an unfolding that is only ever read a slab at a time."""
    length, rank = problem.shape[mode], problem.rank
    width = length if length <= _EXACT_SVD else min(length, rank + 4)
    slab_fibres = max(width, (1 << 17) // length)
    if width == length:
        gram = sum(fibres.T @ fibres for fibres in problem.tensor.fibres(mode, slab_fibres))
        return np.linalg.eigh(gram)[1][:, ::-1][:, :rank]
    image = rng.standard_normal((length, width))
    for _ in range(_POWER_PASSES):
        basis = np.linalg.qr(image)[0]
        image[:] = 0
        for fibres in problem.tensor.fibres(mode, slab_fibres):
            image += fibres.T @ (fibres @ basis)
    return basis @ np.linalg.eigh(basis.T @ image)[1][:, ::-1][:, :rank]


def _generated(problem: LeastSquares, svd: bool, rng: np.random.Generator) -> CPModel:
    factors = [rng.random((length, problem.rank)) for length in problem.shape]
    for mode, factor in enumerate(factors if svd else []):
        vectors = _leading_vectors(problem, mode, rng)
        bounded = np.isfinite(problem.lower[mode, : vectors.shape[1]])
        factor[:, : vectors.shape[1]] = np.where(bounded, np.abs(vectors), vectors)
    weights = np.full(problem.rank, math.sqrt(problem.squared_norm) / problem.rank)
    return CPModel(weights, [unit_columns(factor)[0] for factor in factors])


def _given(problem: LeastSquares, init: Any) -> CPModel:
    """A user's model with unit columns, in the problem's units."""
    model = as_model(init, "init")
    if not isinstance(model, CPModel):
        raise TypeError("init must be a CP model, not a Tucker model")
    shape, rank = tuple(map(len, model.factors)), len(model.weights)
    if (shape, rank) != (problem.shape, problem.rank):
        raise ValueError(
            f"init has shape {shape} and rank {rank}, but the fit has shape {problem.shape} and rank {problem.rank}"
        )
    if not all(np.isfinite(array).all() for array in (model.weights, *model.factors)):
        raise ValueError("init has values that are not finite")
    factors, norms = zip(*map(unit_columns, model.factors), strict=True)
    return CPModel(model.weights.astype(np.float64) * problem.scale * np.prod(norms, axis=0), list(factors))


def _feasible(problem: LeastSquares, model: CPModel) -> State:
    """Spread the weights over the modes, and meet the bounds by moving signs before clipping."""
    bounded = np.isfinite(problem.lower)
    signs = np.ones(bounded.shape)
    for mode in np.flatnonzero(bounded.any(axis=1)):
        signs[mode, bounded[mode] & (model.factors[mode].sum(axis=0) < 0)] = -1
    left_over = np.where(model.weights < 0, -1, 1) * signs.prod(axis=0)
    signs[bounded.argmin(axis=0), range(problem.rank)] *= left_over
    sizes = np.abs(model.weights) ** (1 / len(signs))
    return State(
        tuple(
            seal(np.maximum(factor * (sign * sizes), lower).astype(problem.dtype, copy=False))
            for factor, sign, lower in zip(model.factors, signs, problem.lower, strict=True)
        )
    )


def initial_state(problem: LeastSquares, init: Any = "auto", rng: Any = 0, *, rescale: bool = True) -> State:
    """A feasible, unscored state.

    Parameters
    ----------
    init, rng
        As for `fastcpd.cp`.
    rescale : bool
        Whether to correct a given model whose size is far from the data's. Too large a
        model makes HALS zero its components, and too small a one underflows.
    """
    generator = checks.generator(rng)
    if isinstance(init, str):
        checks.choice(init, "init", ("auto", "random", "svd"))
        return _feasible(problem, _generated(problem, init == "svd", generator))
    weights, factors = _given(problem, init)
    if rescale and (largest := np.abs(weights).max()):
        relative = weights / largest
        size = largest * math.sqrt(max(0, relative @ cosine_products(problem, factors) @ relative))
        norm = math.sqrt(problem.squared_norm)
        if size > 2 * norm or largest < problem.eps * norm:
            weights = relative * (norm * largest / size if size else norm)
    return _feasible(problem, CPModel(weights, factors))
