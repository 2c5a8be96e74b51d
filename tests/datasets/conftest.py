import pytest


@pytest.fixture(autouse=True)
def private_places(tmp_path_factory, monkeypatch):
    """No test sees the user's data or cache, and a download without a server of its own goes nowhere."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TENSORLITE_CACHE", str(home / "cache"))
    monkeypatch.setenv("TENSORLITE_EMNIST_URL", "nowhere")
    monkeypatch.delenv("TENSORLITE_DATA", raising=False)
    monkeypatch.setattr("tensorlite.datasets.discovery.locating.EMNIST_PACKAGE_CACHE", str(home / "emnist"))
    monkeypatch.chdir(home)
    return home
