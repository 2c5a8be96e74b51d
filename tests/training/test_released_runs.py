"""A run that version 0.1 saved goes on as it began, although its settings would mean something else in a new run."""

from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn

POINTS = np.random.default_rng(0).integers(-9, 9, (224, 4)).astype(np.float32)
LABELS = np.arange(224) % 3
# Version 0.1 wrote each sample after 2 steps with these settings, and reached this weight after 5.
RUNS = {
    "batch-norm": ({"class_weights": "0=3"}, 0.13708991),
    "bulyan": ({"aggregator": "bulyan", "faulty": 2, "batch_size": 176, "attack": "ipm"}, 0.12266713),
    "faulty": ({"faulty": 1}, 0.13352595),
}


def train(out, **settings):
    tl.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3))
    return tl.fit(model, (POINTS, LABELS), lr=0.1, out=out, quiet=True, **settings)


def first_weight(result):
    return result.model[0].weight[0, 0].item()


@pytest.mark.parametrize("name", RUNS)
def test_it_reaches_the_weights_that_its_own_version_reached(tmp_path, name):
    settings, wanted = RUNS[name]
    resumed = train(tmp_path, resume=Path(__file__).with_name("samples") / f"{name}-0.1.safetensors", steps=5)
    assert first_weight(resumed) == pytest.approx(wanted, abs=1e-6)
    assert first_weight(train(tmp_path, steps=5, **settings)) != pytest.approx(wanted, abs=1e-5)
