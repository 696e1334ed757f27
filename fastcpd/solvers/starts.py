"""Starting points."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.models import CPModel, as_model
from fastcpd.solvers.normal_form import balance_signs, column_norms, reciprocal, scaled
from fastcpd.solvers.problem import LeastSquares
from fastcpd.solvers.state import Factors, State, seal

_EXACT_SVD = 256  # mode length up to which one pass builds the whole Gram matrix
_ORTHOGONAL_SWEEPS = 2
_POWER_PASSES, _SPARE_VECTORS = 4, 4


def _leading_vectors(problem: LeastSquares, mode: int, rng: np.random.Generator) -> np.ndarray:
    """Leading left singular vectors of an unfolding that is never formed."""
    length, rank, times_gram = problem.shape[mode], problem.rank, problem.tensor.fibre_gram(mode)
    if length <= max(_EXACT_SVD, rank + _SPARE_VECTORS):
        return np.linalg.eigh(times_gram(None))[1][:, ::-1][:, :rank]
    checks.fits_in_memory(5 * 8 * length * (rank + _SPARE_VECTORS), 'init="svd"')
    image = rng.standard_normal((length, rank + _SPARE_VECTORS)).astype(problem.dtype, copy=False)
    for _ in range(_POWER_PASSES - 1):
        image = times_gram(np.linalg.qr(image)[0])
    basis = np.linalg.qr(image)[0]
    return basis @ np.linalg.eigh(basis.T @ times_gram(basis))[1][:, ::-1][:, :rank]


def _random(problem: LeastSquares, mode: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((problem.shape[mode], problem.rank)).astype(problem.dtype, copy=False)


def _from_svd(problem: LeastSquares, mode: int, rng: np.random.Generator) -> np.ndarray:
    """Columns past the mode's length are random."""
    vectors, factor = _leading_vectors(problem, mode, rng), _random(problem, mode, rng)
    factor[:, : vectors.shape[1]] = vectors
    return factor


def _orthogonalised(problem: LeastSquares, state: State) -> Factors:
    """Sweeps that replace each factor by the orthonormal matrix nearest to its MTTKRP.

    They turn a random start towards the data while keeping its components apart, which avoids
    most swamps and local minima, and leaves empty slices zero. If any modes are free, only
    they are turned.
    """
    modes = np.flatnonzero(np.isinf(problem.lower).all(axis=1)).tolist() or problem.modes(None)
    unbounded = seal(np.full(problem.rank, -np.inf))
    solvers = {mode: problem.plan.solver(problem.shape[mode], unbounded, 1e-6, 0) for mode in modes}

    def nearest_orthonormal(factors: Factors, mode: int) -> np.ndarray:
        product = problem.plan.mttkrp(factors, mode)
        values, vectors = np.linalg.eigh(problem.plan.gram_of(mode, seal(product[:, : problem.rank].copy())))
        root = (vectors * np.sqrt(np.abs(values))) @ vectors.T
        return seal(solvers[mode](root, product, factors[mode])[0])

    for mode in modes * _ORTHOGONAL_SWEEPS:
        state = problem.with_factor(state, mode, nearest_orthonormal(problem.checked(state), mode))
    return state.factors


def _generated(problem: LeastSquares, init: str, rng: np.random.Generator) -> Factors:
    draw, modes = _from_svd if init == "svd" else _random, range(len(problem.shape))
    if init == "auto":
        factors = _orthogonalised(problem, State([seal(draw(problem, mode, rng)) for mode in modes]))
    else:
        factors = [draw(problem, mode, rng) for mode in modes]
    bounded = np.isfinite(problem.lower)
    return [np.abs(f, out=f.copy(), where=b) if b.any() else f for f, b in zip(factors, bounded, strict=True)]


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


def _feasible(problem: LeastSquares, factors: Factors, norms: np.ndarray, sizes: np.ndarray) -> State:
    """Give the components these signed sizes, spread over the modes, and move signs before clipping."""
    bounded = np.isfinite(problem.lower)
    signs, bounded_modes = np.ones(bounded.shape), np.flatnonzero(bounded.any(axis=1)).tolist()
    for mode in bounded_modes:
        signs[mode, bounded[mode] & (np.einsum("ir->r", factors[mode]) < 0)] = -1
    balance_signs(signs, ~bounded, np.sign(sizes))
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
        factors = _generated(problem, init, np.random.default_rng(generator.integers(1 << 62)))
        return _feasible(problem, factors, column_norms(factors), np.full(problem.rank, norm / problem.rank))

    weights, factors = _given(problem, init)
    with np.errstate(all="ignore"):
        norms = column_norms(factors)
        sizes = weights * norms.prod(axis=0) * problem.scale
    largest = float(np.abs(sizes).max())
    if not math.isfinite(largest):
        raise ValueError("init has values that are not finite, or are too large")
    if rescale:
        sizes[np.abs(sizes) < problem.eps * largest] = 0  # its columns would underflow; a zero is revived
    if rescale and largest and not problem.eps * norm < largest < 2 * norm / problem.rank:
        relative = sizes / largest
        size = math.sqrt(abs(problem.plan.gram(problem.checked(_feasible(problem, factors, norms, relative))).sum()))
        if size * largest > 2 * norm or largest < problem.eps * norm:
            sizes = relative * (norm / (size or 1))
    return _feasible(problem, factors, norms, sizes)
