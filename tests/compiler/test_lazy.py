"""A loop written by hand runs on plans, and shows nothing of it."""

import copy
import subprocess
import sys
import threading

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.autograd import lazy, pins
from tensorlite.compiler.plan import Plan
from tensorlite.cpu.codegen import binding
from tensorlite.errors import ShapeError
from tensorlite.nn import functional as F
from tests import zoo

DRAWS = np.random.default_rng(0)
IMAGES, LABELS = DRAWS.standard_normal((12, 1, 28, 28), np.float32), np.arange(12)


@pytest.mark.parametrize("name", ["grouped", "vit", "gru_rows"])
def test_a_models_gradients_are_those_of_plain_numpy(monkeypatch, name):
    def gradients():
        model.zero_grad()
        F.cross_entropy(model(tl.Tensor(IMAGES)), LABELS).backward()
        return [parameter.grad.numpy() for parameter in model.parameters()]

    tl.manual_seed(0)
    model, ran, run = zoo.build(name, tl), [], Plan.run
    optim.Adam(model.parameters())
    monkeypatch.setattr(Plan, "run", lambda plan, *given: ran.append(bool(plan.ports.wanted)) or run(plan, *given))
    with tl.plain_numpy():
        plain = gradients()
    assert not ran
    for found, wanted in zip(gradients(), plain, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3 * abs(wanted).max() + 1e-7)
    assert ran == [True, True]  # one plan, forward and back


@pytest.mark.parametrize("make", [optim.Adam, lambda given: optim.SGD(given, 0.1, 0.9, weight_decay=0.1, clip_norm=9)])
def test_a_fused_step_follows_new_gradients_a_loaded_state_and_parameters_that_rest(make):
    def train():
        tl.manual_seed(0)
        parameters = [*nn.Linear(300, 200).parameters(), nn.Parameter(np.ones(3))]
        optimizer, draws = make(parameters), np.random.default_rng(1)
        for step in range(6):
            for number, parameter in enumerate(parameters):
                gradient = draws.standard_normal(parameter.shape[::-1]).astype(parameter.dtype).T
                parameter.grad = (
                    None if (step, number) == (4, 1) else tl.Tensor(gradient.copy() if step % 3 else gradient)
                )
            optimizer.step()
            if step == 1:
                optimizer.load_state_dict(copy.deepcopy(optimizer).state_dict())
        return [parameter.numpy() for parameter in parameters]

    with tl.plain_numpy():
        plain = train()
    for found, wanted in zip(train(), plain, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_results_and_gradients_own_their_memory():
    a, b = (tl.Tensor(DRAWS.standard_normal((200, 200), np.float32), requires_grad=True) for _ in range(2))
    kept = tl.tanh(a).numpy()[:1]  # only a view survives
    tl.tanh(a + b).sum().backward()
    np.testing.assert_allclose(kept, np.tanh(a.numpy()[:1]), atol=1e-6)
    assert not np.shares_memory(a.grad.numpy(), b.grad.numpy())


def test_slices_add_their_gradients_in_place_without_touching_the_cotangent():
    x, cotangent = tl.Tensor(np.ones((3, 2)), requires_grad=True), np.ones((3, 2))
    (x[0] * 2 + x[1] * 3 + x[0] + x).backward(cotangent)
    assert x.grad.tolist() == [[10, 10], [10, 10], [1, 1]] and (cotangent == 1).all()


def test_small_ops_load_no_compiler():
    script = """
import sys, numpy as np, tensorlite as tl
layer = tl.nn.Linear(64, 64)
layer(np.ones((64, 64), np.float32)).sum().backward()
tl.optim.Adam(layer.parameters()).step()
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def learner(seed=0):
    tl.manual_seed(seed)
    layers = nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Conv2d(8, 4, 3, 3), nn.Flatten()
    model = nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(64, 12))
    return model, optim.Adam(model.parameters())


def train(model, optimizer, steps, look=lambda outputs, loss: None):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(outputs := model(tl.from_numpy(IMAGES)), LABELS)
        look(outputs, loss)
        loss.backward()
        optimizer.step()
    return [value.tobytes() for value in model.state_dict().values()]


@pytest.fixture
def runs(monkeypatch):
    """Each plan that runs, with its phase."""
    found, run = [], Plan.run
    monkeypatch.setattr(Plan, "run", lambda plan, *given: found.append((plan, given[2])) or run(plan, *given))
    return found


@pytest.mark.parametrize("look", [lambda outputs, loss: None, lambda outputs, loss: loss.item()])
def test_every_step_is_one_plan_and_copies_no_parameter(runs, look):
    model, optimizer = learner()
    train(model, optimizer, 1, look)
    places = [pins.writable(x).ctypes.data for x in model.parameters()]
    train(model, optimizer, 3, look)
    assert runs == [(runs[0][0], 0), (runs[0][0], 1)] * 4
    assert places == [pins.writable(x).ctypes.data for x in model.parameters()]
    assert all(isinstance(x._values, pins.Pin) for x in model.parameters())


def test_reading_and_resuming_change_no_bit():
    def look(outputs, loss):
        assert outputs.numpy().shape == (12, 12) and all(x.numpy().flags.c_contiguous for x in model.parameters())

    whole, (model, optimizer) = train(*learner(), 4), learner()
    train(model, optimizer, 2, look)
    saved, draws = (model.state_dict(), optimizer.state_dict()), copy.deepcopy(tl.random.default_generator())
    model, optimizer = learner(1)
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    tl.random.default_generator().bit_generator.state = draws.bit_generator.state
    assert train(model, optimizer, 2) == whole


def test_a_number_that_changes_needs_no_new_plan(runs):
    model, _ = learner()
    outputs = [(model.eval()(IMAGES) * scale).sum().item() for scale in (1.0, 2.0, 0.3)]
    assert len({plan for plan, _ in runs}) == 1 and outputs[1:] == pytest.approx(
        [2 * outputs[0], 0.3 * outputs[0]], rel=1e-3
    )


def test_a_wrong_shape_raises_at_once_and_a_wrong_index_names_its_line():
    weight = nn.Parameter(tl.ones(4, 3))
    optim.SGD([weight])
    fine = weight * 2
    with pytest.raises(ShapeError, match="add cannot take"):
        fine + tl.ones(2)
    picked, line = fine[tl.tensor([1, 7])].sum(), sys._getframe().f_lineno
    for _ in range(2):
        with pytest.raises(IndexError, match=rf"index 7 is out of bounds.*test_lazy.py:{line}"):
            picked.item()
    (fine * fine).sum().backward()
    assert (weight.grad == 8).all()


def test_an_interrupted_run_is_made_again(monkeypatch):
    def interrupted(plan, *given):
        run(plan, *given)
        raise KeyboardInterrupt

    model, run = learner()[0].eval(), Plan.run
    with tl.plain_numpy():
        expected = model(IMAGES).numpy()
    outputs = model(IMAGES)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Plan, "run", interrupted)
        outputs.numpy()
    np.testing.assert_allclose(outputs.numpy(), expected, atol=1e-5)


def test_threads_share_a_model_and_read_each_others_results():
    def work(at):
        for _ in range(20):
            results[at] = model(IMAGES * at)
            totals[at] = results[1 - at].sum().item(), tl.autograd.grad(results[at].sum(), model[0].weight)[0]

    model = learner()[0].eval()
    results, totals = [model(IMAGES * at) for at in range(2)], [None, None]
    expected = [y.sum().item() for y in results], tl.autograd.grad(results[1].sum(), model[0].weight)[0]
    threads = [threading.Thread(target=work, args=(at,)) for at in range(2)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert [total for total, _ in totals[::-1]] == pytest.approx(expected[0], rel=1e-5)
    np.testing.assert_allclose(totals[1][1].numpy(), expected[1].numpy(), atol=1e-4)


def test_what_is_never_read_stays_small(monkeypatch, runs):
    monkeypatch.setattr(lazy, "MOST_STEPS", 40)
    model, total = learner()[0].eval(), 0
    with tl.no_grad():
        for _ in range(9):
            total = total + model(IMAGES).sum()
        assert len(runs) == 8 and len({plan for plan, _ in runs}) == 1  # a graph ends where the model begins again
        for _ in range(200):
            total = total.sin()
            assert len(lazy.mode.graph.steps if lazy.mode.graph else ()) <= 40


def test_small_graphs_that_keep_changing_are_not_planned(runs):
    weight = nn.Parameter(tl.ones(99))
    optim.SGD([weight])
    for length in range(1, 40):
        (weight[:length] * 2).sum().backward()
    assert len({plan for plan, _ in runs}) == 16 and weight.grad[:3].tolist() == [78, 76, 74]


def test_new_lengths_share_their_kernels():
    layer = nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True)
    optim.SGD(layer.parameters())
    kernels = []
    for length in 67, 83, 99, 115:
        layer(tl.ones(2, length, 32)).sum().backward()
        kernels.append(len(binding._addresses))
    assert kernels[-1] - kernels[-2] <= 12  # of about 50
