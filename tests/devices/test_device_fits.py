"""Fits and diagnostics of tensors on a device, against the same calls on NumPy arrays."""

import functools
import pickle

import numpy as np
import pytest
from libraries import GPUS, as_if_on_a_device, opened
from numpy.testing import assert_allclose, assert_array_equal
from support import peak_bytes

import fastcpd as fc
from fastcpd import solvers
from fastcpd.devices.arrays import Device

close = functools.partial(assert_allclose, rtol=1e-9, atol=1e-9)
TEN_SWEEPS = {"tol": 0, "max_iter": 10}


def planted(shape, rank=3, noise=0.05, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    truth = None, [rng.random((n, rank)) ** 2 for n in shape]
    x = fc.to_tensor(truth)
    x += noise * x.std() * rng.standard_normal(shape)
    x[rng.random(shape) < missing] = np.nan
    return x, truth


def assert_same_fit(fit, expected):
    for ours, theirs in zip([fit.model[0], *fit.model[1]], [expected.model[0], *expected.model[1]], strict=True):
        assert type(ours) is np.ndarray
        close(ours, theirs)
    close(fit.history, expected.history)
    close(fit.rel_error, expected.rel_error)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("shape", [(12, 11, 70), (6, 5, 7, 8)])
def test_ten_sweeps_equal_those_on_the_host(library, shape, missing):
    x, start = planted(shape, missing=missing)[0], planted(shape, seed=1)[1]
    assert_same_fit(fc.cp(library.put(x), 3, init=start, **TEN_SWEEPS), fc.cp(x, 3, init=start, **TEN_SWEEPS))
    # With a spare component it is still moving. Once it has converged, rounding decides which sweep is the best.
    assert_same_fit(fc.tucker(library.put(x), 4, **TEN_SWEEPS), fc.tucker(x, 4, **TEN_SWEEPS))


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    "options",
    [
        {"constraints": fc.NonNegative()},
        {"constraints": fc.Simplex()},
        {"constraints": {...: fc.Ridge(0.1), 1: fc.Smooth(0.5)}},
        {"init": "svd"},
        {"observed": np.arange(70).reshape(1, 10, 7) % 9 > 0},
    ],
)
def test_every_option_works_unchanged_box_by_box(strict, small_boxes, options, missing):
    x, options = planted((9, 10, 7), missing=missing)[0], {"init": "random", **options, **TEN_SWEEPS}
    assert_same_fit(fc.cp(strict.put(x), 3, **options), fc.cp(x, 3, **options))


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("ranks", [(3, 2, 4), (None, 3, 3), (2, None, None)])
def test_tucker_works_box_by_box(strict, small_boxes, ranks, missing):
    x = planted((9, 10, 7), noise=3, missing=missing)[0]  # so noisy that the tenth sweep still gains
    assert_same_fit(fc.tucker(strict.put(x), ranks, **TEN_SWEEPS), fc.tucker(x, ranks, **TEN_SWEEPS))


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("name", ["torch-cpu", "torch-cuda", "cupy"])
def test_a_transposed_or_sliced_tensor_is_read_in_place(name, missing, small_boxes):
    x = planted((9, 10, 14), missing=missing)[0]
    with opened(name) as library, as_if_on_a_device():
        for view in (lambda x: x.swapaxes(0, 2).swapaxes(0, 1)), (lambda x: x[1:, :, ::2]):
            known = np.random.default_rng(0).random(view(x).shape[1:])[None] > 0.1 if missing else None
            for call in fc.cp, fc.tucker:
                fit = functools.partial(call, init="random", observed=known, **TEN_SWEEPS)
                assert_same_fit(fit(view(library.put(x)), 3), fit(view(x), 3))


def test_row_grams_of_a_long_mode_come_in_ranges(strict, monkeypatch):
    monkeypatch.setattr("fastcpd.storage.row_grams.RANGE_BYTES", 1)
    x = planted((150, 4, 70), missing=0.2)[0]
    assert_same_fit(fc.cp(strict.put(x), 3, init="random", **TEN_SWEEPS), fc.cp(x, 3, init="random", **TEN_SWEEPS))


@pytest.mark.parametrize(("dtype", "missing"), [("d", 0), ("f", 0), ("d", 0.2)])
def test_the_default_fit_finds_the_components(library, dtype, missing):
    x, truth = planted((70, 64, 60), noise=0.01, missing=missing)
    fit = fc.cp(library.put(x.astype(dtype)), 3)
    assert fit.converged
    assert fit.model.weights.dtype == dtype
    assert fc.match(fit, truth).score > 0.999
    assert_allclose(fit.rel_error, fc.cp(x, 3).rel_error, rtol=1e-4)


def test_later_calls_use_the_mask_that_the_fit_was_given(library):
    x, _ = planted((9, 10, 7), missing=0.1)
    known = np.random.default_rng(1).random((1, 10, 7)) > 0.2
    x[:, ~known[0]] = np.inf
    there = library.put(x)
    fit = pickle.loads(pickle.dumps(fc.cp(there, 3, observed=library.put(known))))
    close(library.get(fc.impute(fit, there)), fc.impute(fit, x))
    close(fc.project(fit, there).scores, fc.project(fit, x).scores)
    close(fc.project(fit, there).rel_error, fc.project(fit, x).rel_error)
    close(fc.core_consistency(there, fit), fc.core_consistency(x, fit))
    close(fc.outliers(fit, there, 1).excess, fc.outliers(fit, x, 1).excess)
    tucker = fc.tucker(there, 2, observed=known, **TEN_SWEEPS)
    close(library.get(fc.impute(tucker, there)), fc.impute(tucker, x))


@pytest.mark.parametrize("masked", [False, True])
def test_select_rank_holds_out_the_same_cells_as_on_the_host(strict, masked):
    x, _ = planted((12, 11, 10), rank=2, missing=0.1 * masked)
    options = {"observed": np.arange(110).reshape(1, 11, 10) % 7 > 0 if masked else None, "n_starts": 2}
    assert fc.select_rank(strict.put(x), [1, 2, 3], **options).rank == 2
    with pytest.warns(fc.WeakEvidenceWarning):  # with a tolerance, the two paths may stop at different sweeps
        scan, expected = (fc.select_rank(each, [1, 2, 3], **options, **TEN_SWEEPS) for each in (strict.put(x), x))
    close(scan.table["held_out_error"], expected.table["held_out_error"])


def test_a_device_without_float64_fits_in_float32():
    x, truth = planted((20, 18, 16), noise=0.01)
    with opened("strict-no_float64") as library:
        for values in x.astype("f"), (1000 * x).astype(np.int16):
            fit = fc.cp(library.put(values), 3)
            assert fit.model.weights.dtype == np.float32
            assert fc.match(fit, truth).score > 0.999
            assert fc.core_consistency(library.put(values), fit) > 99


@pytest.mark.parametrize(("dtype", "size"), [("d", 1e200), ("d", 1e-200), ("f", 1e25), ("f", 1e-25)])
def test_extreme_units_are_rescaled_on_the_way(library, dtype, size):
    x, truth = planted((9, 10, 7), noise=0)
    fit = fc.cp(library.put((x * size).astype(dtype)), 3)
    assert fit.rel_error < 1e-4
    assert fc.match((None, fit.model.factors), truth).score > 0.999


@pytest.mark.parametrize("call", [fc.cp, fc.tucker])
def test_a_sweep_moves_a_few_times_the_factors_and_no_more(strict, monkeypatch, call):
    x, moved, marks = planted((100, 90, 80), rank=4)[0], [], []

    def counted(copy):
        return lambda self, array, *rest: moved.append(array.size) or copy(self, array, *rest)

    monkeypatch.setattr(Device, "put", counted(Device.put))
    monkeypatch.setattr(Device, "get", counted(Device.get))
    call(strict.put(x), 4, init="random", callback=lambda _: marks.append(sum(moved)), **TEN_SWEEPS)
    factors = 4 * sum(x.shape)
    assert factors <= np.diff(marks).min() <= np.diff(marks).max() <= (3 if call is fc.cp else 12) * factors
    assert max(moved) < x.size / 100


def device_peak(name, call):
    if name == "strict":
        return peak_bytes(call)[0]
    torch = pytest.importorskip("torch")
    call()  # which sets up the library's own workspace
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.filterwarnings("ignore::fastcpd.DegeneracyWarning")
@pytest.mark.parametrize("name", ["strict", "torch-cuda"])
@pytest.mark.parametrize(
    ("shape", "dtype", "missing"),
    [((250, 250, 200), "d", 0), ((25, 40, 25_000), "f", 0.1)],
)
def test_a_fit_of_100_megabytes_takes_under_half_as_much_again(name, shape, dtype, missing):
    x = planted(shape, missing=missing)[0].astype(dtype)
    with opened(name) as library:
        there = library.put(x)
        for call in fc.cp, fc.tucker:
            fit = functools.partial(call, there, 5, max_iter=1, tol=0, init="random" if missing else "svd")
            assert device_peak(name, fit) < 0.5 * x.nbytes


def test_what_a_device_cannot_do_is_refused_by_name(strict):
    x = strict.put(np.ones((3, 4, 5)))
    with pytest.raises(TypeError, match=r"device1.* does not support entry_weights"):
        fc.cp(x, 1, entry_weights=np.ones((3, 4, 5)))
    with pytest.raises(TypeError, match=r"device1.* does not support any loss but the Gaussian"):
        fc.cp(x, 1, loss="poisson")
    with pytest.raises(TypeError, match=r"observed must be .* in host memory"):
        fc.cp(np.ones((3, 4, 5)), 1, observed=x)
    with pytest.raises(ValueError, match=r"observed has shape \(3, 4\)"):
        fc.cp(x, 1, observed=strict.put(np.ones((3, 4), bool)))


def test_the_first_infinite_cell_is_named(library, small_boxes):
    x = np.ones((8, 9, 10))
    x[5, 2, 3], x[7, 0, 0] = -np.inf, np.inf
    with pytest.raises(ValueError, match=r"tensor has -inf at index \(5, 2, 3\)"):
        fc.cp(library.put(x), 1)


@pytest.mark.parametrize("name", ["strict-CPU_DEVICE", "jax-cpu", "torch-cpu"])
def test_an_array_in_host_memory_goes_to_the_numba_kernels_with_no_copy(name):
    x = planted((9, 10, 7), missing=0.1)[0]
    with opened(name) as library:
        there = library.put(x)
        assert np.shares_memory(solvers.Problem(there, 3).data.tensor, library.get(there))
        fit = fc.cp(there, 3)
        assert_array_equal(fit.model.factors[0], fc.cp(x, 3).model.factors[0])
        assert_array_equal(library.get(fc.impute(fit, there)), fc.impute(fit, x))


@pytest.mark.parametrize("name", ["torch-cpu", "torch-cuda"])
def test_pytorch_tensors_may_record_gradients_be_narrow_or_be_lazily_conjugated(name):
    x = planted((9, 10, 7))[0]
    with opened(name) as library:
        there, start = (
            library.put(x).requires_grad_(),
            [library.put(f).requires_grad_() for f in planted(x.shape)[1][1]],
        )
        fit = functools.partial(fc.cp, rank=3, **TEN_SWEEPS)
        assert_same_fit(fit(there, init=(None, start)), fit(x, init=planted(x.shape)[1]))
        assert not fc.mttkrp(there, start, 0).requires_grad
        rounded = there.detach().bfloat16()
        assert_allclose(fit(rounded).rel_error, fit(rounded.float().cpu().numpy()).rel_error, rtol=1e-3)
        close(library.get(fc.mode_dot(library.put(1j * x).conj(), np.ones(9), 0)), -1j * x.sum(axis=0))


@pytest.mark.parametrize("name", GPUS)
def test_too_little_memory_gets_a_clear_error(name):
    with opened(name) as library, pytest.raises(MemoryError, match="has too little free memory"):
        fc.outer([library.put(np.ones(10_000))] * 3)


def test_fixed_values_may_lie_on_the_device(strict):
    x, (_, factors) = planted((9, 10, 7))
    fit = fc.cp(strict.put(x), 3, constraints={1: fc.Fixed(strict.put(factors[1]))})
    np.testing.assert_array_equal(fit.model.factors[1], factors[1])
