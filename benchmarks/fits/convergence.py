"""Time to the same least-squares error, set-up included: of whole, complex and incomplete tensors, and of NMF."""

import functools

import numpy as np
import pyttb
import scipy.sparse
import tensorly
from pyttb.gcp.handles import gaussian, gaussian_grad
from pyttb.gcp.optimizers import LBFGSB
from sklearn import datasets, decomposition

import fastcpd as fc

from ..harness import solvers, sparse_data
from ..harness.data import Case, load, shape_of, shrunk
from ..harness.racing import Recording, race_to_error, recorder, squared_error_on
from ..harness.suite import Suite, figure
from ..harness.timing import TINY, fastest_peer, timed

SWEEPS = 3 if TINY else 200


def _seeds(count):
    return range(1 if TINY else count)


def _contenders(case):
    """The peers that could be the first to reach the error."""
    peers = solvers.dense_peers(case)
    if case.nonnegative:  # multiplicative updates have the cheapest sweep, but need many times as many
        return {"TensorLy HALS": peers["TensorLy HALS"]}
    # Every plain ALS makes the same iterates, so only the fastest can win.
    short_fits = {name: functools.partial(peer.fit, case.factors(), 1 + SWEEPS // 10) for name, peer in peers.items()}
    name = fastest_peer({name: timed(fit) for name, fit in short_fits.items()})[0]
    return {name: peers[name], "TensorLy line search": solvers.tensorly_line_search(case.by_rows())}


class Convergence(Suite):
    """Beside pyttb, GenTen, and TensorLy with and without line search. Ours has its default `tol`."""

    cases = (
        "amino r3", "amino r3 nonneg", "kinetic r4", "kinetic r4 nonneg", "pines r16", "pines r16 nonneg",
        "collinear r8",
    )  # fmt: skip
    track_speedup = figure("speedup")
    track_final_error_ratio = figure("error ratio")

    def measure(self, label):
        case = load(label)
        ours, peers = solvers.ours(case.tensor, case.nonnegative), solvers.recorders(_contenders(case))
        starts = map(case.factors, _seeds(3 if case.tensor.size >= 10**6 else 5))
        return race_to_error(ours.fit, peers, starts, SWEEPS, squared_error_on(case.tensor))


def _complex_normal(rng, shape):
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0]


def _complex_signal(label):
    """Random or collinear factors, or sources so many degrees apart as a sensor array sees them, with 10% noise."""
    name, rank, kind = label.split()
    rng, shape, rank = np.random.default_rng(77), shape_of(name), 2 if TINY else int(rank[1:])
    factors = [_complex_normal(rng, (length, rank)) for length in shape]
    if kind == "collinear":
        factors = [np.sqrt(0.1) * factor + np.sqrt(0.9) * _complex_normal(rng, (len(factor), 1)) for factor in factors]
    elif kind != "random":
        sines = np.sin(np.radians(int(kind.removesuffix("deg")) * np.arange(rank)))
        factors[1:] = [np.exp(1j * np.pi * np.outer(range(length), rng.permutation(sines))) for length in shape[1:]]
    signal = tensorly.cp_to_tensor((None, factors))
    return signal + 0.1 * signal.std() * np.sqrt(0.5) * _complex_normal(rng, shape), rank


class ComplexConvergence(Suite):
    """Beside TensorLy, with and without line search. pyttb and GenTen take no complex data."""

    cases = (
        "200x8x8 r4 6deg", "2000x16x16 r8 6deg", "500x10x10x10 r6 6deg", "200x8x8 r4 2deg", "2000x16x16 r8 2deg",
        "100x100x100 r8 collinear", "100x100x100 r10 random", "40x40x40x40 r8 random",
    )  # fmt: skip
    track_speedup = figure("speedup")

    def measure(self, label):
        tensor, rank = _complex_signal(label)
        peers = {"TensorLy": solvers.tensorly_als(tensor), "TensorLy line search": solvers.tensorly_line_search(tensor)}
        streams = map(np.random.default_rng, _seeds(3))
        starts = [[_complex_normal(rng, (length, rank)) for length in tensor.shape] for rng in streams]
        sweeps = min(SWEEPS, 60) if "random" in label else SWEEPS  # random factors need few
        return race_to_error(
            solvers.ours(tensor).fit, solvers.recorders(peers), starts, sweeps, squared_error_on(tensor)
        )


def _with_missing_entries(label):
    """Kinetic with its own gaps, or planted factors with 10% noise and that share of the entries missing."""
    name, rank, *options = label.split()
    if name == "kinetic":
        case = load(label)
        gaps = tensorly.datasets.load_kinetic().missing_values_position[tuple(map(slice, case.tensor.shape))]
        return case._replace(tensor=np.where(gaps, np.nan, case.tensor))
    rng, rank = np.random.default_rng(77), 2 if TINY else int(rank[1:])
    tensor = fc.to_tensor((None, [rng.random((length, rank)) ** 2 for length in shape_of(name)]))
    tensor += 0.1 * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(tensor.shape)
    tensor[rng.random(tensor.shape) < float(options[0][:-1]) / 100] = np.nan
    return Case(tensor, rank, "nonneg" in options)


def _pyttb_lbfgsb(case):
    """The recorder of `gcp_opt`. An iteration counts as a sweep."""
    tensor, mask = pyttb.tensor(np.nan_to_num(case.tensor)), np.asfortranarray(~np.isnan(case.tensor), float)
    objective = gaussian, gaussian_grad, 0 if case.nonnegative else -np.inf

    def record(start, sweeps):
        recording = Recording()
        optimizer = LBFGSB(maxiter=sweeps, factr=0, pgtol=0, callback=recording.note)
        pyttb.gcp_opt(tensor, case.rank, objective, optimizer, pyttb.ktensor(start), mask, printitn=0)
        models = (pyttb.ktensor.from_vector(point.model, tensor.shape, False) for point in recording.points)
        return [
            point._replace(model=(model.weights, model.factor_matrices))
            for point, model in zip(recording.points, models, strict=True)
        ]

    return record


class Missing(Suite):
    """The error on the known entries, beside TensorLy's masked solvers and pyttb's L-BFGS-B."""

    cases = tuple(
        f"{label}{kind}"
        for label in ("60x50x40 r5 10%", "60x50x40 r5 50%", "60x50x40 r5 90%", "kinetic r4", "100x90x80 r8 50%")
        for kind in ("", " nonneg")
    )
    track_speedup = figure("speedup")

    def measure(self, label):
        case = _with_missing_entries(label)
        known = np.flatnonzero(~np.isnan(case.tensor))
        values = case.tensor.take(known)
        return race_to_error(
            solvers.ours(case.tensor, case.nonnegative, tol=0).fit,
            solvers.recorders(solvers.masked_tensorly(case.tensor, case.nonnegative))
            | {"pyttb L-BFGS-B": _pyttb_lbfgsb(case)},
            map(case.factors, _seeds(1 if case.tensor.size > 500_000 else 3)),
            SWEEPS,
            lambda model: np.sum((values - tensorly.cp_to_tensor(tuple(model)).take(known)) ** 2),
        )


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


def _scikit_learn(matrix):
    """The recorder of its coordinate descent. The matrix must not be square, since modes are told by their length."""

    def fit(start, sweeps):
        solver = decomposition.NMF(start[0].shape[1], init="custom", tol=0, max_iter=sweeps)
        left = solver.fit_transform(matrix, W=start[0].copy(), H=start[1].T.copy())
        return np.ones(left.shape[1]), [left, solver.components_.T]

    def model_in(data, updated, held, *_):
        return data.shape == matrix.shape and (np.ones(held.shape[1]), [updated, held])

    return recorder(fit, decomposition._nmf, "_update_coordinate_descent", model_in)


class Nmf(Suite):
    """Beside scikit-learn, from starts that are scaled as its own are. Ours has its default `tol`."""

    cases = "digits r16", "pines r10", "pines r30", "1000x800 r10", "4000x3000 r20", "20000x5000:1M r20"
    track_speedup = figure("speedup")

    @staticmethod
    def kind(label):
        return ":" in label

    def measure(self, label):
        name, rank = label.split()
        rank = 2 if TINY else int(rank[1:])
        matrix = _matrix(name, rank)
        matrix = matrix[:, :-1] if matrix.shape[0] == matrix.shape[1] else matrix
        size, streams = np.sqrt(matrix.mean() / rank), map(np.random.default_rng, _seeds(3))
        starts = [[size * np.abs(rng.standard_normal((n, rank))) for n in matrix.shape] for rng in streams]
        ours, peers = solvers.ours(matrix, nonnegative=True), {"scikit-learn": _scikit_learn(matrix)}
        return race_to_error(ours.fit, peers, starts, SWEEPS, squared_error_on(matrix))
