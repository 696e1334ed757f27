"""Starting points."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.constraints.assignment import assign
from fastcpd.constraints.solvers import entrywise_solver
from fastcpd.data.alignment import aligned_model
from fastcpd.kernels.update.terms import unconstrained
from fastcpd.models import CPModel
from fastcpd.solvers.cp.feasible import feasible, oriented, within
from fastcpd.solvers.cp.normalize import column_norms
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.reseed import revive
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import after_sweeps, run
from fastcpd.solvers.state import Factors, State, seal
from fastcpd.solvers.subspaces import gaussian, leading_vectors
from fastcpd.solvers.sweeps import extrapolate

_ORTHOGONAL_SWEEPS = 2  # more gain nothing (Sharan and Valiant 2017)
_DEPENDENT = 1e-6  # a singular value below this share of the largest is not scaled up to 1
_LIFT = 0.01  # of a factor's mean entry: enough to make every cell positive, and too little to lose the start
_RELAXED_SWEEPS = 10  # enough to find the components roughly, under easier constraints


def own_stream(rng: np.random.Generator) -> np.random.Generator:
    """A generator seeded from `rng`, so that data planted from the same seed is not its own start."""
    return np.random.default_rng(rng.integers(1 << 62))


def _random(problem: Problem, mode: int, rng: np.random.Generator) -> np.ndarray:
    shape, dtype = (problem.shape[mode], problem.rank), problem.dtype
    return (gaussian(rng, shape, dtype) if dtype.kind == "c" else rng.random(shape)).astype(dtype, copy=False)


def _from_svd(problem: Problem, mode: int, rng: np.random.Generator) -> np.ndarray:
    """Columns past the mode's length are random."""
    vectors, factor = leading_vectors(problem.tensor, mode, problem.rank, rng), _random(problem, mode, rng)
    factor[:, : vectors.shape[1]] = vectors
    return factor


def _orthogonalised(problem: Problem, state: State) -> Factors:
    """Sweeps that replace each factor by the orthonormal matrix nearest to its MTTKRP.

    They turn a random start towards the data while keeping its components apart, which avoids
    most swamps and local minima, and leaves empty slices zero. If any modes are free, only
    they are turned.
    """
    moving = [mode for mode in problem.modes(None) if mode < len(problem.stacks)]
    modes, terms = (
        [mode for mode in moving if np.isinf(problem.lower[mode]).all()] or moving,
        unconstrained(problem.rank),
    )
    with problem.tensor.threading(problem.rank):
        solvers = {
            mode: entrywise_solver(problem.shape[mode], terms, problem.dtype, True, _DEPENDENT, 0) for mode in modes
        }

    def nearest_orthonormal(factors: Factors, mode: int) -> np.ndarray:
        product = problem.workspace.plan.padded_mttkrp(factors, mode)
        values, vectors = np.linalg.eigh(problem.workspace.grams.of(mode, seal(product[:, : problem.rank].copy())))
        root = (vectors.conj() * np.sqrt(np.abs(values))) @ vectors.T
        return seal(solvers[mode](root, product, factors[mode])[0])

    for mode in modes * _ORTHOGONAL_SWEEPS:
        state = problem.with_factor(state, mode, nearest_orthonormal(problem.workspace.factors(state), mode))
    return state.factors


def _generated(problem: Problem, init: str, rng: np.random.Generator) -> Factors:
    factors = [(_from_svd if init == "svd" else _random)(problem, mode, rng) for mode in range(len(problem.shape))]
    if init == "auto" and problem.is_mostly_known:  # else those sweeps would find the pattern of the gaps
        moving = problem.modes(None)
        held = (factor if mode in moving else within(problem, mode, factor) for mode, factor in enumerate(factors))
        factors = list(_orthogonalised(problem, State(list(map(seal, held)))))
    for mode, (bounded, unseen) in enumerate(zip(problem.lower >= 0, problem.tensor.unseen, strict=True)):
        if bounded.any() or len(unseen):
            factors[mode] = np.where(bounded, np.abs(factors[mode]), factors[mode])
            factors[mode][unseen] = 0
    return factors


def _given(problem: Problem, init: Any) -> CPModel:
    model = aligned_model(init, problem.data.labels, "init", problem.dtype.kind == "c")
    if not isinstance(model, CPModel):
        raise TypeError("init must be a CP model, not a Tucker model")
    shape, rank = tuple(map(len, model.factors)), len(model.weights)
    if (shape, rank) != (problem.data.shape, problem.rank):
        raise ValueError(
            f"init has shape {shape} and rank {rank}, "
            f"but the fit has shape {problem.data.shape} and rank {problem.rank}"
        )
    if model.weights.dtype.kind == "c":  # the first factor takes the weights' phases
        model = CPModel(
            np.abs(model.weights), [model.factors[0] * np.exp(1j * np.angle(model.weights)), *model.factors[1:]]
        )
    return CPModel(
        model.weights, model.factors + [np.ones((1, rank), model.weights.dtype)] * problem.constraints.has_weights
    )


def _seen_norm(problem: Problem, factors: Factors) -> float:
    """The model's norm, over the known cells and weighted as the data's is."""
    if problem.tensor.complete:
        return math.sqrt(abs(problem.workspace.grams.product(factors).sum()))
    both = sum(problem.tensor.squared_residual([sign * factors[0], *factors[1:]]) for sign in (1, -1))
    return math.sqrt(max(both / 2 - problem.squared_norm, 0))


def _resumed(problem: Problem, init: Any, rescale: bool) -> State:
    (weights, factors), norm = _given(problem, init), problem.tensor.full_norm
    with np.errstate(all="ignore"):
        norms = column_norms(factors)
        sizes = weights * norms.prod(axis=0) * problem.scale
    largest = float(np.abs(sizes).max())
    if not math.isfinite(largest):
        raise ValueError("init has values that are not finite, or are too large")
    if rescale:
        sizes[np.abs(sizes) < problem.eps * largest] = 0  # its columns would underflow; a zero is revived
    if rescale and largest and not problem.eps * norm < largest < 2 * norm / problem.rank:
        relative = sizes / largest * norm
        seen = _seen_norm(problem, problem.workspace.factors(feasible(problem, factors, norms, relative)))
        excess = seen / math.sqrt(problem.squared_norm) if seen else 1
        if excess * largest > 2 * norm or largest < problem.eps * norm:
            sizes = relative / excess
    return feasible(problem, factors, norms, sizes)


def _covering(problem: Problem, state: State) -> State:
    """Lift a model that is zero at some count, where the loss is infinite."""
    if problem.evaluate(state) < math.inf:
        return state
    lifted = [factor + _LIFT * (factor.mean() or 1) for factor in state.factors]
    norms = column_norms(lifted)
    state = feasible(problem, lifted, norms, norms.prod(axis=0))
    if problem.evaluate(state) == math.inf:
        raise ValueError("the zeros in Fixed's values make the model zero at a cell that has a count")
    return state


def initial_state(problem: Problem, init: Any = "auto", rng: Any = 0, *, rescale: bool = True) -> State:
    """A feasible, unscored state.

    Parameters
    ----------
    problem : Problem
    init : {"auto", "random", "svd"}, CP model or fit
        As for `fastcpd.cp`, except that "auto" is only the plain start of `best_start`: random factors,
        improved by two sweeps that orthogonalise them.
    rng : int, numpy.random.Generator or None
        The source of randomness. None draws fresh entropy.
    rescale : bool
        Whether to correct a given model whose size is far from the data's. Too large a
        model makes HALS zero its components, and too small a one underflows.

    Returns
    -------
    State
    """
    checks.instance(problem, Problem, "problem")
    checks.choice(rescale, "rescale", (True, False))
    generator = checks.generator(rng)
    if isinstance(init, str):
        checks.choice(init, "init", ("auto", "random", "svd"))
        state = relaxed_start(problem, _generated(problem, init, own_stream(generator)))
    else:
        state = _resumed(problem, init, rescale)
    return _ready(problem, state) if rescale else state


def _ready(problem: Problem, state: State) -> State:
    return _covering(problem, oriented(problem, state)) if problem.loss.nonnegative else oriented(problem, state)


def nearest_state(problem: Problem, factors: Factors) -> State:
    """A state to start from, for a model with unit weights and of the right size that may break the constraints."""
    for factor, unseen in zip(factors, problem.tensor.unseen, strict=True):
        factor[unseen] = 0
    norms = column_norms(factors)
    return _ready(problem, feasible(problem, factors, norms, norms.prod(axis=0)))


def _relaxed(problem: Problem) -> Problem:
    """The problem with no constraints but signs and fixed columns, if its components would still be alike."""
    stacks = problem.constraints.stacks
    easier = tuple(tuple(each for constraint in stack for each in constraint.relaxed()) for stack in stacks)
    if easier == stacks or problem.constraints.has_weights:
        return problem
    assignment = assign(easier, problem.shape, problem.rank, problem.dtype)
    if len(set(assignment.kinds)) < len(set(problem.constraints.kinds)):  # they might come out in the wrong order
        return problem
    return problem.replace(constraints=assignment)


def relaxed_start(problem: Problem, factors: Factors) -> State:
    """A feasible state from factors of any size."""
    easier = _relaxed(problem)
    state = feasible(
        easier, factors, column_norms(factors), np.full(problem.rank, problem.tensor.full_norm / problem.rank)
    )
    if easier is problem:
        return state
    step = extrapolate(easier, revive(easier, block_update(easier)))
    factors = run(step, state, [after_sweeps(_RELAXED_SWEEPS)]).best.factors
    norms = column_norms(factors)
    return feasible(problem, factors, norms, norms.prod(axis=0))
