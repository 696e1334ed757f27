"""Storage x constraint x mask x precision x loss."""

import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from objectives import assert_feasible, gradient, objective, rel_error, stored, with_gaps
from support import as_if_large, full, generators, in_layout, layouts, part_counts, planted

import fastcpd as fc
from fastcpd import solvers

POSITIVE = fc.NonNegative()
SOFT = fc.Custom(lambda v, step: np.sign(v) * np.maximum(np.abs(v) - 0.1 * step, 0), lambda v: 0.1 * np.abs(v).sum())
STACKS = [
    [], [POSITIVE], [fc.Box(-0.1, 0.7)], [fc.Box(0.3, 2)], [fc.Box(None, 0)], [fc.L1(0.2)], [fc.Ridge(0.1)],
    [fc.GroupLasso(0.3)], [fc.Smooth(0.5)], [fc.Simplex()], [fc.Simplex(1)], [fc.Unimodal()], [fc.Monotone()],
    [fc.TopK(2)], [fc.Orthonormal()], [SOFT], "fixed", [POSITIVE, fc.L1(0.1), fc.Ridge(0.1)], [POSITIVE, fc.Smooth(2)],
    [POSITIVE, fc.Unimodal()], [POSITIVE, fc.TopK(3)], [POSITIVE, fc.GroupLasso(0.1)], [fc.Box(0, 1), fc.L1(0.1)],
    [fc.Box(0, 1), fc.Monotone(False)], [fc.Box(-1, 1), fc.Smooth(0.1)], [fc.L1(0.1, 0), fc.Unimodal(-1)],
    [fc.Orthonormal([0, 1])], [fc.Simplex(1, [0, -1])], [fc.Monotone(True, 0), fc.Simplex(0, 1)], "fixed column",
]  # fmt: skip
FOR_COUNTS = [[], [], [fc.L1(0.3)], [fc.L1(0.2, 0)], "fixed", "fixed column"]
GAPS = ["none", "nan", "few", "observed", "masked", "weights", "stored", "stored weights"]


def _stack(choice, rows, rank, dtype, rng):
    if isinstance(choice, list):
        return choice
    values = rng.uniform(0.1, 1, (rows, rank)).astype(dtype)
    return [fc.Fixed(values) if choice == "fixed" else fc.Fixed(values[:, 0], columns=1)]


def _data(tensor, gaps, sparse, layout, rng):
    """The dense truth with NaN, its weights, and the arguments that say the same."""
    truth = tensor if gaps == "none" else with_gaps(tensor, 0.01 if gaps == "few" else 0.3, rng.integers(99))
    known, weights = ~np.isnan(truth), rng.uniform(0.1, 3, tensor.shape).astype(tensor.dtype)
    if gaps.startswith("stored"):
        options = {"observed": "stored"} | ({"entry_weights": weights[known]} if "weights" in gaps else {})
        return truth, weights if "weights" in gaps else 1, stored(truth), options
    options = {"observed": {"observed": known}, "weights": {"entry_weights": weights * known}}.get(gaps, {})
    given = np.where(known, tensor, 77).astype(tensor.dtype) if options or gaps == "masked" else truth
    given = fc.COO.from_dense(given) if sparse and gaps != "masked" else in_layout(given, layout)
    return (
        truth,
        weights if gaps == "weights" else 1,
        np.ma.array(given, mask=~known) if gaps == "masked" else given,
        options,
    )


@settings(max_examples=300, phases=[Phase.generate])
@given(
    st.sampled_from([(7, 6), (6, 5, 4), (4, 9, 5), (5, 4, 4, 4)]), st.sampled_from([2, 3, 4]), st.sampled_from(GAPS),
    st.booleans(), layouts, st.sampled_from([np.float64, np.float32]), st.sampled_from(["gaussian"] * 3 + ["poisson"]),
    part_counts, generators,
)  # fmt: skip
def test_every_combination(shape, rank, gaps, sparse, layout, dtype, loss, parts, rng):
    tensor = planted(shape, 3, rng.integers(99), noise=0.1, signed=loss == "gaussian" and rng.random() < 0.4)
    tensor = rng.poisson(3 * np.abs(tensor)) if loss == "poisson" else tensor * (rng.random(shape) < 0.9)
    truth, weights, given, options = _data(tensor.astype(dtype), gaps, sparse, layout, rng)
    choices = FOR_COUNTS if loss == "poisson" else STACKS
    picks = [choices[i] for i in rng.integers(len(choices), size=1 if rng.random() < 0.2 else len(shape))] * len(shape)
    constraints = {mode: _stack(picks[mode], rows, rank, dtype, rng) for mode, rows in enumerate(shape)}
    size, eps = float(np.nansum(weights * (truth if loss == "poisson" else truth**2))), float(np.finfo(dtype).eps)

    def recomputed(model):
        return objective(truth, model, constraints, weights, loss)

    with as_if_large(parts), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        fit = fc.cp(given, rank, constraints=constraints, loss=loss, max_iter=12, tol=0, rng=rng, **options)
        rounding = 200 * eps * (size + abs(fit.objective))
        assert_feasible(fit.model, constraints)
        assert {array.dtype for array in (fit.model.weights, *fit.model.factors)} == {np.dtype(dtype)}
        assert fit.objective == pytest.approx(recomputed(fit.model), abs=rounding)
        assert fit.rel_error == pytest.approx(rel_error(truth, fit.model), abs=max(200 * eps, 1e-7 * sparse))

        problem = (solvers.Poisson if loss == "poisson" else solvers.LeastSquares)(given, rank, constraints, **options)
        update, state = solvers.block_update(problem), solvers.initial_state(problem, "random", rng)
        before = recomputed(solvers.to_model(problem, state))
        for mode in rng.integers(len(problem.shape), size=8):
            state = update(state, mode)
            model = solvers.to_model(problem, state)
            assert_feasible(model, constraints)
            assert recomputed(model) <= before + rounding + 200 * eps * abs(before)
            before = recomputed(model)
            assert loss == "poisson" or state.objective / problem.scale**2 == pytest.approx(before, abs=10 * rounding)


def _proximal_step(stack, point, slope):
    """One exact proximal gradient step of unit length, for a separable or a group penalty."""
    strength = {type(each): getattr(each, "strength", each) for each in stack}
    bend = -np.diff(np.pad(point, [(1, 1), (0, 0)], "edge"), 2, axis=0)
    moved = point - slope - 2 * strength.get(fc.Ridge, 0) * point - 2 * strength.get(fc.Smooth, 0) * bend
    moved = np.sign(moved) * np.maximum(np.abs(moved) - strength.get(fc.L1, 0), 0)
    box = strength.get(fc.Box, fc.Box(0 if fc.NonNegative in strength else None))
    moved = np.clip(moved, box.lower, box.upper)
    norms = np.linalg.norm(moved, axis=0)
    return moved * np.maximum(1 - strength.get(fc.GroupLasso, 0) / np.where(norms > 0, norms, 1), 0)


@pytest.mark.parametrize("gaps", [0, 0.4])
@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(
    ("loss", "stack"),
    [("gaussian", stack) for stack in (
        [fc.L1(0.5)], [fc.Ridge(0.05)], [fc.GroupLasso(1)], [POSITIVE, fc.L1(0.2), fc.Ridge(0.01)],
        [fc.Smooth(0.05), fc.Ridge(0.01)], [POSITIVE, fc.Smooth(0.05), fc.L1(0.1)], [fc.Box(0, 1.5), fc.L1(0.1)],
        [POSITIVE, fc.GroupLasso(0.5)],
    )] + [("poisson", [POSITIVE, fc.L1(0.5)])],
    ids=str,
)  # fmt: skip
def test_a_converged_fit_meets_each_blocks_optimality_conditions(loss, stack, everywhere, gaps):
    tensor = planted((9, 8, 7), 2, noise=0.2)
    tensor = with_gaps(np.random.default_rng(0).poisson(9 * np.abs(tensor)) if loss == "poisson" else tensor, gaps)
    stacks = [stack if everywhere or mode == 1 else [POSITIVE] * (loss == "poisson") for mode in range(3)]
    fit = fc.cp(tensor, 2, constraints=dict(enumerate(stacks)), loss=loss, tol=1e-14, max_iter=5000)
    assert fit.converged
    np.testing.assert_allclose(fit.model.weights, 1, atol=1e-6)  # a ball's edge is reached
    for mode, factor in enumerate(fit.model.factors):
        moved = _proximal_step(stacks[mode], factor, gradient(tensor, fit.model, mode, loss=loss))
        if stacks[mode] is not stack:
            moved /= np.maximum(np.linalg.norm(moved, axis=0), 1)
        np.testing.assert_allclose(moved, factor, atol=1e-4)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_storages_make_the_same_iterates(loss):
    rng = np.random.default_rng(0)
    tensor = with_gaps(rng.poisson(2 * planted((30, 20, 25), 3)).astype(float), 0.5)
    options = {"init": (None, [rng.random((n, 3)) for n in tensor.shape]), "tol": 0, "max_iter": 6, "loss": loss}
    expected = full(fc.cp(tensor, 3, constraints=POSITIVE, **options).model)
    for data, observed in (fc.COO.from_dense(tensor), None), (stored(tensor), "stored"):
        found = fc.cp(data, 3, constraints=POSITIVE, observed=observed, **options)
        np.testing.assert_allclose(full(found.model), expected, atol=1e-8)
