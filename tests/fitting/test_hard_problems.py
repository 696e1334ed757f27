"""The default call on problems where sweeps crawl or fail, judged against the planted truth."""

import itertools

import numpy as np
import pytest
from support import peak_bytes, true_error

import fastcpd as fc
from benchmarks.harness import planted

FAMILIES = planted.FAMILIES | {
    "four modes of peaks": lambda rng: planted.overlapping_peaks(rng, (12, 30, 25, 20), 5),
    "fewer samples than peaks": lambda rng: planted.overlapping_peaks(rng, (4, 80, 60), 5, noise=1e-3),
    "five collinear modes": lambda rng: planted.collinear(rng, 0.95, (8,) * 5, 4, noise=1e-3),
    "four modes on an offset": lambda rng: planted.offset(rng, 1e4, (15, 12, 14, 10)),
    "weak components, nonneg": lambda rng: planted.weak_components(rng, nonnegative=True),
    "rank 20 in 6x6x6x6": lambda rng: planted.plant(rng, [rng.standard_normal((6, 20)) for _ in range(4)]),
}


def fitted(problem, **options):
    return fc.cp(problem.tensor, problem.rank, constraints=fc.NonNegative() if problem.nonnegative else None, **options)


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning", "ignore::fastcpd.ConvergenceWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_nine_in_ten_are_solved(name):
    problems = [FAMILIES[name](np.random.default_rng([16, seed])) for seed in range(10)]
    assert sum(problem.is_solved_by(fitted(problem).model) for problem in problems) >= 9


@pytest.mark.parametrize("nonnegative", [False, True])
def test_overlapping_peaks_with_missing_cells(nonnegative):
    rng = np.random.default_rng(0)
    problem = planted.overlapping_peaks(rng, (20, 50, 30), 5, noise=0.005, nonnegative=nonnegative)
    problem.tensor[rng.random(problem.tensor.shape) < 0.2] = np.nan
    assert problem.is_solved_by(fitted(problem).model)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: planted.overlapping_peaks(rng, (25_000, 9, 10), 5, noise=0.002),
        lambda rng: planted.offset(rng, 1000, (6, 30_000, 7), 5, dtype="f4"),
        lambda rng: planted.plant(rng, [rng.random((n, 8)) for n in (5, 6, 40_000)], noise=1e-3),
    ],
    ids=["peaks", "offset", "high rank"],
)
def test_a_long_mode_gets_the_default_start(make):
    problem = make(np.random.default_rng(0))
    fit = fitted(problem, max_iter=60)
    assert fit.converged
    assert problem.is_solved_by(fit.model)


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning", "ignore::fastcpd.ConvergenceWarning")
def test_strassen_multiplies_in_seven_products():
    tensor = np.zeros((4, 4, 4))
    for i, j, k in itertools.product(range(2), repeat=3):
        tensor[2 * i + j, 2 * j + k, 2 * i + k] = 1
    assert sum(true_error(tensor, fc.cp(tensor, 7, rng=seed).model) < 1e-12 for seed in range(10)) >= 9


@pytest.mark.parametrize("seed", range(3))
def test_the_rank_of_data_on_an_offset(seed):
    assert fc.select_rank(planted.offset(np.random.default_rng(seed), 1000).tensor, range(1, 7)).rank == 4


@pytest.mark.parametrize("shape", [(30, 40, 20), (70, 90, 60)])
@pytest.mark.parametrize("init", ["auto", "svd"])
def test_float32_gets_the_answer_of_float64(shape, init):
    tensor = planted.overlapping_peaks(np.random.default_rng(0), shape, 5, noise=0.005, dtype="f4").tensor
    single, double = (fc.cp(each, 5, init=init) for each in (tensor, tensor.astype("f8")))
    assert (single.converged, single.model.weights.dtype) == (True, np.float32)
    assert true_error(tensor, single.model) == pytest.approx(double.rel_error, rel=1e-7)
    assert fc.match(single.model, double.model).score > 0.9999


def test_float32_data_is_not_copied_to_gain_digits():
    problem = planted.offset(np.random.default_rng(0), 300, (240, 230, 220), dtype="f4")
    peak, fit = peak_bytes(lambda: fitted(problem))
    assert problem.is_solved_by(fit.model)
    assert peak < problem.tensor.nbytes / 4
