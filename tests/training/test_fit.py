import re
import signal
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import DataError, ShapeError, UsageError
from tensorlite.nn import functional as F
from tests.training.workbench import bars, query, tensors

pytestmark = pytest.mark.usefixtures("bench")
POINTS = np.random.default_rng(0).normal(size=(96, 3))
SIDES = (POINTS[:, 0] > 0).astype(int)


def linear(outputs):
    tl.manual_seed(0)
    return nn.Linear(3, outputs)


def test_fit_is_the_command_line_s_trainer(bench):
    result = tl.fit("small.py", "bars.npz", batch_size=32, steps=5, adam=True, dropout=True)
    assert tensors(result.state) == tensors(bench.train("--steps 5 --adam --dropout")["state"])


def test_a_module_learns_from_images_in_place_and_loads_again():
    def build():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 4))

    model, (images, labels) = build(), bars(40, seed=1)
    result = tl.fit(model, (bars(200), (images, labels)), lr=0.3, average_weights=0.5)
    assert (result.split, result.count, result.model) == ("test", 40, model) and result.accuracy > 0.9
    loaded = tl.load(result.state, build())
    np.testing.assert_array_equal(loaded.model.state_dict()["1.weight"], model.state_dict()["1.weight"])
    assert np.mean(np.array(loaded.predict(images)) == labels.astype(str)) == result.accuracy
    np.testing.assert_allclose(loaded.probabilities(images).sum(axis=1), 1, rtol=1e-5)
    with pytest.raises(ShapeError, match="uint8"):
        loaded.logits(images[:, None] / 255)
    with pytest.raises(UsageError, match="your own model"):
        tl.load(result.state)


def test_a_loss_of_one_s_own_fits_a_line():
    model, targets = linear(1), POINTS @ [[2.0], [-1.0], [0.5]] + 3
    result = tl.fit(model, (POINTS, targets), loss=F.mse_loss, lr=0.1, momentum=0.5, epochs=30, holdout=16)
    np.testing.assert_allclose(model.weight.numpy(), [[2, -1, 0.5]], atol=1e-3)
    assert result.accuracy is None and result.loss < 1e-5 and result.best_state.exists()
    assert query("select distinct accuracy from steps") == [(None,)]
    np.testing.assert_allclose(tl.load(result.state, linear(1)).logits(POINTS), targets, atol=1e-2)


def test_whole_number_inputs_reach_an_embedding():
    tokens = np.arange(64).reshape(64, 1) % 4
    model = nn.Sequential(nn.Embedding(4, 4), nn.Flatten())
    result = tl.fit(model, (tokens, 3 - tokens[:, 0]), lr=1.0, steps=30)
    assert (result.split, result.accuracy) == ("train", 1.0)


def test_fit_resumes_exactly():
    whole = tl.fit(linear(2), (POINTS, SIDES), adam=True, steps=6)
    part = tl.fit(linear(2), (POINTS, SIDES), adam=True, steps=3)
    rest = tl.fit(nn.Linear(3, 2), (POINTS, SIDES), resume=part.state, steps=6)
    assert rest.run_id == part.run_id and tensors(rest.state) == tensors(whole.state)


def test_an_own_rule_and_attack_are_used():
    model = linear(2)
    before = model.weight.numpy().copy()
    own = {"aggregator": lambda rows: rows[-1], "attack": lambda honest: np.ones(honest.shape[1])}
    tl.fit(model, (POINTS, SIDES), **own, attackers=1, steps=1, lr=0.5)
    np.testing.assert_allclose(model.weight.numpy(), before - 0.5, atol=1e-6)


def test_an_exception_in_a_step_ends_the_run_with_its_cause():
    with pytest.raises(ZeroDivisionError):
        tl.fit(linear(2), (POINTS, SIDES), aggregator=lambda rows: 1 / 0, threads=2)
    assert query("select status, message from runs") == [("failed", "division by zero")]


def test_ctrl_c_saves_and_then_interrupts_the_caller():
    with pytest.raises(KeyboardInterrupt):
        tl.fit(linear(2), (POINTS, SIDES), aggregator=lambda rows: signal.raise_signal(signal.SIGINT) or rows[0])
    assert tl.load("runs/1", linear(2)).state.position["step"] == 1


def test_the_example_in_the_docs_fits_its_curve():
    page, names = (Path(__file__).parents[2] / "docs/training.md").read_text("utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    assert names["result"].loss < 0.01


def test_quiet_prints_nothing(capsys):
    tl.fit(linear(2), (POINTS, SIDES), steps=1, quiet=True)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("data", "settings", "error", "cause"),
    [
        ((POINTS, SIDES[1:]), {}, ShapeError, "96 inputs and 95 targets"),
        ((POINTS, SIDES + 5), {}, ShapeError, "7 classes"),
        ((POINTS, SIDES - 1), {}, ShapeError, "class numbers from 0"),
        ((POINTS, SIDES / 2), {}, ShapeError, "a loss of your own"),
        ((POINTS * 1e40, SIDES), {}, DataError, "row 0"),
        (((POINTS, SIDES), (POINTS[:, :2], SIDES)), {}, ShapeError, "alike"),
        (POINTS, {}, UsageError, "inputs, targets"),
        ((POINTS, SIDES), {"augment": "affine"}, UsageError, "works on images"),
        ((POINTS, SIDES), {"batchsize": 3}, UsageError, "batch_size"),
    ],
)
def test_bad_arguments_are_explained(data, settings, error, cause):
    with pytest.raises(error, match=cause):
        tl.fit(linear(2), data, **settings)
