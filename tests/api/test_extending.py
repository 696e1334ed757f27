"""A loss, a constraint and a storage, each defined outside the package in one class."""

import dask.array as da
import numpy as np
import pytest
from objectives import stored, with_gaps
from scipy import optimize, special
from support import assert_close, full, planted

import fastcpd as fc
from fastcpd import solvers
from fastcpd.storage.dense import Dense
from fastcpd.storage.plan import FactorGrams

X = planted((9, 8, 7), 2, noise=0.05)
BRIEF = {"tol": 0, "max_iter": 8}


class Gamma(fc.losses.Loss):
    nonnegative, domain = True, "it must be positive"

    def value(self, x, m):
        return x / m + np.log(m)

    def gradient(self, x, m):
        return (m - x) / m**2

    def curvature(self, x, m):
        return 1 / m**2

    def outside_domain(self, x):
        return x <= 0


class Logistic(fc.losses.Loss):
    def value(self, x, m):
        return np.logaddexp(0, m) - x * m

    def gradient(self, x, m):
        return special.expit(m) - x

    def curvature(self, x, m):
        return special.expit(m) * special.expit(-m)

    def mean(self, m):
        return special.expit(m)

    def deviance(self, x, m):
        return 2 * (self.value(x, m) - special.entr(x) - special.entr(1 - x))


SKEWED = planted((9, 8, 7), 2) * np.random.default_rng(0).gamma(30, 1 / 30, (9, 8, 7))
SHARES = special.expit(planted((9, 8, 7), 2, noise=0.1, signed=True))


@pytest.mark.parametrize("loss", [fc.losses.Gaussian(), fc.losses.Poisson()], ids=str)
def test_a_loss_agrees_with_its_own_closed_forms(loss):
    x, m, h = np.array([0, 0.5, 3]), np.array([0.7, 2, 1.5]), 1e-5
    np.testing.assert_allclose(loss.gradient(x, m), (loss.value(x, m + h) - loss.value(x, m - h)) / (2 * h), 1e-7)
    np.testing.assert_allclose(
        loss.curvature(x, m), (loss.gradient(x, m + h) - loss.gradient(x, m - h)) / (2 * h), 1e-7
    )
    problem = solvers.Problem(np.abs(with_gaps(X, 0.3)), 2, loss=loss, entry_weights=1 + X**2)
    own, general = problem.workspace.data_fit, fc.losses.Loss.bind(loss, problem.tensor, 2)
    factors = problem.workspace.factors(solvers.initial_state(problem))
    assert own.value(factors) == pytest.approx(general.value(factors))
    for method in "gradient", "slice_deviances":
        np.testing.assert_allclose(getattr(own, method)(factors, 1), getattr(general, method)(factors, 1), 1e-9)


@pytest.mark.parametrize(("loss", "tensor"), [(Gamma(), SKEWED), (Logistic(), SHARES)], ids=["gamma", "logistic"])
def test_a_new_loss_reaches_scipys_minimum(loss, tensor):
    given, weights = with_gaps(tensor, 0.2), 1 + np.arange(7).reshape(1, 1, 7)
    fit = fc.cp(given, 2, loss=loss, entry_weights=weights, tol=1e-11)

    def objective(entries):
        factors = np.split(entries.reshape(-1, 2), [9, 17])
        return np.nansum(weights * loss.value(given, full((fit.model.weights, factors))))

    start = np.vstack(fit.model.factors).ravel()
    best = optimize.minimize(objective, start, bounds=[(1e-12 if loss.nonnegative else None, None)] * len(start))
    assert fit.converged
    assert fit.objective == pytest.approx(objective(start))
    assert fit.objective == pytest.approx(best.fun, abs=1e-5)

    model = full(fit.model)
    np.testing.assert_allclose(fc.project(fit, given).scores, fit.model.factors[0], atol=1e-4)
    np.testing.assert_allclose(fc.impute(fit, given), np.where(np.isnan(given), loss.mean(model), given))
    np.testing.assert_allclose(fc.predict(fit, [[1, 2, 3]]), loss.mean(model[1, 2, 3]))
    deviances = np.nansum(weights * loss.deviance(given, model), axis=(1, 2))
    np.testing.assert_allclose(fc.outliers(fit, given).residual, deviances)


@pytest.mark.parametrize("constraints", [None, {1: fc.Unimodal(), 2: fc.Ridge(0.1)}], ids=str)
def test_a_new_loss_works_on_every_storage(constraints):
    given, options = with_gaps(SKEWED, 0.2), {"loss": Gamma(), "constraints": constraints, **BRIEF}
    expected = fc.cp(given, 2, **options).history
    np.testing.assert_allclose(fc.cp(da.from_array(given, 5), 2, **options).history, expected)
    np.testing.assert_allclose(fc.cp(stored(given), 2, observed="stored", **options).history, expected)


@pytest.mark.filterwarnings("ignore::fastcpd.WeakEvidenceWarning")
def test_a_new_loss_chooses_a_rank_and_refuses_by_name(tmp_path):
    scan = fc.select_rank(SHARES, [1, 2, 3], loss=Logistic(), n_starts=1, tol=1e-4)
    assert scan.rank == 2
    fc.save(tmp_path / "fit.npz", scan.fits[2])
    with pytest.raises(ValueError, match="Logistic, was saved by name only"):
        fc.impute(fc.load(tmp_path / "fit.npz"), SHARES)
    with pytest.raises(ValueError, match=r"at index \(0, 0, 0\); it must be positive"):
        fc.cp(-SKEWED, 2, loss=Gamma())
    with pytest.raises(ValueError, match='or a sparse tensor with observed="stored"'):
        fc.cp(fc.COO.from_dense(SHARES), 2, loss=Logistic())


class Symmetric(fc.Constraint):
    def prox(self, column, step):
        return (column + column[::-1]) / 2


class Lasso(fc.Constraint):
    def prox(self, column, step):
        return np.sign(column) * np.maximum(np.abs(column) - 0.1 * step, 0)

    def value(self, column):
        return 0.1 * np.abs(column).sum()


def test_a_new_constraint(tmp_path):
    fit = fc.cp(X + X[:, ::-1] + 0.01 * np.arange(8)[:, None], 2, constraints={1: Symmetric()})
    np.testing.assert_allclose(fit.model.factors[1], fit.model.factors[1][::-1], atol=1e-12)
    assert fit.rel_error < 0.1
    ours, theirs = (fc.cp(X, 2, constraints={1: each}, tol=1e-12) for each in (fc.L1(0.1), Lasso()))
    assert theirs.objective == pytest.approx(ours.objective, rel=1e-8)
    fc.save(tmp_path / "fit.npz", theirs)
    np.testing.assert_allclose(fc.project(fc.load(tmp_path / "fit.npz"), X).scores, theirs.model.factors[0], atol=1e-5)


class Difference(fc.storage.Storage):
    """A sparse tensor less a low-rank one, which would be dense."""

    def __init__(self, sparse, model):
        self.sparse, self.model, self.shape = sparse, model, sparse.shape

    def mttkrp(self, factors, mode):
        return fc.mttkrp(self.sparse, factors, mode) - fc.mttkrp(self.model, factors, mode)


@pytest.mark.parametrize("options", [{}, {"constraints": fc.NonNegative()}, {"loss": "poisson"}], ids=str)
def test_a_new_storage(options):
    mean = fc.CPModel(np.array([-0.3]), [np.ones((length, 1)) for length in X.shape])
    tensor, dense = Difference(fc.COO.from_dense(X * (X > 0.3)), mean), X * (X > 0.3) + 0.3
    fit, expected = (fc.cp(each, 2, **options, **BRIEF) for each in (tensor, dense))
    np.testing.assert_allclose(fit.history, expected.history, rtol=1e-9)
    np.testing.assert_allclose(fc.project(fit, tensor).scores, fc.project(fit, dense).scores, atol=1e-7)
    np.testing.assert_allclose(fc.outliers(fit, tensor).excess, fc.outliers(fit, dense).excess)
    assert fc.core_consistency(tensor, fit) == pytest.approx(fc.core_consistency(dense, fit))
    with pytest.raises(TypeError, match="stored as Difference does not support masks"):
        fc.cp(tensor, 2, observed=X > 0)


def test_one_factor_serves_several_modes_and_data_that_changes():
    rng = np.random.default_rng(0)
    tied, other = rng.random((6, 3)), rng.random((5, 3))
    assert_close(FactorGrams([6, 6, 5], tied.dtype, 3).product([tied, tied, other], 2), (tied.T @ tied) ** 2)
    problem = solvers.LeastSquares(rng.random((6, 6, 5)), 3)
    for array in rng.random((2, 6, 6, 5)):
        block = problem.replace(tensor=Dense(array, array.dtype)).block(solvers.State([tied, tied, other]), 2)
        assert_close(block.mttkrp, np.einsum("ijk,ir,jr->kr", array, tied, tied))
    with pytest.raises(AttributeError):
        problem.rank = 2


@pytest.mark.parametrize("combinator", [solvers.extrapolate, solvers.leap])
def test_a_run_is_resumed_exactly(combinator):
    problem = solvers.LeastSquares(planted((130, 120, 110), 4, noise=0.05), 4)
    step, start = combinator(problem, solvers.block_update(problem)), solvers.initial_state(problem, "random")
    whole, half = (solvers.run(step, start, [solvers.after_sweeps(count)]) for count in (8, 3))
    np.testing.assert_allclose(solvers.run(step, half, [solvers.after_sweeps(8)]).objectives, whole.objectives, 1e-10)
    assert len(half.objectives) == 3
