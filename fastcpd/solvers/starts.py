"""Starting points."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.models import CPModel, as_model
from fastcpd.solvers.normal_form import column_norms, reciprocal, scaled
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


def _generated(problem: LeastSquares, svd: bool, rng: np.random.Generator) -> list[np.ndarray]:
    factors = [rng.random((length, problem.rank)) for length in problem.shape]
    for mode, factor in enumerate(factors if svd else []):
        vectors = _leading_vectors(problem, mode, rng)
        bounded = np.isfinite(problem.lower[mode, : vectors.shape[1]])
        factor[:, : vectors.shape[1]] = np.abs(vectors, out=vectors, where=bounded)
    return factors


def _given(problem: LeastSquares, init: Any) -> CPModel:
    model = as_model(init, "init")
    if not isinstance(model, CPModel):
        raise TypeError("init must be a CP model, not a Tucker model")
    shape, rank = tuple(map(len, model.factors)), len(model.weights)
    if (shape, rank) != (problem.shape, problem.rank):
        raise ValueError(
            f"init has shape {shape} and rank {rank}, but the fit has shape {problem.shape} and rank {problem.rank}"
        )
    return model


def _feasible(problem: LeastSquares, factors: list[np.ndarray], norms: np.ndarray, sizes: np.ndarray) -> State:
    """Give the components these signed sizes, spread over the modes, and move signs before clipping."""
    bounded = np.isfinite(problem.lower)
    signs, bounded_modes = np.ones(bounded.shape), np.flatnonzero(bounded.any(axis=1))
    for mode in bounded_modes:
        signs[mode, bounded[mode] & (np.einsum("ir->r", factors[mode]) < 0)] = -1
    signs[bounded.argmin(axis=0), np.arange(problem.rank)] *= np.sign(sizes) * signs.prod(axis=0)
    scales = signs * reciprocal(norms) * np.abs(sizes) ** (1 / len(factors))
    result = [scaled(factor, scale, problem.dtype) for factor, scale in zip(factors, scales, strict=True)]
    for mode in bounded_modes:
        np.maximum(result[mode], problem.lower[mode], out=result[mode])
    return State(tuple(map(seal, result)))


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
    generator, norm = checks.generator(rng), math.sqrt(problem.squared_norm)
    if isinstance(init, str):
        checks.choice(init, "init", ("auto", "random", "svd"))
        # A stream of its own: data planted from the same seed must not be its own start.
        factors = _generated(problem, init == "svd", np.random.default_rng(generator.integers(1 << 62)))
        return _feasible(problem, factors, column_norms(factors), np.full(problem.rank, norm / problem.rank))

    weights, factors = _given(problem, init)
    with np.errstate(all="ignore"):
        norms = column_norms(factors)
        sizes = weights * norms.prod(axis=0) * problem.scale
    largest = float(np.abs(sizes).max())
    if not math.isfinite(largest):
        raise ValueError("init has values that are not finite, or are too large")
    if rescale and largest and not problem.eps * norm < largest < 2 * norm / problem.rank:
        relative = sizes / largest
        size = math.sqrt(abs(problem.plan.gram(problem.checked(_feasible(problem, factors, norms, relative))).sum()))
        if size * largest > 2 * norm or largest < problem.eps * norm:
            sizes = relative * (norm / (size or 1))
    return _feasible(problem, factors, norms, sizes)
