"""`tl.fit` with parts of the user's own, against plain loops and unbroken runs."""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import DivergedError, ShapeError, UsageError
from tensorlite.nn import functional as F
from tensorlite.optim.rules import Rule
from tensorlite.parallel.network import Network
from tensorlite.training.save import save
from tests.training.workbench import bars, query

pytestmark = pytest.mark.usefixtures("bench")
X = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32)
Y = X @ np.array([[1], [-2], [0.5]], np.float32)
WHOLE = {"loss": F.mse_loss, "batch_size": 32, "threads": 1}  # every step sees all rows, in two shards


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        tl.manual_seed(0)
        self.fc, self.scale, self.shift = nn.Linear(3, 1), 1.0, np.zeros(1, np.float32)

    def forward(self, x):
        return self.fc(x) * self.scale + self.shift


def fit(model=None, data=(X, Y), **given):
    return tl.fit(Scaled() if model is None else model, data, **WHOLE | given)


def by_hand(model, optimizer, steps, after=lambda step: None, loss=lambda m: F.mse_loss(m(tl.Tensor(X)), tl.Tensor(Y))):
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()
        after(step)
    return model


def assert_alike(model, other):
    for ours, theirs in zip(model.parameters(), other.parameters(), strict=True):
        np.testing.assert_allclose(ours.data, theirs.data, atol=1e-5)


@dataclass(frozen=True, kw_only=True)
class Signum(Rule):
    beta: float = 0.5
    default_rate = 0.125

    def slots(self):
        return "mean", None, None

    def constants(self, rate, count):
        return rate, self.beta

    @staticmethod
    def formula(gradient, mean, second, third, constants):
        mean = constants[1] * mean + gradient
        return constants[0] * np.sign(mean), mean, second, third


class PlainSignum:
    """It rebinds `.data`, and has no state_dict."""

    def __init__(self, params, lr=0.125):
        self.param_groups, self.means = [{"params": list(params), "lr": lr}], {}

    def zero_grad(self):
        for p in self.param_groups[0]["params"]:
            p.grad = None

    def step(self):
        for i, p in enumerate(self.param_groups[0]["params"]):
            self.means[i] = 0.5 * self.means.get(i, 0) + p.grad.data
            p.data = p.data - self.param_groups[0]["lr"] * np.sign(self.means[i])


def grouped(params):
    weight, bias = params
    return tl.optim.AdamW([{"params": [weight]}, {"params": [bias], "lr": 0.01, "weight_decay": 0}], lr=0.1)


def noisy(inputs, targets, generator):
    return inputs + generator.normal(size=inputs.shape) + np.random.rand(), targets


@pytest.mark.parametrize(("given", "twin"), [(Signum(), PlainSignum), (PlainSignum, PlainSignum), (grouped, grouped)])
def test_an_own_optimizer_steps_as_in_a_plain_loop(given, twin):
    model, result = Scaled(), fit(optimizer=given, steps=12)
    assert_alike(result.model, by_hand(model, twin(list(model.parameters())), 12))
    assert result.caveats == (() if isinstance(given, Rule) else ("your optimizer runs in Python",))


def test_a_rate_function_scales_every_group():
    model = Scaled()
    optimizer = grouped(list(model.parameters()))

    def halve(step):
        for group in optimizer.param_groups:
            group["lr"] /= 2

    result = fit(optimizer=grouped, schedule=lambda step: 0.1 / 2**step, steps=3)
    assert_alike(result.model, by_hand(model, optimizer, 3, halve))
    assert result.history["train/lr"].values.tolist() == [0.1, 0.05, 0.025]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "scale", 2.0),
        lambda model: model.shift.fill(3),
        lambda model: setattr(model.fc.weight, "data", model.fc.weight.data.clip(-0.1, 0.1)),
    ],
)
def test_what_a_callback_changes_takes_effect(change):
    result = fit(callbacks=lambda at: at.step == 2 and change(at.model), steps=4, momentum=0, lr=0.05)
    model = Scaled()
    by_hand(model, tl.optim.SGD(model.parameters(), 0.05), 4, lambda step: step == 2 and change(model))
    assert_alike(result.model, model)


def test_a_step_is_compiled_anew_only_for_a_change(monkeypatch):
    def thin(at):
        at.model.eval()
        if at.step == 2:
            at.model[1].p = 0.1

    def checksum(*callbacks):
        tl.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5), nn.BatchNorm1d(4), nn.Linear(4, 1))
        return fit(model, callbacks=callbacks, steps=5).checksum

    plan, kinds = Network._plan, []
    monkeypatch.setattr(Network, "_plan", lambda self, kind, *more: kinds.append(kind) or plan(self, kind, *more))
    assert checksum() == checksum(lambda at: None) != checksum(thin)
    assert kinds.count("loss") == 1 + 1 + 2


def test_callbacks_and_metrics_reach_the_database_the_history_and_the_report(bench):
    def watch(at):
        at.log("<b>twice", 2 * at.step)
        if at.step == 3:
            at.stop("enough")

    data, metrics = ((X, Y), (X[:8], Y[:8])), {"worst": lambda outputs, targets: abs(outputs - targets).max()}
    result = fit(data=data, callbacks=[watch], metrics=metrics, batch_size=16, epochs=9)
    worst = abs(result.model(tl.Tensor(X[:8])).data - Y[:8]).max()
    assert (result.status, result.step, result.stopped) == ("finished", 3, "enough")
    assert result.metrics == {"worst": pytest.approx(worst)}
    assert query("select value from scalars where name = 'test/worst' and step = 3") == [(pytest.approx(worst),)]
    assert query("select message, checksum from runs") == [("enough", result.checksum)]
    assert [part.tolist() for part in result.history["train/<b>twice"]] == [[1, 2, 3], [2, 4, 6]]
    assert result.history["test/worst"].steps.tolist() == [2, 3]
    assert bench.run("report --to page.html").code == 0
    page = Path("page.html").read_text("utf-8")
    assert ">worst<" in page
    assert "&lt;b&gt;twice" in page


class Counting:
    def __init__(self):
        self.seen = np.zeros(1)

    def __call__(self, at):
        self.seen += 1
        at.state["total"] = at.state.get("total", 0) + at.loss
        at.model.scale = 1.0 if at.step < 2 else 0.5
        at.model.fc.bias.data[...] += 0.01 * self.seen + 0.001 * at.state["total"]
        if at.optimizer and hasattr(at.optimizer, "step"):
            at.optimizer.param_groups[0]["lr"] *= 0.9

    def state_dict(self):
        return {"seen": self.seen, "lowest": np.float32(np.inf)}

    def load_state_dict(self, saved):
        self.seen = saved["seen"]


@pytest.mark.parametrize(
    "own", [{"optimizer": grouped}, {"optimizer": Signum, "schedule": lambda step: 1 / (9 + step)}]
)
def test_a_resume_with_own_parts_is_exact(own, capsys):
    whole = fit(**own, augment=noisy, callbacks=[Counting()], steps=6)
    part = fit(**own, augment=noisy, callbacks=[Counting()], steps=3)
    capsys.readouterr()
    rest = fit(**own, augment=noisy, callbacks=[Counting()], steps=6, resume=part.state, threads=2)
    assert rest.checksum == whole.checksum != part.checksum
    assert rest.history["train/loss"].values.tolist() == whole.history["train/loss"].values.tolist()
    said = capsys.readouterr().err
    assert not any(words in said for words in ("may not be exact", "has changed", "another installation"))


def test_a_resume_says_what_it_cannot_restore(capsys):
    seen = []

    def hoarding(at):
        seen.append(at.loss)
        at.state["lock"] = threading.Lock()

    state = fit(optimizer=PlainSignum, callbacks=[hoarding], augment=noisy, steps=2).state
    capsys.readouterr()
    fit(resume=state, steps=3)
    said = capsys.readouterr().err
    for words in ("PlainSignum holds", "hoarding holds", "cannot be saved", "own augment", "own optimizer", "afresh"):
        assert words in said


def test_a_new_rate_given_to_a_resumed_optimizer_wins():
    state = fit(optimizer=lambda params: tl.optim.Adam(params, 0.1), steps=1).state
    result = fit(optimizer=lambda params: tl.optim.Adam(params, 0.01), steps=2, resume=state)
    assert result.history["train/lr"].values.tolist() == [0.1, 0.01]


@pytest.mark.parametrize("loss", [F.mse_loss, lambda outputs, targets: F.mse_loss(outputs, targets) ** 0.5])
def test_an_own_augmentation_changes_inputs_and_targets_in_training_only(loss):
    result = fit(augment=lambda x, y, generator: (2 * x, y + 1), loss=loss, steps=3)
    assert_alike(result.model, fit(data=(2 * X, Y + 1), loss=loss, steps=3).model)
    assert result.loss == pytest.approx(loss(result.model(tl.Tensor(X)), tl.Tensor(Y)).item())


class TwoWays(nn.Module):
    def __init__(self):
        super().__init__()
        tl.manual_seed(0)
        self.fc, self.words = nn.Linear(3, 2), nn.Embedding(4, 2)

    def forward(self, x, word):
        hidden = self.fc(x) + self.words(word)
        return hidden, hidden.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("by_name", [False, True])
def test_several_inputs_targets_and_outputs(by_name):
    words, labels = np.arange(32) % 4, np.arange(32) % 2

    def loss(outputs, targets):
        return F.cross_entropy(outputs[0], targets[0]) + F.mse_loss(outputs[1], targets[1])

    data = ({"word": words, "x": X}, (labels, Y)) if by_name else (((X, words), (labels, Y)),) * 2
    result, model = fit(TwoWays(), data, loss=loss, steps=3, momentum=0), TwoWays()
    inputs, targets = [tl.Tensor(X), tl.as_tensor(words)], [tl.as_tensor(labels), tl.Tensor(Y)]
    by_hand(model, tl.optim.SGD(model.parameters(), 0.01), 3, loss=lambda m: loss(m(*inputs), targets))
    assert_alike(result.model, model)
    assert result.caveats == ()
    predictor = tl.load(result.state, TwoWays())
    for ours, theirs in zip(predictor.logits(data[0] if by_name else (X, words)), model(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs.data, atol=1e-5)
    with pytest.raises(ShapeError, match="expected parts"):
        predictor.logits(X)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"optimizer": tl.optim.SGD(Scaled().parameters())}, "not this model's"),
        ({"optimizer": grouped, "lr": 0.1}, "would not reach"),
        ({"optimizer": 3}, "must be a name"),
        ({"optimizer": Signum, "genetic": True}, "their own SGD steps"),
        ({"schedule": lambda step: None}, "one number"),
        ({"metrics": {"loss": F.mse_loss}}, "another name"),
        ({"augment": lambda x, y, generator: (x[:1], y)}, "keep both alike"),
        ({"callbacks": lambda at: setattr(at.model, "fc", nn.Linear(3, 1))}, "replaced"),
        ({"callbacks": lambda at: setattr(at.model.fc.bias, "requires_grad", False)}, "froze"),
    ],
)
def test_a_part_that_cannot_work_is_refused(given, words):
    with pytest.raises((UsageError, ShapeError), match=words):
        fit(steps=2, **given)


def test_a_model_from_an_own_loop_is_saved_and_loaded():
    model = Scaled()
    save(by_hand(model, tl.optim.SGD(model.parameters(), 0.1), 2), "own.safetensors", input_shape=[3])
    np.testing.assert_allclose(tl.load("own.safetensors", Scaled()).predict(X), model(tl.Tensor(X)).data, atol=1e-6)
    with pytest.raises(UsageError, match="can be resumed"):
        save(model.state_dict(), fit(steps=1).state)
    model.fc.bias.data[...] = -np.inf
    with pytest.raises(DivergedError):
        save(model, "own.safetensors")


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.register_buffer("mask", tl.Tensor(np.array([0, 0, -np.inf], np.float32)))

    def forward(self, x):
        return F.softmax(self.fc(x) + self.mask, -1)[:, :1]


@pytest.mark.parametrize("settings", [{"average_weights": 0.9}, {"genetic": True}])
def test_a_mask_of_minus_infinity_is_no_divergence(settings):
    state = fit(Masked(), steps=2, **settings).state
    assert fit(Masked(), steps=3, resume=state, **settings).status == "finished"
    assert load_file(state)["mask"].tolist() == tl.load(state, Masked()).model.mask.data.tolist() == [0, 0, -np.inf]


def test_the_checksum_follows_the_weights_alone(bench):
    first, same, other = (bench.train(f"--steps 2 {flags}") for flags in ("", "--name b --threads 1", "--seed 1"))
    assert first["checksum"] == same["checksum"] != other["checksum"]
    assert f"Checksum of the weights: {first['checksum']}" in first["err"]
    assert "outside the promise" not in first["err"]


def test_other_versions_and_an_eager_model_are_announced(monkeypatch, capsys):
    class Branching(Scaled):
        def forward(self, x):
            return self.fc(x) if x.data.sum() < 1e9 else x

    state = fit(Branching(), steps=1).state
    assert "same bits on every CPU: the model runs eagerly" in capsys.readouterr().err
    before = np.__version__
    monkeypatch.setattr(np, "__version__", "9.9")
    fit(Branching(), steps=2, resume=state)
    assert f"NumPy {before} -> 9.9" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["data show bars.npz --to", "predict letter.png --annotate"])
def test_a_picture_does_not_replace_a_database(bench, command):
    assert bench.run("data show bars.npz --count 1 --to letter.png").code == 0
    Path("kept.png").write_bytes(content := b"SQLite format 3\0")
    assert "kept.png is a database" in bench.refusal(f"{command} kept.png")
    assert Path("kept.png").read_bytes() == content


def test_a_preview_does_not_replace_one_of_its_pictures(bench):
    for number, image in enumerate(bars(12)[0]):
        Path(f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"pictures/{number % 2}/{number}.png")
    assert "an input of this command" in bench.refusal("data show pictures --to pictures/0/0.png")


def test_the_examples_in_the_docs_run():
    page, names = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8"), {}
    for block in page.split("```python\n")[1:]:
        exec(block.partition("```")[0], names)
    assert names["result"].loss < names["result"].history["train/loss"].values[0]
