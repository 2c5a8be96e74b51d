import json
from collections import Counter

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.training.listeners.profiling import Profile

DATA = np.random.default_rng(0).integers(256, size=(64, 1, 28, 28), dtype=np.uint8), np.arange(64) % 4


def test_a_profile_names_ops_and_phases_and_changes_no_weight(tmp_path, capsys):
    plain = tl.fit("letters", DATA, steps=3, auto=False, threads=2, out=tmp_path, quiet=True)
    timed = tl.fit(
        "letters", DATA, steps=3, auto=False, threads=2, out=tmp_path, profile=True, trace=str(tmp_path / "trace.json")
    )
    assert all(
        np.array_equal(value, plain.model.state_dict()[name]) for name, value in timed.model.state_dict().items()
    )
    printed = capsys.readouterr().err
    for name in ("conv2d+bias+max_pool2d backward", "GFLOP/s", "sgemm", "reducing and updating", "logging", "waiting"):
        assert name in printed
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert sum(span["name"] == "computing shards" for span in spans) == 3 * 4
    assert all(span["tid"] in (0, 1) and span["dur"] >= 0 for span in spans)


def test_a_trace_that_cannot_be_written_is_refused_before_training(tmp_path):
    with pytest.raises(tl.TensorliteError, match="`trace` cannot write"):
        tl.fit("letters", DATA, steps=1, out=tmp_path, quiet=True, trace=str(tmp_path / "absent" / "trace.json"))


def test_every_shard_is_credited_with_its_products_though_the_filters_are_transformed_once(tmp_path, monkeypatch):
    work = Counter()
    monkeypatch.setattr(Profile, "op", lambda self, name, count, start, end: work.update({name: count}))
    model = nn.Sequential(nn.Conv2d(1, 32, 1), nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(32 * 26 * 26, 4))
    tl.fit(model, DATA, steps=1, threads=1, out=tmp_path, quiet=True, profile=True)
    forward = sum(count for name, count in work.items() if "conv2d" in name and "backward" not in name)
    assert forward == 64 * 32 * (28 * 28 + 26 * 26 * 32 * 9)
