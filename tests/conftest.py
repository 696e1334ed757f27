import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No deadline, since a first example may compile.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Padding decides a test's memory, and how work is cut into blocks and parts."""
    for item in items:
        test = getattr(item, "function", None)
        test = test.hypothesis.inner_test if hasattr(test, "hypothesis") else test
        names = set(test.__code__.co_names) if test else set()
        if names & {"peak_bytes", "as_if_large"} or item.path.name in ("test_schedule.py", "test_contractions.py"):
            item.add_marker("width")


@pytest.fixture
def data_folder():
    if "FASTCPD_DATA" not in os.environ:
        pytest.skip("FASTCPD_DATA is not set")
    return Path(os.environ["FASTCPD_DATA"]).resolve()


@pytest.fixture
def amino_path(data_folder):
    return data_folder / "dense" / "amino.npy"
