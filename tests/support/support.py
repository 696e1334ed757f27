"""Inputs and comparisons that several test files share."""

import contextlib
import os
import subprocess
import sys
import textwrap
import tracemalloc
from unittest import mock

import numpy as np
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from fastcpd.kernels.dense import permute
from fastcpd.runtime import threads
from fastcpd.storage import dense

LAYOUTS = ["C", "F", "permuted", "strided", "reversed"]
layouts = st.sampled_from(LAYOUTS)
floats = st.sampled_from([np.float64, np.float32])
ranks = st.integers(1, 9) | st.integers(10, 70)
generators = st.integers(0, 2**32).map(np.random.default_rng)
part_counts = st.sampled_from([1, 2, 3, 16])


@st.composite
def shapes(draw, least_order=2, most_order=6, most_size=600):
    shape = []
    for _ in range(draw(st.integers(least_order, most_order))):
        room = most_size // max(1, int(np.prod(shape)))
        shape.append(draw(st.integers(1, min(room, 5)) | st.integers(1, min(room, 40))))
    return tuple(draw(st.permutations(shape)))


def in_layout(array, layout):
    """The same values, laid out another way in memory."""
    if layout in ("C", "F"):
        return np.array(array, order=layout)
    if layout == "permuted":
        return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    view = np.zeros([n + 1 for n in array.shape[:-1]] + [2 * array.shape[-1]], array.dtype)
    view = view[(*[slice(1, None)] * (array.ndim - 1), slice(None, None, 2))]
    view[...] = array
    return view


def draw_array(rng, shape, dtype=np.float64, layout="C"):
    return in_layout(rng.standard_normal(shape).astype(dtype), layout)


def draw_factors(rng, shape, rank, dtype=np.float64):
    return [draw_array(rng, (length, rank), dtype, rng.choice(LAYOUTS)) for length in shape]


@contextlib.contextmanager
def as_if_large(parts):
    """Send small inputs down the paths of large ones, cut into `parts` that run in turn."""
    with (
        mock.patch.multiple(threads, GRAIN=1, thread_count=lambda: parts, run_in_pool=lambda *_: False),
        mock.patch.object(dense, "_SMALL", 0),
        mock.patch.object(permute, "_SMALL", 2),
    ):
        yield


def assert_close(found, expected, dtype=np.float64):
    """Equal to rounding, in the given dtype."""
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    bound = 200 * np.finfo(dtype).eps * max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, equal_nan=False)


def full(model):
    """A CP model's tensor in float64, by NumPy alone."""
    weights, factors = model
    operands = [item for mode, factor in enumerate(factors) for item in (factor.astype(np.float64), [mode + 1, 0])]
    return np.einsum(weights.astype(np.float64), [0], *operands, range(1, len(factors) + 1))


def true_error(tensor, model):
    tensor = np.asarray(tensor, np.float64)
    return np.linalg.norm(tensor - full(model)) / np.linalg.norm(tensor)


def assert_same_fit(found, expected):
    """The same iterates, to 1e-9."""
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-9)
    np.testing.assert_allclose(found.rel_error, expected.rel_error, rtol=1e-9)
    np.testing.assert_allclose(found.model.weights, expected.model.weights, rtol=1e-9)
    for ours, theirs in zip(found.model.factors, expected.model.factors, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max(), equal_nan=False)


def planted(shape, rank, seed=0, noise=0.0, signed=False):
    rng = np.random.default_rng(seed)
    draw = rng.standard_normal if signed else rng.random
    tensor = full((np.ones(rank), [draw((length, rank)) for length in shape]))
    return tensor + noise * np.sqrt(np.mean(tensor**2)) * rng.standard_normal(shape)


def peak_bytes(call):
    call()  # compiling allocates too
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def blas_threads():
    """GenTen's own BLAS, which other tests may have loaded, is built without threads."""
    pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    return {pool["num_threads"] for pool in pools if pool.get("threading_layer") != "disabled"}


def start_python(*arguments, cwd=None, **environment):
    command = [sys.executable, *(textwrap.dedent(str(argument)) for argument in arguments)]
    env = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def python_output(*arguments, **options):
    done = finish(start_python(*arguments, **options))
    assert done.returncode == 0, done.stderr
    return done.stdout
