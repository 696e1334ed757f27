"""The public kernels on arrays of other libraries, and on complex ones, against `einsum`."""

import functools
import string

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from libraries import as_if_on_a_device, opened
from numpy.testing import assert_allclose, assert_array_equal

import fastcpd as fc

close = functools.partial(assert_allclose, rtol=1e-11, atol=1e-11)


def drawn(rng, shape, dtype=float):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def by_einsum(x, factors, mode):
    letters = string.ascii_lowercase[: x.ndim]
    others = [f"{letter}z" for letter in letters if letter != letters[mode]]
    return np.einsum(f"{letters},{','.join(others)}->{letters[mode]}z", x, *factors[:mode], *factors[mode + 1 :])


def check_every_kernel(put, get, dtype):
    rng = np.random.default_rng(0)
    x, weights, core = drawn(rng, (4, 5, 6), dtype), drawn(rng, 3, dtype), drawn(rng, (3, 3, 3), dtype)
    a, b, c = factors = [drawn(rng, (n, 3), dtype) for n in x.shape]
    there, sent = put(x), list(map(put, factors))
    for mode in range(3):
        close(get(fc.mttkrp(there, sent, mode)), by_einsum(x, factors, mode))
    close(get(fc.mttkrp(there, factors, 1, weights)), by_einsum(x, factors, 1) * weights)
    close(get(fc.mttkrp(tensor=there, factors=(put(weights), sent), mode=2)), by_einsum(x, factors, 2) * weights)
    close(get(fc.mode_dot(there, put(b.T), 1)), np.einsum("ijk,jr->irk", x, b))
    close(get(fc.mode_dot(there, a[:, 0], 0)), np.einsum("ijk,i->jk", x, a[:, 0]))
    close(get(fc.multi_mode_dot(there, sent, transpose=True)), np.einsum("ijk,ip,jq,kr->pqr", x, a, b, c))
    close(get(fc.multi_mode_dot(there, [put(f[:, 0]) for f in factors])), by_einsum(x, factors, 0)[:, 0] @ a[:, 0])
    close(get(fc.outer([put(f[:, 0]) for f in factors])), np.einsum("i,j,k", a[:, 0], b[:, 0], c[:, 0]))
    close(get(fc.kron(sent[:2])), np.kron(a, b))
    close(get(fc.khatri_rao(sent[:2], put(weights))), np.einsum("ir,jr,r->ijr", a, b, weights).reshape(-1, 3))
    close(get(fc.khatri_rao_except([*sent[:2], None], 2)), np.einsum("ir,jr->jir", a, b).reshape(-1, 3))
    whole, tucker = np.einsum("r,ir,jr,kr->ijk", weights, *factors), np.einsum("pqr,ip,jq,kr->ijk", core, *factors)
    for model, truth in (fc.CPModel(put(weights), sent), whole), (fc.TuckerModel(put(core), sent), tucker):
        close(get(fc.to_tensor(model)), truth)
        close(get(fc.predict(model, put(np.array([[3, 0, 5], [1, 2, 3]])))), truth[[3, 1], [0, 2], [5, 3]])
        close(get(fc.mttkrp(model, sent, 1)), by_einsum(truth, factors, 1))
    for order in "FC":
        matrix = fc.unfold(there, 1, order)
        assert_array_equal(get(matrix), np.moveaxis(x, 1, 0).reshape(5, -1, order=order))
        assert_array_equal(get(fc.fold(matrix, 1, x.shape, order)), x)


@pytest.mark.parametrize("dtype", [float, complex])
def test_kernels_answer_on_the_device_that_they_were_given(library, dtype):
    check_every_kernel(library.put, library.get, dtype)


@pytest.mark.parametrize("name", ["strict-CPU_DEVICE", "jax-cpu", "torch-cpu"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_kernels_answer_in_the_library_of_arrays_in_host_memory(name, dtype):
    with opened(name) as library:
        check_every_kernel(library.put, library.get, dtype)


def test_kernels_take_complex_numpy_arrays():
    check_every_kernel(np.asarray, np.asarray, complex)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([1, 2, 3, 7, 70]), min_size=2, max_size=4).filter(lambda shape: np.prod(shape) < 20_000),
    st.sampled_from([1, 3, 20]),
    st.integers(0, 1 << 30),
)
def test_products_hold_for_any_shape_layout_and_size_of_box(small_boxes, shape, rank, seed):
    rng = np.random.default_rng(seed)
    step = int(rng.integers(1, 3))
    x = drawn(rng, [*shape[:-1], step * shape[-1]], rng.choice(["D", "d"]))[..., ::step]
    x = x.transpose(rng.permutation(len(shape)))
    factors = [drawn(rng, (n, rank), complex) for n in x.shape]
    for mode in range(x.ndim):
        close(fc.mttkrp(x, factors, mode), by_einsum(x, factors, mode))
    modes, truth = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist(), x
    for mode in modes:
        truth = np.moveaxis(np.tensordot(truth, factors[mode][:, :4], (mode, 0)), -1, mode)
    close(fc.multi_mode_dot(x, [factors[mode][:, :4] for mode in modes], modes, True), truth)


@pytest.mark.parametrize(
    ("tensor", "factor", "result"),
    [("f", "f", "f"), ("f", "d", "d"), ("i", "f", "d"), ("F", "f", "F"), ("f", "D", "D")],
)
def test_the_precision_is_that_of_the_numpy_kernels(library, tensor, factor, result):
    x = np.arange(24).reshape(2, 3, 4).astype(tensor)
    factors = [np.ones((n, 2), factor) for n in x.shape]
    product = library.get(fc.mttkrp(library.put(x), list(map(library.put, factors)), 0))
    assert product.dtype == result
    assert_array_equal(product, by_einsum(x, factors, 0))


def test_complex_results_go_to_out():
    x, out = np.full((2, 3), 1j), np.empty((2, 1), complex)
    assert fc.mttkrp(x, [None, np.full((3, 1), 1j)], 0, out=out) is out
    assert_array_equal(out, [[-3], [-3]])  # so nothing was conjugated


def test_float32_products_keep_their_digits_whatever_the_library_is_set_to(library):
    rng = np.random.default_rng(0)
    x = drawn(rng, (128, 256, 256), "f")
    factors = [drawn(rng, (n, 16), "f") for n in x.shape]
    if library.name.startswith("torch"):
        torch = pytest.importorskip("torch")
        torch.set_float32_matmul_precision("medium")
        try:
            with torch.autocast(library.name[6:]):
                product = fc.mttkrp(library.put(x), factors, 0)
            assert torch.get_float32_matmul_precision() == "medium"
        finally:
            torch.set_float32_matmul_precision("highest")
    else:  # JAX rounds to TF32 by default, and CuPy does if CUPY_TF32 is set
        product = fc.mttkrp(library.put(x), factors, 0)
    truth = fc.mttkrp(x.astype(float), factors, 0)
    assert np.linalg.norm(library.get(product) - truth) < 2e-6 * np.linalg.norm(truth)


def test_nothing_is_moved_silently(strict, tmp_path):
    x, matrix = np.ones((2, 3)), np.ones((3, 1))
    with opened("strict-device2") as other, pytest.raises(TypeError, match=r"device2.*device1.*move them to one"):
        fc.mttkrp(strict.put(x), [None, other.put(matrix)], 0)
    with pytest.raises(TypeError, match=r"device1.*move them to one"):
        fc.mttkrp(x, [None, strict.put(matrix)], 0)
    with pytest.raises(TypeError, match="needs real matrices in host memory"):
        fc.mttkrp(fc.COO.from_dense(x), [None, strict.put(matrix)], 0)
    with pytest.raises(TypeError, match=r"out cannot be used with arrays on .*device1"):
        fc.mttkrp(strict.put(x), [None, matrix], 0, out=np.empty((2, 1)))
    for call in fc.COO.from_dense, functools.partial(fc.write_tensor, tmp_path / "x.npy"):
        with pytest.raises(TypeError, match=r"in host memory for this call, but is .* on .*device1"):
            call(strict.put(x))


def test_shapes_are_checked_as_on_the_host(strict):
    with pytest.raises(ValueError, match=r"factors\[1\] has 4 rows, but mode 1 of tensor has length 3"):
        fc.mttkrp(strict.put(np.ones((2, 3))), [None, strict.put(np.ones((4, 1)))], 0)
    with pytest.raises(ValueError, match="tensor is empty"):
        fc.mode_dot(strict.put(np.ones((0, 3))), np.ones(3), 1)


def test_a_labelled_array_is_not_moved_either(strict, tmp_path):
    x = np.arange(6.0).reshape(2, 3)
    labelled = xr.DataArray(strict.put(x))
    assert_array_equal(strict.get(fc.unfold(labelled, 1)), x.T)
    assert_array_equal(strict.get(fc.fold(labelled, 1, (3, 2))), x.T)
    for call in fc.COO.from_dense, functools.partial(fc.write_tensor, tmp_path / "x.npy"):
        with pytest.raises(TypeError, match=r"in host memory for this call, but is an array on .*device1"):
            call(labelled)


@pytest.mark.parametrize(("matrix", "weight", "result"), [("f", "d", "f"), ("F", "d", "F"), ("f", "D", "F")])
def test_weights_do_not_change_the_precision(strict, matrix, weight, result):
    a, weights = strict.put(np.ones((2, 2), matrix)), np.ones(2, weight)
    for product in fc.khatri_rao([a, a], weights), fc.mttkrp(a, [a, a], 0, weights):
        assert strict.get(product).dtype == result


def test_float64_results_are_not_rounded_in_the_default_mode_of_jax():
    jnp = pytest.importorskip("jax.numpy")
    product = fc.mttkrp(jnp.ones((2, 1), "f"), [None, np.full((1, 1), 0.1)], 0)
    assert np.asarray(product).tolist() == [[0.1], [0.1]]


def test_traced_jax_arrays_are_refused_by_name():
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match="tensor is being traced"):
        jax.jit(lambda x: fc.unfold(x, 0))(np.ones((2, 3)))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pytorch_tensors_that_are_not_plain_arrays_are_refused_by_name():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 3)
    kinds = {
        "MaskedTensor": torch.masked.masked_tensor(x, x > 0),
        "meta": x.to("meta"),
        "nested": torch.nested.nested_tensor([x, x]),
    }
    for kind, tensor in kinds.items():
        with pytest.raises(TypeError, match=f"tensor must be a plain tensor, but is (a )?{kind}"):
            fc.cp(tensor, 1)


def test_factors_may_be_a_pytorch_parameter_list():
    torch = pytest.importorskip("torch")
    factors = torch.nn.ParameterList([torch.ones(2, 1), torch.ones(3, 1)])
    assert type(fc.khatri_rao(factors)) is type(fc.to_tensor((None, factors))) is torch.Tensor


def test_pytorch_products_still_follow_its_general_precision_afterwards(monkeypatch):
    torch = pytest.importorskip("torch")
    matmul = torch.backends.mkldnn.matmul
    matmul.fp32_precision = "none"
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with as_if_on_a_device():
        fc.unfold(torch.ones(2, 3), 0)
    assert matmul.fp32_precision == "tf32"
    torch.backends.fp32_precision = "ieee"
    assert matmul.fp32_precision == "ieee"
