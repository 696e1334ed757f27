"""An optional package that is absent or too old gets an error that names the version to install."""

import importlib
import sys

import pytest


@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.parametrize(
    ("ours", "package", "old", "needed"),
    [
        ("fastcpd.data.chunked.dask", "dask", "2024.12.1", "2025.1"),
        ("fastcpd.compat.pyttb", "pyttb", "1.8.1", "1.8.2"),
        ("fastcpd.compat.tensorly", "tensorly", "0.7.0", "0.8"),
    ],
)
def test_the_error_names_the_version(ours, package, old, needed, absent, monkeypatch):
    importlib.import_module(ours)
    monkeypatch.delitem(sys.modules, ours)
    if absent:
        monkeypatch.setitem(sys.modules, "dask.task_spec" if package == "dask" else package, None)
    else:
        monkeypatch.setattr(sys.modules[package], "__version__", old)
    with pytest.raises(ImportError, match=f'needs {package} {needed} or later .* pip install "{package}>={needed}"'):
        importlib.import_module(ours)
