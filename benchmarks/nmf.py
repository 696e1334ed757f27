"""NMF: time to the same error, beside scikit-learn's coordinate descent."""

import functools
import warnings

import numpy as np
import scipy.sparse
from sklearn import datasets, decomposition
from sklearn.exceptions import ConvergenceWarning

import fastcpd as fc

from . import sparse_data
from .data import load, shape_of, shrunk
from .racing import Recording, race
from .timing import TINY
from .tracking import Tracked, figure

CASES = ["digits r16", "pines r10", "pines r30", "1000x800 r10", "4000x3000 r20", "20000x5000:1M r20"]
SWEEPS, STARTS = (3, 1) if TINY else (200, 3)


def _matrix(name, rank):
    """Indian Pines has a row for each pixel. A shape is planted, with half of each factor zero and 10% noise."""
    if name == "digits":
        digits = datasets.load_digits().data
        return np.ascontiguousarray(digits[tuple(map(slice, shrunk(digits.shape)))])
    if name == "pines":
        cube = load("pines r1").tensor
        return cube.reshape(-1, cube.shape[-1])
    if ":" in name:
        case = sparse_data.load(f"{name} r{rank}")
        return scipy.sparse.csr_array((case.values, case.coords.T[:2]), case.shape[:2])
    rng = np.random.default_rng(77)
    signal = fc.to_tensor((None, [np.maximum(rng.standard_normal((n, rank)), 0) for n in shape_of(name)]))
    return np.abs(signal + 0.1 * signal.std() * rng.standard_normal(signal.shape))


def _scikit_learn(matrix, start):
    def at_sweep_start(data, updated, held, *_):
        return (np.ones(held.shape[1]), [updated, held]) if data.shape == matrix.shape else None

    solver, recording = decomposition.NMF(start[0].shape[1], init="custom", tol=0, max_iter=SWEEPS + 1), Recording()
    with recording.spying(decomposition._nmf, "_update_coordinate_descent", at_sweep_start):
        solver.fit_transform(matrix, W=start[0].copy(), H=start[1].T.copy())
    return recording.points


def measure(label):
    for category in ConvergenceWarning, fc.ConvergenceWarning:
        warnings.simplefilter("ignore", category)
    name, rank = label.split()
    rank = 2 if TINY else int(rank[1:])
    matrix = _matrix(name, rank)
    matrix = matrix[:, :-1] if matrix.shape[0] == matrix.shape[1] else matrix  # the spy tells modes by their length
    squared_norm, size = (matrix * matrix).sum(), np.sqrt(matrix.mean() / rank)

    def fit(start, sweeps):
        return fc.cp(matrix, rank, constraints=fc.NonNegative(), init=(None, start), max_iter=sweeps, progress=False)

    def squared_error(model):
        left, right = model[1][0] * model[0], model[1][1]
        return squared_norm - 2 * np.vdot(matrix @ right, left) + np.vdot(left.T @ left, right.T @ right)

    # Scaled as scikit-learn's own random start is.
    streams = map(np.random.default_rng, range(STARTS))
    starts = [[size * np.abs(rng.standard_normal((n, rank))) for n in matrix.shape] for rng in streams]
    peers = {"scikit-learn": functools.partial(_scikit_learn, matrix)}
    row, ours, theirs = race(fit, peers, starts, SWEEPS, squared_error, lambda worse: 1.001**2 * worse)
    return row | {"error ratio": float(np.sqrt(ours / theirs))}


class Nmf(Tracked, cases=CASES, measure=measure, kind=lambda label: ":" in label):
    track_speedup = figure("speedup")
