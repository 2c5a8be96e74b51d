import tomllib
from importlib import resources

import numpy as np
import pytest

from tensorlite.datasets.synthetic import draw_round
from tensorlite.inference.predictor import load


@pytest.fixture(scope="session")
def shipped():
    return load(None)


@pytest.fixture(scope="session")
def drawn():
    """260 synthetic letters (n, 1, 28, 28), and their labels."""
    strokes = tomllib.loads(resources.files("tensorlite.data").joinpath("letters.toml").read_text(encoding="utf-8"))
    return draw_round(strokes, 10, np.random.default_rng(0))


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLITE_CACHE", str(tmp_path / "cache"))
