"""The public functional layer."""

import numpy as np
import pytest
import pyttb
from hypothesis import given
from hypothesis import strategies as st
from support import as_if_large, assert_close, draw_array, full, generators, layouts, part_counts, planted, shapes

import fastcpd as fc
from fastcpd import solvers
from fastcpd.kernels.dense.mttkrp import Call

NOISY = planted((12, 11, 10), 3, noise=0.05)


def objective(tensor, state):
    return np.sum((tensor - full((np.ones(state.factors[0].shape[1]), state.factors))) ** 2)


@given(shapes(), st.integers(1, 9), layouts, st.booleans(), part_counts, generators)
def test_block_updates_in_any_order_never_raise_the_objective(shape, rank, layout, bounded, parts, rng):
    tensor = draw_array(rng, shape, layout=layout)
    rounding = 1e-9 * np.sum(tensor**2)
    with as_if_large(parts):
        problem = solvers.LeastSquares(tensor, rank, fc.NonNegative() if bounded else None)
        update, states = solvers.block_update(problem), [solvers.initial_state(problem, rng=rng)]
        for mode in rng.integers(len(shape), size=10):
            old = states[rng.integers(len(states))]  # stepping an old state must meet nothing stale
            assert_close(problem.block(old, mode).mttkrp[:, :rank], fc.mttkrp(tensor, old.factors, mode))
            states.append(update(old, mode))
            assert objective(tensor, states[-1]) <= objective(tensor, old) + rounding
            assert states[-1].objective == pytest.approx(objective(tensor, states[-1]), abs=rounding)


@pytest.mark.parametrize("shape", [(40, 30), (70, 60, 50), (2, 300, 200), (14, 13, 12, 11), (9, 8, 7, 6, 5)])
def test_plain_sweeps_are_the_als_of_pyttb(shape):
    tensor = planted(shape, 4, noise=0.1, signed=True)
    problem = solvers.LeastSquares(tensor, 4)
    start = solvers.initial_state(problem)
    trace = solvers.run(solvers.sweep(problem, solvers.block_update(problem)), start, [solvers.after_sweeps(5)])
    theirs = pyttb.cp_als(pyttb.tensor(tensor), 4, stoptol=0, maxiters=5, init=pyttb.ktensor(start.factors), printitn=0)
    np.testing.assert_allclose(full(solvers.to_model(problem, trace.best)), theirs[0].full().data, atol=1e-8)


@pytest.mark.parametrize(("shape", "passes"), [((60, 60, 60), 15), ((20, 20, 20, 20), 20), ((9,) * 6, 20)])
def test_the_dimension_tree_saves_passes(monkeypatch, shape, passes):
    calls, contract = [], Call.contract
    monkeypatch.setattr(Call, "contract", lambda *args: calls.append(1) or contract(*args))
    problem = solvers.LeastSquares(planted(shape, 4, noise=0.1), 4)
    step = solvers.sweep(problem, solvers.block_update(problem))
    solvers.run(step, solvers.initial_state(problem, "random"), [solvers.after_sweeps(10)])
    assert 0 < len(calls) <= passes


def test_extrapolation_saves_sweeps_on_collinear_data():
    rng = np.random.default_rng(0)
    tensor = full((np.ones(4), [1 + 0.5 * rng.standard_normal((20, 4)) for _ in range(3)]))
    problem = solvers.LeastSquares(tensor + 1e-3 * rng.standard_normal(tensor.shape), 4)
    update, start, done = (
        solvers.block_update(problem),
        solvers.initial_state(problem),
        solvers.converged(problem, 1e-8),
    )
    plain, pushed = (solvers.run(wrap(problem, update), start, [done]) for wrap in (solvers.sweep, solvers.extrapolate))
    assert 3 * len(pushed.objectives) < len(plain.objectives)
    assert pushed.best.objective <= plain.best.objective * (1 + 1e-6)


def test_steps_are_pure():
    problem = solvers.LeastSquares(NOISY, 3, fc.NonNegative())
    step, states = solvers.extrapolate(problem, solvers.block_update(problem)), [solvers.initial_state(problem)]
    for _ in range(30):
        states.append(step(states[-1]))
    for number in (20, 3, 0, 29):
        assert_close(np.vstack(step(states[number]).factors), np.vstack(states[number + 1].factors))
        assert states[number + 1].objective == pytest.approx(objective(NOISY, states[number + 1]))
        assert not any(factor.flags.writeable for factor in states[number].factors)


def test_a_factor_changed_in_place_is_not_stale():
    problem = solvers.LeastSquares(NOISY, 3)
    state = solvers.State([np.ones((length, 3)) for length in NOISY.shape])
    before = problem.block(state, 0)
    state.factors[2][:] = 2
    after = problem.block(state, 0)
    assert_close(after.mttkrp[:, :3], 2 * before.mttkrp[:, :3])
    assert_close(after.gram, 4 * before.gram)


def test_a_change_between_sweeps_outranks_momentum():
    problem = solvers.LeastSquares(NOISY, 3)
    step = solvers.extrapolate(problem, solvers.block_update(problem), modes=[0, 1])
    held = np.random.default_rng(0).random((10, 3))
    state = step(problem.with_factor(step(step(solvers.initial_state(problem))), 2, held))
    np.testing.assert_array_equal(state.factors[2], held)


def test_revival_touches_only_the_modes_it_is_given():
    problem, modes = solvers.LeastSquares(NOISY, 3), [1, 2]
    start = solvers.initial_state(problem)
    dead = problem.with_factor(start, 2, start.factors[2] * [1, 0, 1])
    state = solvers.sweep(problem, solvers.revive(problem, solvers.block_update(problem), modes), modes)(dead)
    np.testing.assert_array_equal(state.factors[0], start.factors[0])
    assert state.factors[2][:, 1].any()


def test_a_step_that_breaks_down_is_an_error():
    with pytest.raises(FloatingPointError, match="NaN after step 1"):
        solvers.run(lambda state: state._replace(objective=np.nan), solvers.State(()), [solvers.after_sweeps(9)])


@pytest.mark.parametrize(
    ("objectives", "stops"),
    [([5, 5, 5, 5, 5], True), ([5, 5, 5, 5], False), ([5, 6, 7, 6, 5.5], False), ([9, 8, 7, 6, 6], False),
     ([5] + [6, 7] * 15, False),
     ([0] + [1e-12, 4e-12] * 15, True), ([5, *np.linspace(9, 6, 40)], False)],
)  # fmt: skip
def test_a_rise_is_not_convergence_unless_it_is_rounding(objectives, stops):
    trace = solvers.Trace(solvers.State((), min(objectives)), objectives)
    assert bool(solvers.converged(solvers.LeastSquares(NOISY, 3), 1e-8)(trace)) == stops


@pytest.mark.parametrize(
    "factors",
    [[np.ones((12, 3))] * 2, [np.ones((12, 3))] * 3, [np.ones((n, 2)) for n in NOISY.shape],
     [np.ones((n, 3), "f4") for n in NOISY.shape], [None] * 3],
)  # fmt: skip
def test_an_unsuitable_state_reaches_no_kernel(factors):
    problem = solvers.LeastSquares(NOISY, 3)
    update = solvers.block_update(problem)
    steps = solvers.sweep(problem, update), solvers.extrapolate(problem, solvers.revive(problem, update))
    for call in (*steps, problem.evaluate, lambda state: solvers.to_model(problem, state)):
        with pytest.raises(ValueError, match="factor"):
            call(solvers.State(factors))
