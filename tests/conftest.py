import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No deadline, since a first example may compile.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def data_folder():
    if "FASTCPD_DATA" not in os.environ:
        pytest.skip("FASTCPD_DATA is not set")
    return Path(os.environ["FASTCPD_DATA"]).resolve()


@pytest.fixture
def amino_path(data_folder):
    return data_folder / "dense" / "amino.npy"
