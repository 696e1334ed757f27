"""What constraints mean, how scale is handled, and what is refused."""

import itertools

import numpy as np
import pytest
from objectives import assert_feasible, objective, stored, with_gaps
from support import full, planted, true_error

import fastcpd as fc

X = planted((6, 5, 4), 2)
NOISY = planted((12, 11, 10), 3, noise=0.05)
POSITIVE = fc.NonNegative()


def _feasible_truth(name, rows, rng):
    t, u = np.linspace(0, 1, rows)[:, None], rng.random((rows, 3))
    return {
        "nonnegative": (u, POSITIVE),
        "box": (u + 1, fc.Box(1, 2)),
        "simplex": (u / u.sum(axis=0), fc.Simplex()),
        "rows": (rng.dirichlet([0.5] * 3, rows), fc.Simplex(axis=1)),
        "unimodal": (np.exp(-((t - [0.2, 0.5, 0.9]) ** 2) / 0.03), fc.Unimodal()),
        "monotone": (1 - np.cumsum(u**8, axis=0), fc.Monotone(increasing=False)),
        "top": (u * (np.argsort(rng.random(u.shape), axis=0) < 6), fc.TopK(6)),
        "orthonormal": (np.linalg.qr(u - 0.5)[0], fc.Orthonormal()),
        "fixed": (u, fc.Fixed(u)),
        "custom": (u, fc.Custom(lambda column, _: np.maximum(column, 0))),
        "l1": (u, fc.L1(1e-6)),
        "ridge": (u, fc.Ridge(1e-7)),
        "group": (u, fc.GroupLasso(1e-6)),
        "smooth": (np.sin(t * [2, 5, 9]), fc.Smooth(1e-6)),
    }[name]


NAMES = [
    "nonnegative", "box", "simplex", "rows", "unimodal", "monotone", "top", "orthonormal", "fixed", "custom", "l1",
    "ridge", "group", "smooth",
]  # fmt: skip


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_each_constraint_recovers_hidden_cells(name, sparse):
    rng = np.random.default_rng(3)
    factor, constraint = _feasible_truth(name, 18, rng)
    tensor = full((np.ones(3), [rng.standard_normal((15, 3)), factor, rng.standard_normal((14, 3))]))
    given = with_gaps(tensor, 0.5)
    options = {"constraints": {1: constraint}, "n_starts": 2, "max_iter": 3000}
    fit = fc.cp(stored(given), 3, observed="stored", **options) if sparse else fc.cp(given, 3, **options)
    assert_feasible(fit.model, {1: constraint})
    assert true_error(tensor, fit.model) < 1e-4


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("modes", [[1], [0, 1, 2]])
def test_a_feasible_start_is_kept(name, modes):
    rng = np.random.default_rng(0)
    factors, constraints = [rng.standard_normal((n, 3)) for n in NOISY.shape], {}
    for mode in modes:
        factors[mode], constraints[mode] = _feasible_truth(name, NOISY.shape[mode], rng)
    start = fc.CPModel(np.ones(3) if name == "box" and len(modes) > 1 else np.array([10, 0.1, 1]), factors)
    fit = fc.cp(NOISY, 3, constraints=constraints, init=start, max_iter=0)
    np.testing.assert_allclose(full(fit.model), full(start), atol=1e-12)


@pytest.mark.parametrize("constraints", [{0: fc.L1(0.3)}, {0: fc.L1(0.3), 1: fc.Ridge(0.01)}, fc.Smooth(0.1)], ids=str)
def test_a_resumed_fit_starts_where_it_ended(constraints):
    fit = fc.cp(NOISY, 3, constraints=constraints, max_iter=7, tol=0)
    again = fc.cp(NOISY, 3, constraints=constraints, init=fit.model, max_iter=0)
    assert again.objective == pytest.approx(fit.objective, rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("modes", [modes for n in (1, 2, 3) for modes in itertools.combinations(range(3), n)])
def test_fixed_modes_are_held_bit_for_bit(modes, dtype):
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((n, 2)) for n in X.shape]
    factors[modes[0]][0, 0] = -0.0
    tensor = full((np.array([0.1, -7]), factors)).astype(dtype)
    fit = fc.cp(tensor, 2, constraints={mode: fc.Fixed(factors[mode]) for mode in modes})
    assert all(fit.model.factors[mode].tobytes() == factors[mode].tobytes() for mode in modes)
    assert fit.rel_error == pytest.approx(true_error(tensor, fit.model), abs=1e-12)
    assert fit.rel_error < 1e-6


def test_a_penalty_on_one_mode_cannot_be_dodged():
    fits = [fc.cp(NOISY, 3, constraints={0: fc.L1(strength)}) for strength in (0.01, 1, 3)]
    assert [np.count_nonzero(fit.model.factors[0]) for fit in fits] == sorted(
        {np.count_nonzero(fit.model.factors[0]) for fit in fits}, reverse=True
    )
    for fit in fits:
        assert fit.model.weights.max() <= 1 + 1e-12
        np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in fit.model.factors[1:]], 1)


def test_a_strong_penalty_gives_the_zero_model():
    fit = fc.cp(X, 2, constraints=fc.L1(1e3))
    assert (fit.converged, fit.rel_error, full(fit.model).any()) == (True, 1, False)


def test_group_lasso_drops_spare_components():
    fit = fc.cp(planted((12, 11, 10), 2, noise=0.02, signed=True), 5, constraints={2: fc.GroupLasso(2)})
    assert fit.model.factors[2].any(axis=0).tolist() == [True, True, False, False, False]


def test_small_penalties_on_several_modes_are_balanced():
    fit = fc.cp(NOISY, 3, constraints={0: fc.Ridge(1e-3), 1: fc.L1(1e-3), 2: fc.Ridge(4e-3)})
    first, second, third = fit.model.factors
    assert fit.n_iter < 200
    np.testing.assert_allclose(2e-3 * np.sum(first**2, axis=0), 1e-3 * np.abs(second).sum(axis=0), rtol=0.02)
    np.testing.assert_allclose(np.sum(first**2, axis=0), 4 * np.sum(third**2, axis=0), rtol=0.02)


@pytest.mark.parametrize("constraint", [fc.Simplex(), fc.Simplex(axis=1), fc.Orthonormal()], ids=str)
def test_weights_carry_the_scale_that_every_mode_pins(constraint):
    small, large = (fc.cp(scale * NOISY, 3, constraints=constraint, max_iter=20, tol=0) for scale in (1e-9, 1e9))
    assert_feasible(large.model, constraint)
    np.testing.assert_allclose(large.model.weights, 1e18 * small.model.weights, rtol=1e-4)
    assert large.model.weights.min() >= 0
    assert large.rel_error < 0.3


def test_components_keep_the_places_of_their_constraints():
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((n, 3)) for n in NOISY.shape]
    factors[0][:, 0] = np.linspace(-1, 1, 12)
    constraints = {0: fc.Monotone(columns=0)}
    fit = fc.cp(full((np.array([0.1, 5, 9]), factors)), 3, constraints=constraints, init=([0.1, 5, 9], factors))
    assert_feasible(fit.model, constraints)
    assert fit.model.weights[0] < fit.model.weights[2] < fit.model.weights[1]


def test_custom_gets_the_documented_step_and_matches_the_built_in():
    steps = []

    def soft(column, step):
        steps.append(step)
        return np.sign(column) * np.maximum(np.abs(column) - 0.5 * step, 0)

    held = np.random.default_rng(0).random((11, 2))
    custom = fc.Custom(soft, lambda column: 0.5 * np.abs(column).sum())
    ours, theirs = (
        fc.cp(NOISY[..., 0], 2, constraints={0: c, 1: fc.Fixed(held)}, tol=1e-14) for c in (fc.L1(0.5), custom)
    )
    np.testing.assert_allclose(np.unique(np.round(steps, 12)), np.sort(0.5 / np.sum(held**2, axis=0)))
    np.testing.assert_allclose(theirs.model.factors[0], ours.model.factors[0], atol=1e-6)
    assert theirs.objective == pytest.approx(ours.objective, rel=1e-12)


def test_the_best_start_has_the_lowest_objective_and_the_callback_the_true_error():
    constraints, seen = {0: fc.TopK(3), 1: fc.L1(1)}, []

    def note(state):
        seen.append(
            (
                state.rel_error - true_error(NOISY, state.model),
                state.objective - objective(NOISY, state.model, constraints),
            )
        )

    fit = fc.cp(NOISY, 3, constraints=constraints, n_starts=5, callback=note)
    assert len({round(start.objective, 3) for start in fit.starts}) > 1
    assert fit.objective == min(start.objective for start in fit.starts)
    np.testing.assert_allclose(seen, 0, atol=1e-9)


@pytest.mark.parametrize(
    "stack",
    [[fc.Unimodal(), fc.Smooth(1)], [fc.Orthonormal(), POSITIVE], [fc.Simplex(), fc.L1(1)], [fc.Box(0, 1), fc.TopK(2)],
     [fc.L1(1), fc.Smooth(1)], [fc.Monotone(), fc.Monotone(False)], [fc.Simplex(0), fc.Simplex(1)],
     [fc.Custom(max), POSITIVE], [fc.Fixed(np.ones((6, 2))), fc.L1(1)], [fc.Box(0, 1), fc.GroupLasso(1)],
     [fc.Orthonormal([0, 1]), fc.Orthonormal(1)], [fc.TopK(1), fc.Unimodal(), POSITIVE]],
    ids=str,
)  # fmt: skip
def test_other_stacks_are_refused_by_name(stack):
    with pytest.raises(ValueError, match=f"{type(stack[0]).__name__} and {type(stack[1]).__name__} cannot be stacked"):
        fc.cp(X, 2, constraints={0: stack})


BAD = {
    "L1's strength must be zero or more": lambda: fc.L1(-1),
    "Smooth's strength must be finite": lambda: fc.Smooth(np.inf),
    "no number lies between": lambda: fc.Box(2, 1),
    "Box's lower must be a number": lambda: fc.Box([0, 1], 2),
    "Simplex's axis is 2": lambda: fc.Simplex(2),
    "TopK's k must be at least 1": lambda: fc.TopK(0),
    "Monotone's increasing": lambda: fc.Monotone("down"),
    "must be finite, but hold nan": lambda: fc.Fixed([1, np.nan]),
    "Custom's prox must be callable": lambda: fc.Custom(3),
    r"shape \(5, 2\), but mode 0 needs \(6, 2\)": lambda: fc.cp(X, 2, constraints={0: fc.Fixed(np.ones((5, 2)))}),
    "break the NonNegative": lambda: fc.cp(X, 2, constraints={...: POSITIVE, 0: fc.Fixed(-np.ones((6, 2)))}),
    "asks for 5 columns, but mode 2 has length 4": lambda: fc.cp(X, 5, constraints=fc.Orthonormal()),
    "leave no number": lambda: fc.cp(X, 2, constraints=[POSITIVE, fc.Box(-2, -1)]),
    "names a column twice": lambda: fc.cp(X, 2, constraints=fc.L1(1, [1, -1])),
    r"call it, as in Unimodal\(\)": lambda: fc.cp(X, 2, constraints=fc.Unimodal),
    r"prox must return real numbers of shape \(6,\)": lambda: fc.cp(X, 2, constraints=fc.Custom(lambda v, s: None)),
    "prox returned a value that is not finite": lambda: fc.cp(X, 2, constraints=fc.Custom(lambda v, s: v * np.nan)),
    "value must return a number": lambda: fc.cp(X, 2, constraints=fc.Custom(lambda v, s: v, np.abs)),
    "too large for float32 under": lambda: fc.cp((1e30 * X).astype("f4"), 2, constraints=fc.L1(1)),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_constraints(words):
    with pytest.raises((ValueError, TypeError), match=words):
        BAD[words]()


def test_a_dead_component_meets_a_custom_constraint():
    fit = fc.cp(X, 2, constraints={0: fc.L1(100), 2: fc.Custom(lambda column, _: np.clip(column, 1, 2))})
    assert fit.model.factors[2].min() >= 1


@pytest.mark.parametrize("penalty", [fc.Ridge(0.01), fc.L1(0.01)], ids=str)
def test_a_box_that_never_binds_changes_nothing(penalty):
    boxed, free = (fc.cp(NOISY, 3, constraints=[bound, penalty]) for bound in (fc.Box(0, 100), POSITIVE))
    assert boxed.objective == pytest.approx(free.objective, rel=1e-6)
