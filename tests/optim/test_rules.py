"""One class makes an optimizer, for the command line and for a loop of one's own."""

from dataclasses import dataclass

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.nn import functional as F
from tensorlite.optim.rules import RULES, Rule
from tensorlite.training.config import Config


@pytest.fixture
def delayed():
    @dataclass(frozen=True, kw_only=True)
    class Delayed(Rule, name="delayed"):
        """Follows the gradient of four steps ago. It has four running values and eight constants."""

        momentum: float = 0.25
        default_rate = 0.125

        def slots(self):
            return "a", "b", "c", "d"

        def constants(self, rate, count):
            return *range(7), rate

        @staticmethod
        def formula(gradient, a, b, c, d, constants):
            return constants[7] * d, gradient, a + 0 * gradient, b + 0 * gradient, c + 0 * gradient

    yield Delayed
    del RULES["delayed"]


def test_its_own_defaults_are_the_flags(delayed):
    config = Config.of(optimizer="delayed")
    assert (config.rate, config.momentum) == (0.125, 0.25)
    assert Config.of(optimizer="delayed", lr=0.5).rate == 0.5 and config.overlaid({"optimizer": "sgd"}).rate == 0.01


def test_the_trainer_keeps_any_number_of_running_values(delayed, tmp_path):
    model, x = nn.Linear(1, 1, bias=False), np.ones((4, 1))
    first = model.weight.item()
    tl.fit(model, (x, 0 * x), loss=F.mse_loss, optimizer="delayed", steps=5, out=tmp_path, quiet=True)
    assert model.weight.item() == pytest.approx(first - 0.125 * 2 * first)


@pytest.mark.parametrize("size", [3, 40_000], ids=["in NumPy", "on kernels"])
def test_so_does_a_loop(delayed, size):
    weight = nn.Parameter(np.zeros(size, np.float32))
    optimizer = type("Delayed", (optim.Optimizer,), {"rule": delayed})([weight])
    for step in range(1, 7):
        weight.grad = tl.full((size,), float(step))
        optimizer.step()
    assert (weight.numpy() == -0.125 * (1 + 2)).all()
