"""Fits of complex tensors, against the truth and against plain NumPy, and every other call on them."""

import functools
import pickle
import string

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastcpd as fc
from fastcpd import solvers
from fastcpd.__main__ import main

close = functools.partial(assert_allclose, rtol=1e-9, atol=1e-9)


def normal(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def full(model):
    first, factors = model
    modes = string.ascii_lowercase[: len(factors)]
    inner = "R" * len(modes) if np.ndim(first) == 1 else modes.upper()
    terms = [inner[: np.ndim(first)], *map("".join, zip(modes, inner, strict=True))]
    return np.einsum(f"{','.join(terms)}->{modes}", first, *factors, optimize=True)


def spoiled(x, rng, noise, missing):
    x = x + noise * np.sqrt(np.mean(np.abs(x) ** 2) / 2) * normal(rng, *x.shape)
    return np.where(rng.random(x.shape) < missing, np.nan, x)


def planted(shape=(12, 10, 9), rank=3, noise=0.0, missing=0.0, cosine=0.0, seed=0):
    rng = np.random.default_rng(seed)
    factors = [cosine**0.5 * normal(rng, n, 1) + (1 - cosine) ** 0.5 * normal(rng, n, rank) for n in shape]
    truth = fc.CPModel(np.ones(rank), [factor * np.sign(normal(rng, rank)) for factor in factors])
    return spoiled(full(truth), rng, noise, missing), truth


def planted_tucker(shape=(12, 10, 9), ranks=(3, 4, 2), noise=0.0, missing=0.0):
    rng = np.random.default_rng(0)
    whole = full((normal(rng, *ranks), [normal(rng, *each) for each in zip(shape, ranks, strict=True)]))
    return spoiled(whole, rng, noise, missing), whole


def squared_error(x, model):
    return np.nansum(np.abs(x - full(model)) ** 2)


def descent(x, factors, mode):
    """Minus half the gradient of the squared error."""
    residual = np.moveaxis(np.where(x == x, x - full((np.ones(factors[0].shape[1]), factors)), 0), mode, 0)
    return np.einsum("ijk,jr,kr->ir", residual, *(f.conj() for n, f in enumerate(factors) if n != mode))


def assert_leading_entries_are_positive(factor):
    leading = factor[np.abs(factor).argmax(axis=0), np.arange(factor.shape[1])]
    close(leading, np.abs(leading))


@pytest.mark.parametrize("missing", [0, 0.3])
def test_a_block_update_is_the_least_squares_solution(missing):
    x, start = planted(noise=0.3, missing=missing)[0], planted(seed=1)[1].factors
    problem = solvers.Problem(x, 3, damped=False)
    state = solvers.block_update(problem)(solvers.State(start), 1)
    rows = np.einsum("ir,kr->ikr", start[0], start[2])
    for row, data in zip(state.factors[1], x.transpose(1, 0, 2), strict=True):
        close(row, np.linalg.lstsq(rows[data == data], data[data == data])[0])
    close(state.objective, squared_error(x, (np.ones(3), state.factors)))
    block = solvers.LeastSquares(x, 3).block(solvers.State(start), 1)
    close(block.mttkrp - (block.current[:, None] @ block.gram)[:, 0], descent(x, start, 1))


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("shape", [(12, 10, 9), (7, 6, 5, 6)])
def test_gauss_newton_steps_solve_a_collinear_problem(shape, missing):
    (x, truth), rng = planted(shape, cosine=0.9, missing=missing), np.random.default_rng(1)
    problem = solvers.LeastSquares(x, 3)
    start = solvers.State([factor + 0.05 * normal(rng, *factor.shape) for factor in truth.factors])
    trace = solvers.run(solvers.gauss_newton(problem), start, [solvers.after_sweeps(60 if missing else 12)])
    assert problem.rel_error(trace.best.objective) < 1e-8


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("degrees", [(-40, -5, 20, 55), (10, 13, 16, 19), (-60, -35, -10, 5, 20, 40, 65)])
def test_the_directions_of_sources_are_recovered_exactly(degrees, missing):
    """An array of 6 x 5 sensors at half a wavelength. The last case has more sources than either side."""
    rng, sines = np.random.default_rng(0), np.sin(np.radians(degrees))
    steering = [np.exp(1j * np.pi * np.arange(n)[:, None] * each) for n, each in ((6, sines), (5, np.roll(sines, 1)))]
    truth = fc.CPModel(np.ones(len(sines)), [normal(rng, 50, len(sines)), *steering])
    fit = fc.cp(spoiled(full(truth), rng, 0, missing), len(sines))
    assert fit.converged
    assert fit.rel_error < 1e-11
    order = fc.match(truth, fit).permutation
    for found, vectors in zip(fit.model.factors[1:], steering, strict=True):  # with their phases, since all entries tie
        assert_allclose(found[:, order] * len(found) ** 0.5, vectors, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "rank", "options"),
    [
        ((20, 18, 16), 5, {"cosine": 0.95, "noise": 1e-3}),
        ((20, 18, 16), 4, {"cosine": 0.9, "noise": 1e-2, "missing": 0.3}),
        ((6, 6, 6), 8, {"noise": 1e-4}),
        ((8, 7, 6, 9), 4, {"cosine": 0.9, "noise": 1e-3}),
        ((20, 18, 16), 3, {"noise": 1e-2, "missing": 0.8}),
    ],
)
def test_the_default_fit_solves_hard_problems(shape, rank, options, seed):
    x, truth = planted(shape, rank, seed=seed, **options)
    fit = fc.cp(x, rank)
    assert fit.converged
    assert fit.objective < squared_error(x, truth)
    assert fc.match(truth, fit).score > 0.99


def test_real_values_of_a_complex_type_get_complex_components():
    """A damped cosine is two complex exponentials, and no real model of rank 2 has its Hankel tensor."""
    times = sum(np.ix_(range(6), range(7), range(8)))
    for init in "auto", "random":
        assert fc.cp((0.95**times * np.cos(0.7 * times)).astype(complex), 2, init=init).rel_error < 1e-10


@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_normal_form_does_not_depend_on_the_start(missing):
    x, truth = planted(missing=missing)
    fit = fc.cp(x, 3)
    weights, factors = fit.model
    assert weights.dtype == complex
    assert_array_equal(weights, np.sort(np.abs(weights))[::-1])
    close([np.linalg.norm(factor, axis=0) for factor in factors], 1)
    for factor in factors[1:]:
        assert_leading_entries_are_positive(factor)
    real = None, [factor.real for factor in truth.factors]
    for options in [{"init": init} for init in ("svd", "random", fit, truth, real)] + [{"n_starts": 3}]:
        for start in fc.cp(x, 3, **options).starts:
            assert_allclose(np.vstack(start.model.factors), np.vstack(factors), atol=1e-7)


def test_a_start_keeps_the_phases_of_its_weights():
    x, truth = planted()
    start = np.array([1j, -2, 1 - 1j]), truth.factors
    close(full(fc.cp(x, 3, init=start, max_iter=0).model), full(start))


@pytest.mark.parametrize("fit", [fc.cp, fc.tucker])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_plain_sweeps_report_their_true_errors(fit, missing):
    x, seen = planted(noise=0.2, missing=missing)[0], []
    found = fit(x, 2, tol=0, max_iter=5, callback=lambda now: seen.append((now.objective, squared_error(x, now.model))))
    assert found.n_iter == len(seen) == 5
    close(*np.transpose(seen))
    close(found.rel_error**2, squared_error(x, found.model) / np.nansum(np.abs(x) ** 2))


@pytest.mark.parametrize("fit", [fc.cp, fc.tucker])
def test_masks_hide_cells_as_nan_does(fit):
    x = planted(noise=0.1, missing=0.2)[0]
    junk, expected = np.where(x == x, x, 1e6j), full(fit(x, 3).model)
    close(full(fit(junk, 3, observed=x == x).model), expected)
    close(full(fit(np.ma.masked_array(junk, x != x), 3).model), expected)


@pytest.mark.parametrize("fit", [fc.cp, fc.tucker])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("dtype", "unit"), [("D", 1e-200), ("D", 1e200), ("F", 1), ("F", 1e-25), ("F", 1e25)])
def test_any_precision_and_unit(fit, missing, dtype, unit):
    x, truth = planted(missing=missing)
    model = fit((x * unit).astype(dtype), 3).model
    assert {array.dtype for array in (model[0], *model.factors)} == {np.dtype(dtype)}
    assert_allclose(full((model[0] / unit, model.factors)), full(truth), atol=1e-3 if dtype == "F" else 1e-9)


def test_single_precision_is_finished_in_double():
    x, truth = planted((70, 64, 60), 3, noise=1e-3, cosine=0.9)
    fit = fc.cp(x.astype(np.complex64), 3)
    assert (fit.converged, fit.model.weights.dtype) == (True, np.complex64)
    assert squared_error(x, fit.model) < squared_error(x, truth)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("modes", [(0, 1, 2), (1,)])
def test_a_ridge_fit_is_stationary(modes, missing):
    x = planted(noise=0.1, missing=missing)[0]
    fit = fc.cp(x, 3, constraints=dict.fromkeys(modes, fc.Ridge(0.05)), tol=1e-13)
    weights, factors = fit.model
    close(weights, 1)
    close(fit.objective, squared_error(x, fit.model) + 0.05 * sum(np.linalg.norm(factors[n]) ** 2 for n in modes))
    for mode, factor in enumerate(factors):
        if mode not in modes:  # its columns are held to norm 1, with the multipliers of the penalty
            close(np.linalg.norm(factor, axis=0), 1)
        assert_allclose(
            descent(x, factors, mode), factor * fit.setting.multipliers / 2 / (abs(factor) ** 2).sum(0), atol=5e-3
        )
    assert_allclose(descent(x, factors, 1), 0.05 * factors[1], atol=1e-4)
    for mode in 0, 1:
        assert_allclose(fc.project(fit, x, mode).scores, factors[mode], atol=1e-4)


def test_a_degenerate_fit_is_not_passed_off():
    a, b = normal(np.random.default_rng(0), 2, 5)
    with pytest.warns(fc.DegeneracyWarning, match="a lower rank or Ridge"):
        fc.cp(fc.outer([a, a, b]) + fc.outer([a, b, a]) + fc.outer([b, a, a]), 2)


@pytest.mark.parametrize("init", ["auto", "svd", "random"])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_tucker_recovers_a_planted_tensor(init, missing):
    x, whole = planted_tucker(missing=missing)
    fit = fc.tucker(x, (3, 4, 2), init=init)
    close(full(fit.model), whole)
    close(fc.impute(fit, x), whole)
    for mode, factor in enumerate(fit.model.factors):
        close(factor.conj().T @ factor, np.eye(factor.shape[1]))
        assert_leading_entries_are_positive(factor)
        gram = (slices := fc.unfold(fit.model.core, mode)) @ slices.conj().T
        close(gram, np.diag(np.sort(gram.diagonal())[::-1]))
    close(full(fc.tucker(x, (3, 4, 2), init=fit, max_iter=0).model), whole)


@pytest.mark.parametrize(
    ("shape", "ranks"), [((300, 5, 4), (2, 2, 3)), ((300, 40, 40), (3, 5, 5)), ((70, 6, 9), (3, 6, 3))]
)
def test_tucker_spans_the_singular_vectors_of_long_modes(shape, ranks):
    x, whole = planted_tucker(shape, ranks, noise=0.1)
    ranks = [None if rank == length else rank for rank, length in zip(ranks, shape, strict=True)]
    assert fc.tucker(x, ranks, max_iter=0).objective < np.linalg.norm(x - whole) ** 2
    fit = fc.tucker(x, ranks, tol=1e-14)
    _, b, c = fit.model.factors
    values = np.linalg.svdvals(np.einsum("ijk,jb,kc->ibc", x, b.conj(), c.conj(), optimize=True).reshape(len(x), -1))
    close(fit.objective, np.linalg.norm(x) ** 2 - (values[: ranks[0]] ** 2).sum())


def test_a_matrix_gets_its_truncated_svd():
    x = normal(np.random.default_rng(0), 9, 7)
    for fit in fc.cp, fc.tucker:
        assert_allclose(fit(x, 3).objective, (np.linalg.svdvals(x)[3:] ** 2).sum(), rtol=1e-6)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_device_gives_the_same_fits(library, missing):
    x, options = planted(noise=0.1, missing=missing)[0], {"tol": 0, "max_iter": 3}
    for fit in fc.cp, fc.tucker:  # a spare component keeps them moving, so that rounding does not pick the best sweep
        close(full(fit(library.put(x), 4, **options).model), full(fit(x, 4, **options).model))


def test_match_ignores_phases_but_not_conjugates():
    truth, phases = planted()[1], np.exp(1j * np.arange(3))
    found = fc.match(truth, (None, [1e200 * factor[:, [2, 0, 1]] * phases for factor in truth.factors]))
    close(found.score, 1)
    assert_array_equal(found.permutation, [1, 2, 0])
    assert fc.match(truth, (None, [factor.conj() for factor in truth.factors])).score < 0.2
    real = [factor.real for factor in truth.factors]
    close(fc.match((None, real), (None, [1j * factor for factor in real])).score, 1)


@pytest.mark.parametrize("dtype", "FD")
def test_fits_are_saved_pickled_and_exported(tmp_path, dtype):
    x, path = planted(noise=0.1, missing=0.1)[0].astype(dtype), tmp_path / "fit.npz"
    for fit in fc.cp(x, 3, constraints=fc.Ridge(0.1), n_starts=2), fc.tucker(x, (3, None, 2)):
        fc.save(path, fit)
        loaded = fc.load(path)
        fc.save(path, fit.model)
        assert repr(loaded) == repr(fit)
        exported = [each.values for each in fc.to_xarray(fit).values()]
        for model in loaded.model, fc.load(path), pickle.loads(pickle.dumps(fit)).model, (exported[0], exported[1:]):
            for ours, theirs in zip([model[0], *model[1]], [fit.model[0], *fit.model[1]], strict=True):
                assert_array_equal(ours, theirs, strict=True)


def test_the_calls_after_a_fit():
    x, truth = planted(missing=0.2)
    fit, whole = fc.cp(x, 3), full(truth)
    close(fc.impute(fit, x), whole)
    close(fc.project(fit, 2j * x[:4]).scores, 2j * fit.model.factors[0][:4])
    close(
        [
            fc.core_consistency(x, fit),
            fc.core_consistency(x, (np.full(3, 1j), [-1j * truth.factors[0], *truth.factors[1:]])),
        ],
        100,
    )
    whole[5] += 1j
    found, factor = fc.outliers(fit, whole), fit.model.factors[0]
    close(found.residual, 90 * (np.arange(12) == 5))
    close(found.leverage, (factor @ np.linalg.pinv(factor)).diagonal())
    assert fc.plot.convergence(fit).axes
    assert fc.plot.outliers(found).axes


def test_select_rank_finds_the_planted_rank():
    scan = fc.select_rank(planted(noise=0.1)[0], range(1, 5), n_starts=2)
    assert (scan.rank, scan.doubts) == (3, ())
    assert_allclose(scan.table.held_out_error[2], 0.1, rtol=0.3)


def test_all_else_is_refused_by_name(tmp_path, capsys):
    x, truth = planted()
    fit, tucker = fc.cp(x, 3), fc.tucker(x, 3)
    others = fc.NonNegative(), fc.L1(1), fc.Smooth(1), fc.Fixed(np.ones((12, 3))), fc.Custom(lambda a, step: a)
    refused = [(type(each).__name__, functools.partial(fc.cp, x, 3, constraints={0: each})) for each in others] + [
        ("the loss poisson", lambda: fc.cp(x, 3, loss="poisson")),
        ("entry_weights", lambda: fc.cp(x, 3, entry_weights=np.ones(x.shape))),
        ("init.*real numbers", lambda: fc.cp(x.real, 3, init=truth)),
        ("init.*real numbers", lambda: fc.tucker(x.real, 3, init=tucker)),
        ("the fit is complex", lambda: fc.project(fit, x.real)),
        ("the fit is complex", lambda: fc.impute(tucker, x.real)),
        ("the fit is complex", lambda: fc.outliers(fit, x.real)),
        ("model is complex", lambda: fc.core_consistency(x.real, truth)),
        ("plot.components", lambda: fc.plot.components(fit)),
        ("real numbers", lambda: fc.write_tensor(tmp_path / "x.tns", x)),
        ("real numbers", lambda: fc.write_tensor(tmp_path / "x.tns", fit.model)),
        ("real numbers", lambda: fc.COO([[0, 0]], [1j])),
    ]
    for name, call in refused:
        with pytest.raises(TypeError, match=name):
            call()
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(SystemExit):
        main([str(tmp_path / "x.npy"), "--rank", "3", "--nonnegative"])
    assert "NonNegative" in capsys.readouterr().err
