"""Starting points for the fit of a core, whose slices fall in size along every mode."""

import contextlib
from collections.abc import Iterator

import numpy as np

from fastcpd.algebra.contractions import mttkrp
from fastcpd.solvers.cp.normalize import reciprocal
from fastcpd.solvers.starts.core import unfolded
from fastcpd.solvers.subspaces import gaussian

_DEPENDENT = 1e-8  # a singular value of a Gram matrix below this share of the largest counts as zero
_JITTER = 0.02  # singular vectors can be a saddle point, which a start must be this far from to leave it
_LEAST_SIZE = 1e-6  # of a random component, as a share of the largest; one of size 0 would have no gradient


def _squares(array: np.ndarray) -> np.ndarray:
    return (array * array.conj()).real


def _slice_norms(core: np.ndarray) -> list[np.ndarray]:
    """The singular values of each unfolding."""
    squares = _squares(core)
    return [np.sqrt(unfolded(squares, mode).sum(axis=1)) for mode in range(core.ndim)]


def _unit_columns(rng: np.random.Generator, rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    matrix = gaussian(rng, (rows, columns), dtype)
    return matrix / np.sqrt(_squares(matrix).sum(axis=0))


def algebraic(core: np.ndarray, rank: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The solution by generalised eigenvectors (Leurgans, Ross and Abel 1993), which is exact for exact data.

    Two modes must be at least `rank` long. Any mixture of the matrix slices across them is A D Bᵀ with a diagonal D, so
    the eigenvectors of one mixture divided by another are B. The core times B⁻¹ then has one rank-one slice for
    each component. Raises `LinAlgError` if a mixture is singular.
    """
    weakest = [norms[rank - 1] if len(norms) >= rank else -1 for norms in _slice_norms(core)]
    first, second, *others = sorted(range(core.ndim), key=lambda mode: -weakest[mode])
    turned = core.transpose(second, first, *others)[:rank]
    slices = turned.reshape(*turned.shape[:2], -1)[:, :rank]
    if len(others) > 1:  # many slices, of which only `rank` mixtures hold more than noise
        rows = slices.reshape(rank * rank, -1)
        slices = slices @ np.linalg.qr(rows.conj().T @ (rows @ rng.standard_normal((rows.shape[1], rank))))[0]
    one, other = (slices @ rng.standard_normal((slices.shape[2], 2))).T
    values, vectors = np.linalg.eig(np.linalg.solve(one, other).T)
    factors = {second: np.zeros((core.shape[second], rank), core.dtype)}
    if core.dtype.kind != "c":  # a real basis of each complex pair
        vectors = np.where(values.imag >= 0, vectors.real, vectors.imag)
    factors[second][:rank] = vectors
    rest = np.linalg.solve(factors[second][:rank], turned.reshape(rank, -1))
    for mode in (first, *others[:-1]):  # the largest fibre of each slice, improved by one power iteration
        rest = rest.reshape(rank, core.shape[mode], -1)
        columns = rest[np.arange(rank), :, _squares(rest).sum(axis=1).argmax(axis=1), None]
        columns = (rest @ (rest.conj().mT @ columns))[:, :, 0].T
        factors[mode] = columns * reciprocal(np.sqrt(_squares(columns).sum(axis=0)))
        rest = np.einsum("ir,rij->rj", factors[mode].conj(), rest)
    factors[others[-1]] = rest.T
    return [factors[mode] for mode in range(core.ndim)]


def singular_vectors(core: np.ndarray, rank: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Leading singular vectors, and random ones past a mode's length. The longest mode is fitted to the others."""
    dtype = core.dtype
    factors = [np.hstack([np.eye(n, min(n, rank)), _unit_columns(rng, n, max(rank - n, 0), dtype)]) for n in core.shape]
    factors = [factor + _JITTER * _unit_columns(rng, len(factor), rank, dtype) for factor in factors]
    longest = int(np.argmax(core.shape))
    gram = np.prod([factor.conj().T @ factor for mode, factor in enumerate(factors) if mode != longest], axis=0)
    product = mttkrp(core, [factor.conj() for factor in factors], longest)
    factors[longest] = np.linalg.lstsq(gram, product.T, rcond=_DEPENDENT)[0].T
    return factors


def random(core: np.ndarray, rank: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Random components with the sizes of the singular values, of which the first is the leading singular vectors.

    With equal sizes, all of them would share a large offset, and take hundreds of steps to leave it to one.
    """
    norms = max(_slice_norms(core), key=len)
    sizes = np.maximum(norms[np.minimum(np.arange(rank), len(norms) - 1)], _LEAST_SIZE * norms[0])
    factors = [_unit_columns(rng, length, rank, core.dtype) * sizes ** (1 / core.ndim) for length in core.shape]
    if rank > 1 and abs(core.flat[0]) > sizes[1]:
        for factor in factors:
            factor[:, 0] = np.eye(1, len(factor)) * abs(core.flat[0]) ** (1 / core.ndim)
        factors[0][0, 0] *= np.sign(core.flat[0])
    return factors


def in_turn(core: np.ndarray, rank: int, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
    """Without end, and the most promising first. Each algebraic one mixes the slices in another way."""
    lengths, other = sorted(core.shape), singular_vectors
    while True:
        if lengths[-2] >= rank:
            with contextlib.suppress(np.linalg.LinAlgError):
                yield algebraic(core, rank, rng)
        yield other(core, rank, rng)
        other = random
