"""With given shards too, a step follows the gradient of the loss on the whole batch, and keeps the buffers."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F
from tensorlite.nn.losses import with_all_counted
from tensorlite.parallel import cutting
from tensorlite.parallel.network import Network
from tests.training.workbench import bars

POINTS = np.random.default_rng(0).standard_normal((23, 4), np.float32)
LABELS = np.array([0] * 17 + [1, 1, 1, 2, 2, 2])
WEIGHT = np.array([0.1, 1, 5], np.float32)


def small():
    tl.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def weights(model):
    return np.concatenate([p.numpy().ravel() for p in model.parameters()])


@pytest.fixture
def fit(tmp_path):
    def run(model, count=23, **settings):
        settings = {"steps": 1, "lr": 1.0, "momentum": 0, "batch_size": 23, "shards": 7, "quiet": True} | settings
        return tl.fit(model, (POINTS[:count], LABELS[:count]), out=tmp_path, **settings)

    return run


def one_hot(labels):
    return (labels[:, None] == np.arange(3)).astype(np.float32)


MEANS = {
    "cross-entropy": lambda y, t: F.cross_entropy(y, t, label_smoothing=0.1),
    "nll": lambda y, t: F.nll_loss(F.log_softmax(y, 1), t),
    "sum of means": lambda y, t: F.mse_loss(y, one_hot(t)) / 3 + 2 * tl.abs(y[:, 0]).mean(),
    "bce": lambda y, t: F.binary_cross_entropy_with_logits(y, one_hot(t), pos_weight=WEIGHT),
    "weighted rows": lambda y, t: (F.cross_entropy(y, t, reduction="none") * tl.Tensor(WEIGHT)[t]).mean(),
}
OTHERS = {
    "weight": nn.CrossEntropyLoss(WEIGHT),
    "ignore_index": lambda y, t: F.cross_entropy(y, t, ignore_index=0),
    "sum": lambda y, t: F.cross_entropy(y, t, reduction="sum"),
    "terms": lambda y, t: F.nll_loss(F.log_softmax(y, 1), t, WEIGHT) + F.mse_loss(y, one_hot(t), reduction="sum") / 9,
    "root": lambda y, t: F.mse_loss(y, one_hot(t)).sqrt(),
    "product of means": lambda y, t: y.mean() * F.cross_entropy(y, t),
    "times the size": lambda y, t: F.cross_entropy(y, t) * len(y),
    "pairs": lambda y, t: ((y[:, 0] - y[:, :1]) ** 2).mean(),
    "centred": lambda y, t: ((y - y.mean(0)) ** 2).mean(),
    "softmax over the batch": lambda y, t: (F.softmax(y, 0) * y).mean(),
    "mask": lambda y, t: y[t > 0].mean(),
}


@pytest.mark.parametrize("name", MEANS | OTHERS)
def test_only_a_mean_over_samples_is_taken_for_one(name):
    loss = partial(with_all_counted, (MEANS | OTHERS)[name])
    assert cutting.is_mean(Network(small(), loss).eager, POINTS, LABELS) == (name in MEANS)


def eager_step(model, loss):
    loss(model(POINTS), tl.as_tensor(LABELS)).backward()
    return weights(model) - np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])


@pytest.mark.parametrize("name", ["nll", "sum of means", *OTHERS])
def test_a_step_follows_the_whole_batchs_gradient(fit, name):
    loss = (MEANS | OTHERS)[name]
    np.testing.assert_allclose(weights(fit(small(), loss=loss).model), eager_step(small(), loss), atol=1e-5)


class Peeking(nn.Sequential):
    def forward(self, x):
        return super().forward(x if x.sum().item() < 1e9 else 0 * x)


@pytest.mark.parametrize("kind", [nn.Sequential, Peeking])
def test_a_loss_may_read_parameters_too(fit, kind):
    def penalised(model):
        return lambda y, t: F.cross_entropy(y, t, WEIGHT) + (model[0].weight ** 2).sum()

    model, twin = kind(*small()), small()
    fit(model, loss=penalised(model))
    np.testing.assert_allclose(weights(model), eager_step(twin, penalised(twin)), atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"passes": 2}])
def test_genetic_candidates_follow_it_for_any_shards(fit, settings):
    settings = {"loss": OTHERS["weight"], "genetic": True, "lr": 0.1, "steps": 2, **settings}
    sharded, whole = (weights(fit(small(), shards=shards, **settings).model) for shards in (7, 1))
    np.testing.assert_allclose(sharded, whole, atol=1e-5)
    assert not np.allclose(whole, weights(small()), atol=1e-3)


@pytest.mark.parametrize("shards", [2, None])
def test_threads_change_no_bit_of_it_and_a_batch_with_nothing_to_count_is_passed_over(fit, shards):
    settings = {"loss": OTHERS["ignore_index"], "batch_size": 2, "shards": shards, "steps": 24, "lr": 0.1}
    one, two = (weights(fit(nn.Sequential(*small(), nn.Dropout(0.2)), threads=n, **settings).model) for n in (1, 2))
    assert one.tobytes() == two.tobytes() != weights(small()).tobytes()


def test_a_loss_that_reads_a_kept_result_is_said_to_be_computed_by_shard(fit, capsys):
    class Keeping(nn.Sequential):
        def forward(self, x):
            self.energy = (self[0](x) ** 2).mean()
            return super().forward(x)

    model, twin = Keeping(*small()), Keeping(*small())
    fit(model, loss=lambda y, t: F.cross_entropy(y, t) + model.energy, quiet=False)
    assert "each shard has a loss of its own" in " ".join(capsys.readouterr().err.split())
    wanted = eager_step(twin, lambda y, t: F.cross_entropy(y, t) + twin.energy)
    np.testing.assert_allclose(weights(model), wanted, atol=1e-5)


CONSTANTS = {
    "order": np.array([3, 1, 0, 2]),
    "large": np.array([2**53 + 1]),
    "mask": np.array([True, False, True]),
    "precise": np.array([0.1]),
    "scale": np.linspace(0.1, 0.9, 50, dtype=np.float32),
}


class Buffered(nn.Sequential):
    def __init__(self):
        super().__init__(*small())
        for name, value in {**CONSTANTS, "calls": np.array(2**40), "level": np.array(0.0)}.items():
            self.register_buffer(name, value)

    def forward(self, x):
        if self.training:
            self.calls += 1
            self.level = self.level + x.mean() + (self.calls - 2**40)
        return tl.where(self.mask, super().forward(x[:, self.order]), 0)


@pytest.mark.parametrize(
    "settings", [{"average_weights": 0.5}, {"aggregator": "average-nan"}, {"genetic": True, "inner_steps": 1}]
)
def test_buffers_keep_their_dtypes_and_change_only_as_the_model_says(fit, settings):
    first = fit(Buffered(), steps=3, lr=0.1, **settings)
    result = fit(Buffered(), resume=first.state, steps=5, lr=0.1, **settings)
    for state in (result.model.state_dict(), tl.load(result.state, Buffered()).model.state_dict()):
        for name, value in CONSTANTS.items():
            assert (state[name].dtype, state[name].tobytes()) == (value.dtype, value.tobytes()), name
        assert state["calls"].item() == 2**40 + 5
        assert state["level"].item() == pytest.approx(5 * POINTS.mean() + 15, abs=1e-5)


def test_batch_norm_without_running_statistics_is_never_left_a_single_row(tmp_path):
    (file := tmp_path / "untracked.py").write_text(
        "from tensorlite import nn\ndef build(shape, classes, dropout):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.BatchNorm1d(4, track_running_stats=False))"
    )
    data = bars(23), bars(65)  # the last batch has 3 rows, and evaluation takes 64 at a time
    assert tl.fit(file, data, batch_size=10, shards=5, steps=4, out=tmp_path, quiet=True).step == 4


def test_a_predictor_follows_its_model_and_never_takes_it_back(fit):
    predictor = tl.load(fit(small()).state, small())
    before, model = predictor.logits(POINTS), predictor.model
    trained = weights(fit(model, steps=2).model)
    assert not np.allclose(predictor.logits(POINTS), before, atol=1e-3)
    assert np.array_equal(weights(model), trained)
    for change in (lambda: None, lambda: setattr(model, "2", nn.Linear(5, 3)), model.double):
        change()
        np.testing.assert_allclose(predictor.logits(POINTS), model(POINTS).numpy(), atol=1e-5)
    assert model[0].weight.dtype == np.float64


class Skipping(nn.Module):
    def __init__(self, draw):
        self.body, self.branch, self.draw = small(), nn.Linear(4, 3), draw

    def forward(self, x):
        return self.body(x) + self.branch(x) if self.training and self.draw() < 0.1 else self.body(x)


DRAWS = {
    "random": lambda: random.random,
    "np.random": lambda: lambda: np.random.rand(),
    "own generator": lambda: np.random.default_rng(0).random,
    "unseeded": lambda: lambda: np.random.default_rng().random() / 2,
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_branch_that_is_drawn_trains_after_a_notice(fit, capsys, name):
    start = weights(Skipping(None).branch)
    ends = [weights(fit(Skipping(DRAWS[name]()), steps=12, threads=n, quiet=False).model.branch) for n in (1, 2)]
    assert "runs eagerly" in " ".join(capsys.readouterr().err.split())
    assert not np.array_equal(ends[0], start)
    assert np.array_equal(*ends) == (name != "unseeded")


def test_fits_in_threads_each_keep_their_seed(tmp_path):
    def train(job):
        number, seed = job
        tl.manual_seed(seed)
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))
        return weights(
            tl.fit(model, (POINTS, LABELS), steps=2, seed=seed, out=tmp_path / str(number), quiet=True).model
        )

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(train, enumerate(range(3))))
    np.testing.assert_array_equal(together, [train(job) for job in enumerate(range(3), 3)])


def test_a_genetic_candidates_count_moves_with_each_of_its_inner_steps(fit):
    assert fit(Buffered(), genetic=True, inner_steps=3, steps=2, lr=0.1).model.calls.item() == 2**40 + 6


def test_a_minority_of_poisoned_shards_cannot_move_a_float64_buffer(fit):
    model = fit(Buffered(), aggregator="median", attack="poison:strength=1e6", attackers=2).model
    assert abs(model.level.item() - 1) < np.abs(POINTS).max()
