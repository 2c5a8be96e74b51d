"""Shards that run without Python, and gradients kept as factors, against the plain way of doing each."""

from dataclasses import replace

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.compiler.passes import hoisting
from tensorlite.cpu.runtime import callbacks
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.cpu.tuned.factors import Factors
from tensorlite.errors import ShapeError
from tensorlite.nn import functional as F
from tensorlite.parallel.network import Network
from tensorlite.training.steps.feeding import Batch

IMAGES = np.random.default_rng(0).integers(256, size=(45, 3, 10, 10), dtype=np.uint8)
LABELS = np.arange(45) % 3
AUGMENTED = {"augment": "affine+elastic+stroke", "mut_on_learn": True}


class Net(nn.Module):
    def __init__(self):
        self.conv, self.norm, self.unused = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(2, 2)
        self.wide, self.twice, self.head = nn.Linear(128, 50), nn.Linear(50, 50), nn.Linear(50, 3)

    def forward(self, x):
        x = F.dropout(F.relu(self.norm(F.max_pool2d(self.conv(x), 2))).flatten(1), 0.2, self.training)
        return self.head(self.twice(F.relu(self.twice(F.relu(self.wide(x))))))


@pytest.fixture
def train(tmp_path):
    def run(inputs=IMAGES, **settings):
        tl.manual_seed(0)
        settings = {"adam": True, "batch_size": 12, "shards": 3, "steps": 8, "holdout": 4, "threads": 2, **settings}
        result = tl.fit(Net(), (inputs, LABELS), out=tmp_path, quiet=True, **settings)
        return {name: value.tobytes() for name, value in result.model.state_dict().items()}

    return run


@pytest.mark.parametrize(("inputs", "settings"), [(IMAGES, AUGMENTED), (IMAGES / 255, {})])
def test_bound_shards_need_no_python_and_are_fed_what_the_feed_gives(train, monkeypatch, inputs, settings):
    def feed_by_hand(batch, first, stop):
        def fill():
            batch.inputs[first:stop] = replace(batch.examples, rows=None).take(
                batch.rows[first:stop], int(batch.key[0]), first
            )[0]

        return [Callback(fill).bind()]

    with monkeypatch.context() as patch:
        patch.setattr(callbacks, "_callbacks", {})
        bound = train(inputs, **settings)
        assert all(callback.guarded for callback in callbacks._callbacks.values())
    monkeypatch.setattr(Batch, "calls", feed_by_hand)
    assert bound == train(inputs, **settings)


def test_only_a_wide_layer_that_is_used_once_is_factored_and_no_bit_changes(train, monkeypatch):
    factored = Network(Net()).factors(np.zeros((4, 3, 10, 10), np.float32), LABELS[:4])
    assert [factors for _, factors in factored] == [Factors(rank=4, outputs=50, inputs=128)]
    weights = train(clip_norm=1), train()
    monkeypatch.setattr(Factors, "worthwhile", False)
    assert weights == (train(clip_norm=1), train())


def test_work_on_the_weights_alone_is_done_once_a_step_and_no_bit_changes(train, monkeypatch):
    network, shard = Network(Net()), (np.zeros((4, 3, 10, 10), np.float32), LABELS[:4])
    assert network.bind_beforehand(*shard)
    hoisted = train()
    monkeypatch.setattr(hoisting, "MOST_BYTES", 0)
    assert not Network(Net()).bind_beforehand(*shard)
    assert train() == hoisted


def test_a_label_out_of_range_is_refused_by_a_bound_shard(tmp_path):
    data, loss = (np.ones((8, 2), np.float32), np.arange(8)), lambda y, labels: F.cross_entropy(y, labels)
    with pytest.raises(ShapeError, match="label must be from 0 to 6, and one is 7"):
        tl.fit(nn.Linear(2, 7), data, loss=loss, steps=1, shards=4, threads=2, out=tmp_path, quiet=True)


def test_augmentation_stops_at_its_share_of_the_run(train, tmp_path):
    train(steps=4, **AUGMENTED)
    switched_by_hand = train(resume=tmp_path / "1", augment="none")
    assert train(augment_until=0.5, **AUGMENTED) == switched_by_hand != train(**AUGMENTED)
