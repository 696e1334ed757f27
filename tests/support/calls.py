"""For each public call: good arguments, drawn from a scene, and a check of its result against plain NumPy."""

import dataclasses
import functools
import itertools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import naive
import numpy as np
import objectives
import pandas as pd
from storages import STORAGES, as_array
from support import planted

import fastcpd as fc
from fastcpd import solvers


@dataclasses.dataclass
class Scene:
    """A tensor, and things that go with it."""

    shape: tuple = (4, 3, 5)
    rank: int = 2
    dtype: type = np.float64
    unit: float = 1.0
    storage: str = "array"
    gaps: float = 0.0
    seed: int = 0

    def __post_init__(self):
        rng, order = np.random.default_rng(self.seed), len(self.shape)
        self.mode = int(rng.integers(-order, order))
        self.array = (self.unit * 3 * planted(self.shape, self.rank, self.seed, noise=0.1).clip(0)).astype(self.dtype)
        self.whole = STORAGES[self.storage](self.array)
        self.known = rng.random(self.shape) >= self.gaps
        self.known.flat[0] = True
        self.tensor = STORAGES[self.storage](np.where(self.known, self.array, np.nan))
        self.mask = rng.random(self.shape) < 0.9
        self.mask.flat[0] = True
        self.factors = [rng.uniform(0.5, 3, (length, self.rank)).astype(self.dtype) for length in self.shape]
        self.weights = rng.uniform(1, 2, self.rank).astype(self.dtype)
        self.model = fc.CPModel(self.weights, self.factors)
        self.tucker_model = fc.TuckerModel(rng.random([self.rank] * order).astype(self.dtype), self.factors)
        self.either_model = self.tucker_model if self.seed % 2 else self.model
        self.coords = rng.integers(self.shape, size=(6, order))
        self.ranks = [min(self.rank, length) for length in self.shape]

    @functools.cached_property
    def fit(self):
        return fc.cp(self.tensor, self.rank, tol=0, max_iter=3)

    @functools.cached_property
    def either_fit(self):
        return fc.tucker(as_array(self.tensor), self.ranks, tol=0, max_iter=3) if self.seed % 2 else self.fit

    @functools.cached_property
    def problem(self):
        return solvers.LeastSquares(self.tensor, self.rank)

    @property
    def state(self):
        return solvers.initial_state(self.problem, "random")

    @property
    def update(self):
        return solvers.block_update(self.problem)


class Call(NamedTuple):
    function: Callable
    arguments: Callable  # from a scene
    check: Callable  # takes the result, and then the arguments


CALLS = {}


def covers(name, arguments, function=None):
    """Register a check. By default the function is the public one of that name."""

    def register(check):
        CALLS[name] = Call(function or functools.reduce(getattr, name.split("."), fc), arguments, check)
        return check

    return register


def whole(value):
    assert isinstance(value, int | np.integer)
    assert not isinstance(value, bool)
    return int(value)


def eps_of(array):
    return float(np.finfo(array.dtype).eps)


def assert_matches(found, expected, eps=None, size=0.0):
    """Finite in the same cells, and there equal to rounding in the largest, or in `size`."""
    eps, found, finite = eps or eps_of(found), as_array(found), np.isfinite(expected)
    assert found.shape == np.shape(expected)
    np.testing.assert_array_equal(np.isfinite(found), finite)
    bound = 1000 * eps * max(np.abs(expected[finite]).max(initial=0), size) + 1e-307
    np.testing.assert_allclose(found[finite], expected[finite], rtol=0, atol=bound)


def arrays(values):
    return list(map(as_array, values))


def parts_of(model):
    first, factors = getattr(model, "model", model)
    factors = arrays(factors)
    return np.ones(factors[0].shape[1]) if first is None else as_array(first), factors


def tensor_of(model):
    first, factors = parts_of(model)
    return (naive.cp_tensor if first.ndim == 1 else naive.tucker_tensor)(first, factors)


def known_part(tensor, observed=None, entry_weights=None):
    """With NaN in each missing cell."""
    x = as_array(tensor)
    for mask in observed, entry_weights:
        x = x if mask is None else np.where(as_array(mask) != 0, x, np.nan)
    return x


def relative_errors(x, model, axis=None):
    """Over the known cells, in any units."""
    unit = np.nanmax(np.abs(x), initial=0) or 1
    misses, squares = (np.nansum(np.abs(each / unit) ** 2, axis) for each in (x - model, x))
    return np.sqrt(misses / np.where(squares > 0, squares, np.inf))


def others(ndim, mode):
    return tuple(other for other in range(ndim) if other != range(ndim)[whole(mode)])


def unit_columns(factor):
    factor = factor / np.where(factor.any(axis=0), np.abs(factor).max(axis=0), 1)
    return factor / np.where(factor.any(axis=0), np.linalg.norm(factor, axis=0), 1)


# Kernels


def kernel(name, arguments, reference):
    def check(found, out=None, **given):
        assert out is None or found is out
        assert_matches(found, reference(**given))

    covers(name, lambda s: arguments(s) | {"out": None})(check)


def _khatri_rao_except(factors, mode, order):
    kept = [as_array(factors[other]) for other in others(len(factors), mode)]
    return naive.khatri_rao({"C": kept, "F": kept[::-1]}[order])


def _multi_mode_dot(tensor, matrices, modes, transpose):
    x = as_array(tensor)
    assert isinstance(transpose, bool | np.bool_)
    modes = range(x.ndim) if modes is None else [whole(mode) % x.ndim for mode in modes]
    for mode, matrix in sorted(dict(zip(modes, arrays(matrices), strict=True)).items(), reverse=True):
        x = naive.mode_dot(x, matrix.T if transpose else matrix, mode)
    return x


def _mttkrp(tensor, factors, mode, weights):
    x = as_array(tensor)
    mode = whole(mode) % x.ndim
    factors = [factors[mode - 1] if other == mode else factor for other, factor in enumerate(factors)]
    return naive.mttkrp(x, arrays(factors), mode, None if weights is None else as_array(weights))


kernel("outer", lambda s: {"vectors": [f[:, 0] for f in s.factors]}, lambda vectors: naive.outer(arrays(vectors)))
kernel("kron", lambda s: {"matrices": s.factors[:2]}, lambda matrices: naive.kron(arrays(matrices)))
kernel(
    "khatri_rao",
    lambda s: {"matrices": s.factors, "weights": s.weights},
    lambda matrices, weights: naive.khatri_rao(arrays(matrices), None if weights is None else as_array(weights)),
)
kernel("khatri_rao_except", lambda s: {"factors": s.factors, "mode": s.mode, "order": "F"}, _khatri_rao_except)
kernel(
    "mode_dot",
    lambda s: {"tensor": s.whole, "matrix": s.factors[s.mode].T, "mode": s.mode},
    lambda tensor, matrix, mode: _multi_mode_dot(tensor, [matrix], [mode], False),
)
kernel(
    "multi_mode_dot",
    lambda s: {"tensor": s.whole, "matrices": [s.factors[-1], s.factors[0]], "modes": [-1, 0], "transpose": True},
    _multi_mode_dot,
)
kernel("mttkrp", lambda s: {"tensor": s.whole, "factors": s.factors, "mode": s.mode, "weights": s.weights}, _mttkrp)
kernel("to_tensor", lambda s: {"model": s.either_model}, tensor_of)
kernel(
    "predict",
    lambda s: {"model": s.either_model, "coords": s.coords},
    lambda model, coords: np.array([tensor_of(model)[tuple(row)] for row in _indices(coords)]),
)


def _indices(coords):
    found = as_array(coords)
    assert (found >= 0).all()
    assert (found % 1 == 0).all()
    return found.astype(int)


def _any_dtype(tensor):
    return np.asarray(tensor) if isinstance(tensor, np.ndarray | list) else as_array(tensor)


@covers("unfold", lambda s: {"tensor": s.whole, "mode": s.mode, "order": "C", "out": None})
def _(found, tensor, mode, order, out):
    x = _any_dtype(tensor)
    np.testing.assert_array_equal(found, naive.unfold(x, range(x.ndim)[whole(mode)], order))


@covers(
    "fold",
    lambda s: {"matrix": fc.unfold(s.whole, s.mode), "mode": s.mode, "shape": s.shape, "order": "F", "out": None},
)
def _(found, matrix, mode, shape, order, out):
    assert found.shape == tuple(map(whole, shape))
    np.testing.assert_array_equal(naive.unfold(_any_dtype(found), whole(mode) % len(shape), order), _any_dtype(matrix))


@covers("identity_tensor", lambda s: {"size": s.rank, "ndim": len(s.shape)})
def _(found, size, ndim):
    np.testing.assert_array_equal(found, naive.cp_tensor(np.ones(whole(size)), [np.eye(size)] * whole(ndim)))


# COO


@covers("COO", lambda s: {"coords": s.coords, "values": np.arange(6, dtype=s.dtype) - 2, "shape": s.shape})
def _(found, coords, values, shape):
    sums = {}
    for row, value in zip(_indices(coords).tolist(), as_array(values), strict=True):
        sums[tuple(row)] = sums.get(tuple(row), 0) + value
    assert found.shape == tuple(_indices(coords).max(axis=0) + 1 if shape is None else map(whole, shape))
    assert (found.nnz, found.ndim, found.dtype, found.labels) == (len(sums), len(found.shape), found.values.dtype, None)
    assert list(map(tuple, found.coords.tolist())) == sorted(sums)
    assert_matches(found.values, np.array([sums[cell] for cell in sorted(sums)]))


@covers("COO.from_dense", lambda s: {"x": s.array})
def _(found, x):
    assert found.nnz == np.count_nonzero(as_array(x))
    assert_matches(found, as_array(x))


@covers(
    "COO.to_dense",
    lambda s: {"fill": 1.5},
    lambda fill: fc.COO([[0, 1]], np.array([2], np.float32), (2, 2)).to_dense(fill),
)
def _(found, fill):
    np.testing.assert_array_equal(found, np.array([[fill + 0.0, 2], [fill, fill]], np.float32), strict=True)


def _frame(s):
    return pd.DataFrame({"a": s.coords[:, 0], "b": s.coords[:, 1].astype(str), "v": np.arange(6, dtype=s.dtype)})


@covers("COO.from_frame", lambda s: {"frame": _frame(s), "modes": ["b", "a"], "values": "v"})
def _(found, frame, modes, values):
    expected = np.zeros(found.shape)
    for _, row in frame.iterrows():
        expected[tuple(found.labels[name].tolist().index(row[name]) for name in modes)] += row[values] if values else 1
    assert_matches(found, expected)


# Fits

DRIVING = {"n_starts": 2, "rng": 1, "tol": 1e-3, "max_iter": 6, "max_time": None, "callback": None, "progress": False}


def assert_true_fit(fit, x, constraints=None):
    first, factors = fit.model
    assert fit.shape == x.shape
    assert all(np.isfinite(array).all() for array in (first, *factors))
    assert not np.isnan([fit.objective, *fit.history]).any()
    assert len(fit.history) == fit.n_iter
    # Components that cancel magnify the rounding.
    size = np.abs(tensor_of((np.abs(first), list(map(np.abs, factors))))).max() / (np.nanmax(np.abs(x)) or np.inf)
    error = relative_errors(x, tensor_of(fit))
    assert abs(fit.rel_error - error) <= max(100 * eps_of(first), 1e-7) * max(1, size, error)
    if constraints is not None:
        objectives.assert_feasible(fit.model, constraints)


def _cp_arguments(s):
    constraints = [fc.NonNegative()] if s.seed % 3 else None
    return {"tensor": s.tensor, "rank": s.rank, "constraints": constraints, "loss": "gaussian", "init": "auto"}


def _check_cp(fit, tensor, rank, constraints=None, observed=None, entry_weights=None, max_iter=math.inf, **_):
    assert (len(fit.model.weights), fit.n_iter <= max_iter) == (whole(rank), True)
    assert_true_fit(fit, known_part(tensor, observed, entry_weights), constraints)


def _briefly(function, **options):
    return functools.partial(function, tol=0, max_iter=3, **options)


covers("cp", lambda s: _cp_arguments(s) | DRIVING)(_check_cp)
covers(
    "cp, given masks and a start",
    lambda s: {"tensor": s.tensor, "rank": s.rank, "observed": s.mask, "entry_weights": 1.5 * s.mask, "init": s.model},
    _briefly(fc.cp),
)(_check_cp)
covers(
    "cp, with a prior",
    lambda s: {"tensor": s.tensor, "rank": s.rank, "prior": "learned", "offsets": False},
    functools.partial(fc.cp, max_iter=3),
)(lambda fit, tensor, rank, offsets, **_: _check_cp(fit, tensor, rank + int(offsets) * len(fit.shape)))
covers("cp, of counts", lambda s: {"tensor": s.tensor, "rank": s.rank}, _briefly(fc.cp, loss="poisson"))(_check_cp)


def _check_tucker(fit, tensor, ranks, observed=None, **_):
    x = known_part(tensor, observed)
    ranks = ranks if np.ndim(ranks) else [np.array(ranks)[()]] * x.ndim
    assert fit.model.core.shape == tuple(n if r is None else whole(r) for r, n in zip(ranks, x.shape, strict=True))
    assert_true_fit(fit, x)
    for factor in fit.model.factors:
        assert_matches(factor.conj().T @ factor, np.eye(factor.shape[1]))


def _at_hand(s):
    return s.tensor.compute() if "dask" in s.storage else s.tensor


covers("tucker", lambda s: {"tensor": _at_hand(s), "ranks": s.ranks, "init": "auto"} | DRIVING)(_check_tucker)
covers(
    "tucker, given a mask and a start",
    lambda s: {
        "tensor": _at_hand(s),
        "ranks": s.ranks,
        "observed": s.mask,
        "init": fc.TuckerModel(np.ones(s.ranks), [f[:, :rank] for f, rank in zip(s.factors, s.ranks, strict=True)]),
    },
    _briefly(fc.tucker),
)(_check_tucker)


def constraint(name, arguments):
    """It is made, and then put on mode 0 of a fit."""

    def fitted(scene, **given):
        return fc.cp(scene.tensor, scene.rank, constraints={0: getattr(fc, name)(**given)}, tol=0, max_iter=3)

    @covers(name, lambda s: arguments(s) | {"scene": s, "columns": [0]}, fitted)
    def _(fit, scene, **given):
        made = getattr(fc, name)(**given)
        if name == "Fixed" and made.columns and made.values.shape[1] > len(made.columns):
            made = fc.Fixed(made.values[:, list(made.columns)], made.columns)
        assert_true_fit(fit, as_array(scene.tensor), {0: made} if made.columns != () else None)


for _name in "NonNegative", "Unimodal", "Orthonormal":
    constraint(_name, lambda s: {})
for _name in "L1", "Ridge", "GroupLasso", "Smooth":
    constraint(_name, lambda s: {"strength": 0.25})
constraint("Box", lambda s: {"lower": -0.5, "upper": 0.75})
constraint("Simplex", lambda s: {"axis": s.seed % 2})
constraint("Monotone", lambda s: {"increasing": False})
constraint("TopK", lambda s: {"k": 2})
constraint("Fixed", lambda s: {"values": s.factors[0][:, :1]})
constraint("Custom", lambda s: {"prox": lambda column, _: np.maximum(column, 0), "value": lambda _: 0.0})


# After the fit


@covers("project", lambda s: {"fit": s.fit, "new": s.tensor, "mode": s.mode, "observed": s.mask, "entry_weights": None})
def _(found, fit, new, mode, observed, entry_weights):
    x, (weights, factors) = known_part(new, observed, entry_weights), parts_of(fit)
    design = _khatri_rao_except(factors, mode, "C") * (weights / (np.abs(weights).max() or 1))
    factors[mode] = as_array(found.scores)
    assert np.isfinite(factors[mode]).all()
    errors = relative_errors(x, tensor_of((weights, factors)), others(x.ndim, mode))
    rounding = math.sqrt(eps_of(found.scores))
    np.testing.assert_allclose(found.rel_error, errors, atol=10 * rounding, equal_nan=False)
    for row, error in zip(naive.unfold(x, mode % x.ndim, "C"), errors, strict=True):
        known = ~np.isnan(row)
        unit = np.abs(row[known]).max(initial=0) or 1
        best = design @ np.linalg.lstsq(design[known], row[known] / unit, rcond=0.01)[0] * unit
        assert error <= relative_errors(row, best) + 10 * rounding


@covers("impute", lambda s: {"fit": s.either_fit, "tensor": s.tensor, "observed": s.mask, "out": None})
def _(found, fit, tensor, observed, out):
    x, eps = known_part(tensor, observed), max(eps_of(fit.model[0]), eps_of(found) if hasattr(found, "dtype") else 0)
    assert_matches(found, np.where(np.isnan(x), tensor_of(fit), x), eps, np.abs(fit.model[0]).max())


@covers("outliers", lambda s: {"fit": s.either_fit, "tensor": s.tensor, "mode": s.mode, "observed": s.mask})
def _(found, fit, tensor, mode, observed):
    x = known_part(tensor, observed)
    expected = np.nansum(np.square(x - tensor_of(fit)), others(x.ndim, mode))
    assert_matches(found.residual, expected, eps_of(fit.model[0]), np.nansum(np.square(x)))
    assert ((found.leverage >= 0) & (found.leverage < 1 + 1e-9)).all()
    assert abs(found.leverage.sum() - round(found.leverage.sum())) < 1e-9


@covers("core_consistency", lambda s: {"tensor": s.tensor, "model": s.model, "observed": s.mask})
def _(found, tensor, model, observed):
    (weights, factors), x = parts_of(model), known_part(tensor, observed)
    core, units = np.where(np.isnan(x), tensor_of(model), x), list(map(unit_columns, factors))
    units[0] = units[0] * weights * math.prod((f * u).sum(axis=0) for f, u in zip(factors, units, strict=True))
    for mode, factor in enumerate(units):
        core = naive.mode_dot(core, np.linalg.pinv(factor, rtol=1e-14), mode)
    misfit = core - naive.cp_tensor(np.ones(len(weights)), [np.eye(len(weights))] * x.ndim)
    np.testing.assert_allclose(found, 100 * (1 - np.sum(misfit**2) / len(weights)), 1e-6, 1e-6, equal_nan=False)


@covers("match", lambda s: {"model_a": s.fit, "model_b": s.model})
def _(found, model_a, model_b):
    pairs = zip(parts_of(model_a)[1], parts_of(model_b)[1], strict=True)
    likeness = np.abs(math.prod(unit_columns(a).T @ unit_columns(b) for a, b in pairs))
    best = max(
        likeness[:, order].diagonal().mean() for order in map(list, itertools.permutations(range(len(likeness))))
    )
    np.testing.assert_allclose([found.score, likeness[:, found.permutation].diagonal().mean()], best, atol=1e-12)


@covers(
    "select_rank",
    lambda s: {"tensor": s.tensor, "ranks": [1, s.rank], "holdout": 0.5, "init": "random"} | DRIVING | {"max_iter": 2},
)
def _(scan, tensor, ranks, **_):
    assert list(scan.fits) == scan.table["rank"].tolist() == sorted(set(map(whole, ranks)))
    assert scan.rank in scan.fits
    assert not np.isnan(scan.table.held_out_error).any()
    for fit, error in zip(scan.fits.values(), scan.table.rel_error, strict=True):
        assert_true_fit(fit, as_array(tensor))
        assert fit.rel_error == error


@covers("to_xarray", lambda s: {"fit": s.either_fit})
def _(found, fit):
    for variable, array in zip(found.values(), (fit.model[0], *fit.model.factors), strict=True):
        np.testing.assert_array_equal(variable, array, strict=True)


# Files


def _through_a_file(write, read, suffix):
    def call(thing, **options):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, f"x{suffix}"), thing)
            return read(Path(folder, f"x{suffix}"), **options)

    return call


@covers("save", lambda s: {"thing": s.either_fit}, _through_a_file(fc.save, fc.load, ".npz"))
@covers("load", lambda s: {"thing": s.either_model}, _through_a_file(fc.save, fc.load, ".npz"))
def _(found, thing):
    np.testing.assert_equal(parts_of(found), parts_of(thing))


@covers("write_tensor", lambda s: {"thing": s.whole}, _through_a_file(fc.write_tensor, fc.read_tensor, ".tns"))
@covers(
    "read_tensor",
    lambda s: {"thing": fc.COO.from_dense(s.array), "index_base": None, "shape": s.shape, "mapped": False},
    _through_a_file(fc.write_tensor, fc.read_tensor, ".tns"),
)
def _(found, thing, shape=None, **_):
    assert shape is None or found.shape == tuple(map(whole, shape))
    expected = as_array(thing)
    assert_matches(as_array(found)[tuple(map(slice, expected.shape))], expected, float(np.finfo(np.float32).eps))


# Figures


def _drawn(figure):
    """The heights of the lines on each panel."""
    plt.close(figure)
    return [[line.get_ydata() for line in axes.lines] for axes in figure.axes]


@covers("plot.components", lambda s: {"fit": s.model, "components": [0], "bars": [1], "top": 2})
def _(figure, fit, components, bars, top):
    lines, factor = _drawn(figure)[0], parts_of(fit)[1][0]
    heights = lines[0] if lines else [bar.get_width() for bar in figure.axes[0].patches]
    assert len(heights) == (len(factor) if lines else min(len(factor), whole(top)))
    assert np.isin(heights, factor[:, 0 if components is None else whole(components[0])]).all()


@covers("plot.convergence", lambda s: {"fit": s.either_fit})
def _(figure, fit):
    np.testing.assert_equal(_drawn(figure)[0], [start.history for start in fit.starts])


@covers("plot.rank_scan", lambda s: {"scan": fc.select_rank(s.tensor, [1, 2], n_starts=1, holdout=0.5, max_iter=2)})
def _(figure, scan):
    np.testing.assert_equal(_drawn(figure)[0][:2], [scan.table.rel_error, scan.table.held_out_error])


@covers(
    "plot.outliers", lambda s: {"found": s.either_fit, "tensor": s.whole, "mode": s.mode, "observed": None, "top": 2}
)
def _(figure, found, tensor, mode, observed, top):
    plt.close(figure)
    expected = fc.outliers(found, tensor, mode, observed=observed)
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_offsets().T, [expected.leverage, expected.residual])
    assert len(figure.axes[0].texts) == min(whole(top), len(expected.leverage))


# The functional layer


def _known_of(problem):
    tensor = problem.data.tensor
    return problem.scale * known_part(getattr(tensor, "array", tensor))


def assert_scored(problem, state, x=None):
    """The objective of a least-squares state is true of its factors."""
    x = _known_of(problem) if x is None else x
    model = naive.cp_tensor(np.ones(problem.rank), state.factors)
    size = np.nansum(np.square(x)) + np.sum(
        naive.cp_tensor(np.ones(problem.rank), list(map(np.abs, state.factors))) ** 2
    )
    assert abs(state.objective - np.nansum(np.abs(x - model) ** 2)) <= 1000 * problem.eps * size


def _swept(problem):
    step = solvers.sweep(problem, solvers.block_update(problem))
    return solvers.run(step, solvers.initial_state(problem), [solvers.after_sweeps(2)]).best


@covers("solvers.LeastSquares", lambda s: {"tensor": s.tensor, "rank": s.rank, "constraints": None, "observed": s.mask})
def _(problem, tensor, rank, constraints, observed):
    assert_scored(problem, _swept(problem), problem.scale * known_part(tensor, observed))


@covers("solvers.Poisson", lambda s: {"tensor": s.tensor, "rank": s.rank, "entry_weights": 1.5 * s.mask})
def _(problem, tensor, rank, entry_weights):
    state, x = _swept(problem), known_part(tensor, entry_weights=entry_weights)
    weights = 1 if entry_weights is None else as_array(entry_weights)
    expected = objectives.objective(x, solvers.to_model(problem, state), weights=weights, loss="poisson")
    assert abs(state.objective - expected) <= 1000 * problem.eps * (abs(expected) + np.nansum(weights * x))


@covers("solvers.best_start", lambda s: {"problem": s.problem, "rng": 1})
@covers("solvers.initial_state", lambda s: {"problem": s.problem, "init": "svd", "rng": 1, "rescale": True})
def _(state, problem, **_):
    assert [factor.shape for factor in state.factors] == [(length, problem.rank) for length in problem.shape]
    assert all(np.isfinite(factor).all() for factor in state.factors)


@covers(
    "solvers.block_update",
    lambda s: {"problem": s.problem, "state": s.state, "mode": s.mode},
    lambda problem, state, mode: solvers.block_update(problem)(state, mode),
)
@covers(
    "solvers.revive",
    lambda s: {"problem": s.problem, "update": s.update, "modes": [0, 1], "seed": 1, "scene": s},
    lambda scene, **given: solvers.revive(**given)(solvers.State([0 * factor for factor in scene.state.factors]), 0),
)
def _(found, problem, **_):
    assert_scored(problem, found)


def _twice(combinator):
    def call(scene, **given):
        step = combinator(**given)
        return step(step(scene.state))

    return call


def _sweeping(s):
    return {"problem": s.problem, "update": s.update, "modes": [1, 0], "scene": s}


@covers("solvers.sweep", _sweeping, _twice(solvers.sweep))
@covers("solvers.extrapolate", _sweeping, _twice(solvers.extrapolate))
@covers(
    "solvers.leap", lambda s: {"problem": s.problem, "update": s.update, "tol": 0.25, "scene": s}, _twice(solvers.leap)
)
@covers("solvers.gauss_newton", lambda s: {"problem": s.problem, "scene": s}, _twice(solvers.gauss_newton))
@covers(
    "solvers.rebalance",
    lambda s: {"problem": s.problem, "step": solvers.sweep(s.problem, s.update), "scene": s},
    _twice(solvers.rebalance),
)
def _(found, problem, **_):
    assert found.n_iter == 2
    assert_scored(problem, found)


@covers(
    "solvers.run",
    lambda s: {"step": solvers.sweep(s.problem, s.update), "state": s.state, "rules": [solvers.after_sweeps(3)]},
)
def _(trace, **_):
    assert (len(trace.objectives), trace.stop_reason, trace.best.objective) == (3, "max_iter", min(trace.objectives))


def _trace(objective, sweeps):
    return solvers.Trace(solvers.State((), objective), [objective] * sweeps)


@covers("solvers.after_sweeps", lambda s: {"max_iter": s.rank})
def _(rule, max_iter):
    assert [rule(_trace(1, n)) for n in range(9)] == ["max_iter" if n >= whole(max_iter) else None for n in range(9)]


@covers("solvers.converged", lambda s: {"problem": s.problem, "tol": 0.25})
def _(rule, problem, tol):
    assert [rule(_trace(1, n)) for n in (1, 9)] == [None, "converged" if tol > 0 else None]


@covers("solvers.stationary", lambda s: {"problem": s.problem, "tol": 0.25})
def _(rule, problem, tol):
    zero = solvers.State([np.zeros((length, problem.rank), problem.dtype) for length in problem.shape], 1)  # a saddle
    assert [rule(solvers.Trace(zero, [1] * n)) for n in (1, 9)] == [None, "converged" if tol > 0 else None]


@covers("solvers.diverged", lambda s: {"problem": s.problem, "tol": 0.25})
def _(rule, problem, tol):
    start = solvers.initial_state(problem, "random")
    assert [rule(solvers.Trace(start, [1] * n)) for n in (1, 9, 99)] == [None] * 3


@covers("solvers.to_model", lambda s: {"problem": s.problem, "state": s.state})
def _(model, problem, state):
    assert_matches(tensor_of(model), tensor_of((None, state.factors)) / problem.scale, problem.eps)


@covers(
    "solvers.State",
    lambda s: {"scene": s, "factors": list(s.state.factors)},
    lambda scene, factors: solvers.sweep(scene.problem, scene.update)(solvers.State(factors)),
)
def _(found, scene, factors):
    if np.isfinite(np.square(np.vstack(arrays(factors)))).all():
        assert_scored(scene.problem, found)
    else:
        assert not math.isfinite(found.objective)


@covers(
    "solvers.Problem",
    lambda s: {"scene": s, "state": s.state, "mode": s.mode, "factor": s.factors[s.mode].astype(s.problem.dtype)},
    lambda scene, **given: scene.problem.with_factor(**given),
)
def _(found, scene, state, mode, factor):
    expected = list(state.factors)
    expected[whole(mode)] = as_array(factor)
    np.testing.assert_equal(list(found.factors), expected)


@covers(
    "solvers.Block",
    lambda s: {"scene": s, "state": s.state, "mode": s.mode},
    lambda scene, **given: scene.problem.block(**given),
)
def _(block, scene, state, mode):
    x = np.nan_to_num(_known_of(scene.problem))
    assert_matches(block.mttkrp[:, : scene.rank], _mttkrp(x, state.factors, mode, None), scene.problem.eps)
