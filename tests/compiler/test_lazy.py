"""Eager ops and optimizer steps on large arrays run on kernels, and give what plain NumPy gives."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.compiler.plan import Plan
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
