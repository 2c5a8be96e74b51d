"""With no setting of shards, `tl.fit` gives what a plain loop on whole batches gives, whatever the model does."""

import itertools

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.compiler.plan import Plan
from tensorlite.datasets import epoch_order
from tensorlite.nn import functional as F

X = np.random.default_rng(0).standard_normal((144, 3, 4), np.float32)  # two batches of 64, and one of 16
LABELS = np.random.default_rng(1).integers(0, 4, 144)
TOKENS = np.random.default_rng(2).integers(0, 4, (144, 3))


class Net(nn.Module):
    """`function(self, x)` is its forward."""

    def __init__(self, function):
        tl.manual_seed(0)
        self.a, self.b, self.norm, self.function = nn.Linear(4, 4), nn.Linear(4, 4), nn.BatchNorm1d(4), function
        self.calls, self.notes, self.tally, self.memory = 0, {}, np.zeros(1), []
        self.register_buffer("level", np.zeros(4, np.float32))

    def forward(self, x):
        return self.function(self, x)


def plain_loop(model, loss, targets, steps, optimizer=None, after=lambda model, step: None):
    optimizer = optimizer or optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    batches = (rows for epoch in itertools.count() for rows in np.split(epoch_order(144, 0, epoch), [64, 128]))
    for step, rows in enumerate(itertools.islice(batches, steps), 1):
        optimizer.zero_grad()
        loss(model(X[rows]), tl.as_tensor(targets[rows])).backward()
        optimizer.step()
        after(model, step)
    return model


@pytest.fixture
def fit(tmp_path):
    def run(model, targets=LABELS, **settings):
        sgd = {} if "optimizer" in settings else {"lr": 0.1, "weight_decay": 0.01}
        return tl.fit(model, (X, targets), **{"steps": 3, "out": tmp_path, "quiet": True, **sgd} | settings)

    return run


def assert_alike(model, twin):
    for name, wanted in twin.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name], wanted, atol=2e-5, err_msg=name)


def tracking(update):
    def forward(self, x):
        h = self.a(x[:, 0])
        if self.training:
            self.level = update(self.level, h.detach())
        return h

    return forward


def partners(z, _):
    a, b = z.chunk(2)
    return F.cross_entropy(a @ b.T, tl.arange(len(a)))


def time_first(self, x):
    return self.a(x.swapaxes(0, 1)).reshape(-1, 4)


def by_time(outputs, tokens, **options):
    return F.cross_entropy(outputs, tokens.T.reshape(-1), **options)


MEETING = {  # the forward; the loss; the targets
    "batch norm": (lambda self, x: self.b(self.norm(self.a(x[:, 0]))), F.cross_entropy, LABELS),
    "mixup": (
        lambda self, x: self.a(0.7 * x[:, 0] + 0.3 * x[::-1, 0]),
        lambda y, t: 0.7 * F.cross_entropy(y, t) + 0.3 * F.cross_entropy(y, t[::-1]),
        LABELS,
    ),
    "all pairs": (
        lambda self, x: self.a(x[:, 0]) @ self.b(x[:, 1]).T,
        lambda y, t: F.cross_entropy(y, tl.arange(len(y))),
        LABELS,
    ),
    "two views": (lambda self, x: self.a(tl.cat([x[:, 0], x[:, 1]])), partners, LABELS),
    "time first": (time_first, by_time, TOKENS),
    "time first, padded": (time_first, lambda y, t: by_time(y, t, ignore_index=0), TOKENS),
    "a running maximum": (tracking(lambda old, h: tl.maximum(old, h.amax(0))), F.cross_entropy, LABELS),
    "a count": (tracking(lambda old, h: old + (h > 0).float().sum(0)), F.cross_entropy, LABELS),
    "a running mean": (tracking(lambda old, h: 0.9 * old + 0.1 * h.mean(0)), F.cross_entropy, LABELS),
    "a value that is read": (lambda self, x: self.a(x[:, 0] / x.abs().max().item()), F.cross_entropy, LABELS),
}


@pytest.mark.parametrize("name", MEETING)
def test_samples_meet_as_in_a_plain_loop_and_the_reported_loss_is_its_own(fit, name):
    forward, loss, targets = MEETING[name]
    result, twin = fit(Net(forward), targets, loss=loss), plain_loop(Net(forward), loss, targets, 3)
    assert_alike(result.model, twin)
    batches = [slice(0, 144)] if name == "time first, padded" else [slice(0, 64), slice(64, 128), slice(128, 144)]
    losses = [loss(twin.eval()(X[rows]), tl.as_tensor(targets[rows])).item() for rows in batches]
    assert result.loss == pytest.approx(np.average(losses, weights=[len(X[rows]) for rows in batches]), rel=1e-4)


def test_a_batch_that_stays_whole_has_the_same_bits_on_any_threads(fit):
    assert len({fit(Net(MEETING["batch norm"][0]), threads=threads).checksum for threads in (1, 2, 3)}) == 1


@pytest.mark.parametrize("name", ["mixup", "two views", "time first, padded"])
def test_independent_workers_never_meet_each_others_targets(fit, name):
    forward, loss, targets = MEETING[name]
    twin, parts = Net(forward), np.split(epoch_order(144, 0, 0)[:64], 4)
    (sum(loss(twin(X[rows]), tl.as_tensor(targets[rows])) for rows in parts) / 4).backward()
    optim.SGD(twin.parameters(), lr=0.1, weight_decay=0.01).step()
    assert_alike(fit(Net(forward), targets, loss=loss, shards=4, steps=1).model, twin)


def test_independent_workers_each_have_their_own_batch_norm(fit):
    twin, parts = Net(MEETING["batch norm"][0]), np.split(epoch_order(144, 0, 0)[:64], 4)
    (sum(F.cross_entropy(twin(X[rows]), LABELS[rows]) for rows in parts) / 4).backward()
    optim.SGD(twin.parameters(), lr=0.1, weight_decay=0.01).step()
    model = fit(Net(MEETING["batch norm"][0]), shards=4, steps=1).model
    np.testing.assert_allclose(model.a.weight.numpy(), twin.a.weight.numpy(), atol=1e-5)


@pytest.mark.parametrize("name", ["two views", "time first", "all pairs"])
def test_a_predictor_gives_what_the_model_gives_for_all_rows(fit, name):
    forward, loss, targets = MEETING[name]
    predictor, many = tl.load(fit(Net(forward), targets, loss=loss, steps=1).state, Net(forward)), np.tile(X, (2, 1, 1))
    np.testing.assert_allclose(predictor.logits(many), predictor.model(many).numpy(), atol=1e-5)


# Python state


def warming(self, x):
    self.calls += self.training
    return self.a(x[:, 0]) * min(1, self.calls / 5)


def mixing_later(self, x):
    self.calls += len(x) * self.training
    return self.a(x[:, 0] + x[::-1, 0] if self.calls > 150 else x[:, 0])


def counting_by_key(self, x):
    self.notes[f"mode {self.training}"] = self.notes.get(f"mode {self.training}", 0) + 1
    return self.a(x[:, 0]) / self.notes.get("mode True", 1)


def counting_eagerly(self, x):
    return warming(self, x) if x.sum().item() < 1e9 else x


def counting_in_an_array(self, x):
    self.tally += self.training
    return self.a(x[:, 0]) / (1 + self.tally.item())


def remembering(self, x):
    h = self.a(x[:, 0]) + sum(self.memory[-1:])
    self.memory += [h.detach().mean(0)] * self.training
    return h


@pytest.mark.parametrize(
    "forward", [warming, mixing_later, counting_by_key, counting_in_an_array, remembering, counting_eagerly]
)
def test_a_counter_in_python_counts_as_in_a_plain_loop(fit, forward):
    model, twin = fit(Net(forward), steps=7).model, plain_loop(Net(forward), F.cross_entropy, LABELS, 7)
    assert_alike(model, twin)
    assert (model.calls, model.notes) == (twin.calls, twin.notes)


@pytest.mark.parametrize("settings", [{}, {"shards": 3}, {"genetic": True}, {"clients": 2, "local_steps": 2}])
@pytest.mark.parametrize("forward", [warming, counting_eagerly])
def test_a_counter_counts_steps_and_is_resumed(fit, forward, settings):
    resumed = fit(Net(forward), resume=fit(Net(forward), steps=2, **settings).state, steps=4, **settings)
    assert (resumed.model.calls, resumed.checksum) == (4, fit(Net(forward), steps=4, **settings).checksum)


def test_a_batch_that_can_be_cut_only_later_shares_a_memory_budget_from_then_on(fit):
    def mixing_at_first(self, x):
        self.calls += self.training
        return self.a(x[:, 0] + x[::-1, 0] if self.calls < 2 else x[:, 0])

    lean = fit(Net(mixing_at_first), steps=20, threads=2, memory_budget="1MB")
    assert lean.checksum == fit(Net(mixing_at_first), steps=20, threads=1).checksum


def test_an_iterator_moves_once_a_step(fit):
    numbers, seen = itertools.count(), []
    model = Net(lambda self, x: self.a(x[:, 0]) / (1 + next(numbers)))
    fit(model, steps=2, batch_size=48, callbacks=lambda at: seen.append(next(numbers)))
    assert seen[1] - seen[0] == 2


def test_a_resume_names_a_count_that_it_could_not_keep(fit, capsys):
    fit(Net(counting_by_key), resume=fit(Net(counting_by_key)).state, steps=4, quiet=False)
    assert "values that the model or the loss keeps from step to step" in capsys.readouterr().err


def test_a_callbacks_change_is_seen_however_it_is_read_and_a_number_is_planned_for_twice_at_most(fit, monkeypatch):
    def loss(outputs, labels):
        return sum(weight * F.cross_entropy(outputs, labels) for _, weight in weights.items())

    def reweigh(model, step):
        weights["only"] = 1 / (1 + step)

    forward, weights = lambda self, x: self.a(x[:, 0]), {"only": 1.0}
    twin, weights["only"] = plain_loop(Net(forward), loss, LABELS, 6, after=reweigh), 1.0
    plans, make = [], Plan.__init__
    monkeypatch.setattr(
        Plan, "__init__", lambda plan, *given, **more: plans.append(given[1]) or make(plan, *given, **more)
    )
    assert_alike(fit(Net(forward), loss=loss, steps=6, callbacks=lambda at: reweigh(at.model, at.step)).model, twin)
    assert sum(bool(ports.seeds) for ports in plans) == 2 * 2  # sizes of shard


# What is not trained


def normalised(self, x):
    return self.b(self.norm(self.a(x[:, 0])))


def test_frozen_batch_norm_runs_on_its_running_statistics_and_keeps_them(fit):
    twin = Net(normalised)
    twin.norm.eval().requires_grad_(False)
    model = fit(Net(normalised), freeze="norm").model
    assert_alike(model, plain_loop(twin, F.cross_entropy, LABELS, 3))
    assert model.norm.running_var.tolist() == [1] * 4 and model.norm.training


def test_a_frozen_layer_keeps_a_buffer_that_it_always_updates(fit):
    class Counting(nn.Linear):
        def forward(self, x):
            self.seen = self.seen + 1
            return super().forward(x)

    model = Net(lambda self, x: self.b(self.a(x[:, 0])))
    model.a = Counting(4, 4)
    model.a.register_buffer("seen", np.zeros((), np.int64))
    assert fit(model, freeze="a").model.a.seen.item() == 0


@pytest.mark.parametrize("arrange", [lambda model: model.norm.eval(), lambda model: model.eval().b.train()])
def test_a_part_in_evaluation_mode_stays_in_it(fit, arrange):
    model, twin = Net(normalised), Net(normalised)
    arrange(model), arrange(twin)
    assert_alike(fit(model).model, plain_loop(twin, F.cross_entropy, LABELS, 3))
    assert not model.norm.running_mean.any()


def test_a_model_that_is_wholly_in_evaluation_mode_is_switched(fit):
    assert fit(Net(normalised).eval()).checksum == fit(Net(normalised)).checksum


def probing(self, x):
    with tl.no_grad():
        features = self.a(x[:, 0])
    return self.b(features)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adamw"},
        {"optimizer": "muon", "weight_decay": 0.1},
        {"l1": 0.01, "l2": 0.01, "clip_norm": 0.1},
        {"optimizer": lambda parameters: optim.AdamW(parameters)},
        {"aggregator": "median"},
        {"genetic": True},
        {"genetic": True, "inner_steps": 2},
        {"clients": 2, "local_steps": 2, "l2": 0.1},
        {"average_weights": 0.5},
    ],
)
def test_a_parameter_without_a_gradient_keeps_its_bits(fit, settings):
    before, after = Net(probing).state_dict(), fit(Net(probing), **settings).model.state_dict()
    assert {name for name in before if before[name].tobytes() != after[name].tobytes()} == {"b.weight", "b.bias"}


def test_an_output_that_the_loss_never_reads_sends_nothing_back(fit):
    def forward(self, x):
        return self.a(x[:, 0]), self.b(x[:, 0]), (0 * self.a(x[:, 0])).square().sum(1).sqrt()

    def loss(outputs, labels):
        return F.cross_entropy(outputs[0], labels)

    assert_alike(fit(Net(forward), loss=loss).model, plain_loop(Net(forward), loss, LABELS, 3))


def taking_turns(self, x):
    self.calls += self.training
    return self.b(self.a(x[:, 0])) if self.calls in (3, 4, 7) else self.b(x[:, 0])


@pytest.mark.parametrize("eagerly", [False, True])
def test_adam_counts_only_the_steps_in_which_a_parameter_has_a_gradient_as_pytorchs_does(fit, eagerly):
    torch = pytest.importorskip("torch")
    forward = (lambda self, x: x.sum().item() and taking_turns(self, x)) if eagerly else taking_turns
    twin = Net(forward)
    mirrors = {p: torch.from_numpy(np.asarray(p.data)) for p in twin.parameters()}
    oracle = torch.optim.AdamW(mirrors.values(), lr=0.05)

    class Mirrored:
        zero_grad = twin.zero_grad

        def step(self):
            for p, mirror in mirrors.items():
                mirror.grad = None if p.grad is None else torch.tensor(p.grad.numpy())
            oracle.step()

    settings = {"optimizer": "adamw", "lr": 0.05}
    whole = fit(Net(forward), steps=8, **settings)
    assert_alike(whole.model, plain_loop(twin, F.cross_entropy, LABELS, 8, Mirrored()))
    assert (
        fit(Net(forward), resume=fit(Net(forward), steps=5, **settings).state, steps=8, **settings).checksum
        == whole.checksum
    )
