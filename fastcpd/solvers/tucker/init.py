"""Starting points for a Tucker fit."""

import math
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.algebra.evaluation import to_tensor
from fastcpd.data.alignment import aligned_model
from fastcpd.models import TuckerModel, is_identity
from fastcpd.solvers.cp.init import initial_state
from fastcpd.solvers.cp.problem import LeastSquares
from fastcpd.solvers.cp.reseed import revive
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import after_sweeps, converged, run
from fastcpd.solvers.state import State
from fastcpd.solvers.subspaces import gaussian, leading_vectors, orthonormal, refined_vectors
from fastcpd.solvers.sweeps import extrapolate
from fastcpd.solvers.tucker.problem import Tucker
from fastcpd.solvers.tucker.residuals import in_dtype
from fastcpd.solvers.tucker.ttm import only, ttm
from fastcpd.storage.dense import Dense

_AFFORDABLE = 1e8  # multiplications, for the Gram matrix of a mode at the start
_REFINING = 20  # multiplications for each cell, to solve a sketched mode again
_SPARE = 8  # the fewest vectors that a sketch has beyond the rank
_EXACT_LENGTH = 256  # beyond this length, the cost of a mode's leading vectors stops growing
_MOSTLY_KNOWN = 0.9  # with this share of the cells known, zeros in the others hardly disturb the singular vectors
_CP_RANK, _CP_SWEEPS, _CP_TOL = 24, 30, 1e-4  # of the brief CP fit, which only has to find the subspaces


def _sketched(tensor: Dense, mode: int, rank: int, cost: int, rng: np.random.Generator) -> np.ndarray | None:
    """For a large tensor, a few more than `rank` vectors that roughly span a mode, from one pass.

    They must save `cost` multiplications, which making them good takes later.
    """
    length, width = tensor.shape[mode], rank + max(_SPARE, rank // 2)
    size = math.prod(tensor.shape)
    if (
        size * min(length, _EXACT_LENGTH) <= _AFFORDABLE + cost
        or 2 * width >= length
        or _SPARE * width >= size / length
    ):
        return None
    lengths = (1 if other == mode else n for other, n in enumerate(tensor.shape))
    probes = [rng.standard_normal((n, width)).astype(tensor.dtype) for n in lengths]
    return orthonormal(tensor.mttkrp(probes, mode))


def _hosvd(problem: Tucker, rng: np.random.Generator) -> list[Any]:
    """Sequentially truncated, the mode that shrinks most first. A sparse tensor would turn dense, so is not."""
    tensor, ranks, dense = problem.tensor, problem.ranks, not problem.data.is_sparse
    rough: list[int] = []
    refining = _REFINING * math.prod(problem.shape)
    parts: list[Any] = [None] * (len(ranks) + 1)
    for mode in (modes := sorted(problem.modes(None), key=lambda mode: ranks[mode] / problem.shape[mode])):
        sketch = _sketched(tensor, mode, ranks[mode], refining, rng) if dense else None
        if sketch is not None:
            tensor, rough = tensor.times(only(sketch.conj(), mode, len(ranks))), [*rough, mode]
        basis = leading_vectors(tensor, mode, ranks[mode], rng)
        parts[mode] = np.ascontiguousarray(basis if sketch is None else sketch @ basis, problem.dtype)
        if dense and mode == modes[-1]:
            parts[-1] = tensor.ttm(mode, basis.conj())
        elif dense:
            tensor = tensor.times(only(basis.conj(), mode, len(ranks)))
    for mode in sorted(rough):  # a sketch lets noise in, which the other bases now filter out
        rest: Any = problem.products.all_but(parts[:-1], mode)
        parts[mode] = refined_vectors(rest, mode, parts[mode]).astype(problem.dtype, copy=False)
        parts[-1] = rest.ttm(mode, parts[mode].conj())
    return parts


def _from_cp(problem: Tucker, rng: np.random.Generator) -> list[Any]:
    """The nearest Tucker model to a brief CP fit of the known cells. Zeros in many gaps would drown weak components."""
    rough = LeastSquares(problem.data, min(max(filter(None, problem.ranks)), _CP_RANK))
    step = extrapolate(rough, revive(rough, block_update(rough)))
    factors = run(
        step, initial_state(rough, rng=rng), [converged(rough, _CP_TOL), after_sweeps(_CP_SWEEPS)]
    ).best.factors
    bases: list[Any] = [None] * len(factors)
    for mode in problem.modes(None):
        values, vectors = np.linalg.eigh(rough.workspace.grams.product(factors, mode))
        leading = np.linalg.svd(factors[mode] @ (vectors * np.sqrt(np.abs(values))), full_matrices=False)[0]
        spare = rng.standard_normal((len(leading), problem.ranks[mode]))
        bases[mode] = orthonormal(np.hstack([leading, spare])[:, : problem.ranks[mode]])
    reduced = [
        factor if basis is None else basis.conj().T @ factor for basis, factor in zip(bases, factors, strict=True)
    ]
    return [*bases, to_tensor((None, reduced))]


def _given(problem: Tucker, init: Any) -> list[Any]:
    model = aligned_model(init, problem.data.labels, "init", problem.dtype.kind == "c")
    if not isinstance(model, TuckerModel):
        raise TypeError("init must be a Tucker model, not a CP model")
    wanted = [(length, rank or length) for length, rank in zip(problem.shape, problem.ranks, strict=True)]
    if [factor.shape for factor in model.factors] != wanted:
        raise ValueError(f"init has factors of shapes {[f.shape for f in model.factors]}, but the fit needs {wanted}")
    factors: list[Any] = [
        None if is_identity(f) and not r else f for f, r in zip(model.factors, problem.ranks, strict=True)
    ]
    if not all(array is None or np.isfinite(array).all() for array in (model.core, *factors)):
        raise ValueError("init has values that are not finite")
    pairs = [np.linalg.qr(f) if rank else (None, f) for f, rank in zip(factors, problem.ranks, strict=True)]
    with np.errstate(over="ignore"):
        core = ttm(model.core * problem.scale, [triangle for _, triangle in pairs])
    # Beside a far larger model the data would be lost to rounding, so only its bases are kept.
    usable = float(np.abs(core).max()) * problem.accuracy.eps**2 < (problem.tensor.full_norm or 1)
    return [*(basis for basis, _ in pairs), core if usable else None]


def initial_tucker(problem: Tucker, init: Any, rng: np.random.Generator) -> State:
    """An unscored state."""
    stream = np.random.default_rng(rng.integers(1 << 62))
    if not isinstance(init, str):
        parts = _given(problem, init)
    elif init == "random":
        sizes = zip(problem.shape, problem.ranks, strict=True)
        parts = [*(rank and orthonormal(gaussian(stream, (n, rank), problem.dtype)) for n, rank in sizes), None]
    else:
        checks.choice(init, "init", ("auto", "random", "svd"))
        parts = (_from_cp if init == "auto" and problem.tensor.known_share < _MOSTLY_KNOWN else _hosvd)(problem, stream)
    *bases, core = in_dtype(parts, problem.dtype)
    return State(tuple(bases), core=problem.best_core(bases) if core is None else core)
