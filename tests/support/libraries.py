"""Array libraries and their devices, for tests. One that is not installed, or has no GPU here, is skipped."""

import contextlib
import os
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest

from fastcpd.devices import arrays

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of a GPU for itself
GPUS = "torch-cuda", "cupy", "jax-gpu"
LIBRARIES = "strict", "jax-cpu", "torch-cpu", *GPUS


class Library(NamedTuple):
    name: str
    put: Any

    def get(self, array):
        """The values of an array that must be this library's, and on its device."""
        like = self.put(np.ones(1))
        assert (type(array), array.device) == (type(like), like.device)
        return np.from_dlpack(array, device="cpu")


@contextlib.contextmanager
def opened(name):
    module, _, place = name.partition("-")
    xp = pytest.importorskip({"strict": "array_api_strict"}.get(module, module))
    if module == "strict":
        yield Library(name, lambda x: xp.asarray(x, device=xp.Device(place or "device1")))
    elif module == "cupy":
        yield Library(name, xp.asarray) if xp.is_available() else pytest.skip("no GPU")
    elif module == "torch":
        if place == "cuda" and not xp.cuda.is_available():
            pytest.skip("no GPU")
        yield Library(name, lambda x: xp.from_numpy(np.array(x)).to(place))
    else:
        if place == "gpu" and xp.default_backend() != "gpu":
            pytest.skip("no GPU")
        with xp.enable_x64(True):
            yield Library(name, lambda x: xp.device_put(x, xp.devices(place)[0]))


def as_if_on_a_device():
    """Arrays in host memory then take the path of those on a GPU."""
    return mock.patch.object(arrays, "in_host_memory", return_value=False)
