import pytest
from libraries import LIBRARIES, as_if_on_a_device, opened

from fastcpd.storage.device import tensor


@pytest.fixture(params=LIBRARIES)
def library(request):
    with opened(request.param) as found, as_if_on_a_device():
        yield found


@pytest.fixture
def strict():
    """Its device refuses every transfer but an explicit one. Nothing is patched."""
    with opened("strict") as found:
        yield found


@pytest.fixture
def small_boxes(monkeypatch):
    """A small tensor is then cut up as a large one is."""
    monkeypatch.setattr(tensor, "_LEAST_BYTES", 1024)
