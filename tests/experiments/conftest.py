import json
import shlex

import pytest

from tensorlite.store.metrics import Metrics
from tensorlite.training.config import Config
from tests.training.conftest import bench  # noqa: F401


@pytest.fixture
def record(bench):  # noqa: F811
    """Makes up a run in runs/, with an evaluation after every ten steps of two seconds each."""

    def make(accuracies, status="finished", **settings):
        config = Config.of(**settings)
        with Metrics("runs") as metrics:
            metrics.start(config.as_json(), model="letters", dataset="made", classes="ab")
            timing = {"batch_size": config.batch_size, "step_ms": 10, "lr": config.lr}
            steps = range(1, 10 * len(accuracies) + 1)
            metrics.log("steps", [{"step": s, "loss": 1 / s, "elapsed_s": 2 * s, **timing} for s in steps])
            scores = [{"step": 10 * i, "accuracy": a, "loss": 1 - a} for i, a in enumerate(accuracies, 1)]
            metrics.log("evaluations", [{"split": "test", "count": 100, **score} for score in scores])
            metrics.finish(status)

    return make


@pytest.fixture
def answer(bench):  # noqa: F811
    """What a command that must succeed prints."""

    def run(line, *words):
        outcome = bench.run(f"{line} {shlex.join(words)}")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out) if "--json" in line else outcome.out

    return run
