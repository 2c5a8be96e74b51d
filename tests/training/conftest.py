import pytest

from tests.training.workbench import Workbench


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """A folder to work in, with a small data set and a small model, and no way to the user's own data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORLITE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSORLITE_DATA", raising=False)
    monkeypatch.setattr("tensorlite.datasets.discovery.locating.EMNIST_PACKAGE_CACHE", str(tmp_path / "emnist"))
    return Workbench(capsys)
