"""`vmap` against a loop over the samples, and `jvp` against finite differences."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn import functional as F
from tests.autograd.spelling_table import NUMPY, TORCH
from tests.autograd.test_spellings import ARRAYS, function_of

BATCHES = [np.stack([x, np.cos(x * 3), x[::-1] * 0.7]) for x in ARRAYS]


@pytest.mark.parametrize("text", TORCH + NUMPY)
def test_an_expression_is_mapped_as_a_loop_would_and_has_the_slope_of_finite_differences(text):
    function, (xs, ms) = function_of(text), BATCHES
    for axes, pairs in (
        ((0, 0), zip(xs, ms, strict=True)),
        ((0, None), [(x, ms[0]) for x in xs]),
        ((None, 0), [(xs[0], m) for m in ms]),
    ):
        given = [tl.tensor(x[0] if axis is None else x) for x, axis in zip(BATCHES, axes, strict=True)]
        wanted = np.stack([np.asarray(function(*map(tl.tensor, pair))) for pair in pairs])
        np.testing.assert_allclose(tl.vmap(function, axes)(*given).numpy(), wanted, atol=1e-9, strict=True)
    if wanted.dtype.kind == "f":
        sides = [np.asarray(function(*(tl.tensor(x[0] + step * x[1]) for x in BATCHES))) for step in (1e-6, -1e-6)]
        slope = tl.jvp(function, (xs[0], ms[0]), (xs[1], ms[1]))[1]
        np.testing.assert_allclose(slope.numpy(), (sides[0] - sides[1]) / 2e-6, atol=1e-4, rtol=1e-4)


def test_each_samples_gradient_takes_as_many_ops_for_many_samples_as_for_few():
    draws = np.random.default_rng(0)
    weights = {"hidden": draws.normal(size=(5, 3)), "out": draws.normal(size=(2, 5))}
    x, y = draws.normal(size=(8, 3)), draws.normal(size=(8, 2))

    def loss(w, x, y):
        return F.mse_loss(F.linear(F.linear(x, w["hidden"]).tanh(), w["out"]), y)

    counts = []
    for size in (2, 8):
        with tl.record() as ops:
            each = tl.vmap(tl.grad(loss), (None, 0, 0))(weights, x[:size], y[:size])
        counts.append(len(ops))
    assert counts[0] == counts[1]
    tl.testing.assert_close({name: g[5] for name, g in each.items()}, tl.grad(loss)(weights, x[5], y[5]))


def test_a_mapped_model_trains_its_parameters():
    model, images = (
        nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(-3), nn.Linear(8, 2)),
        tl.randn(5, 1, 6, 6),
    )
    mapped = tl.vmap(model, 3, 1)(images.permute(1, 2, 3, 0)).T
    gradients = [tl.autograd.grad(y.square().sum(), model.parameters()) for y in (mapped, model(images))]
    tl.testing.assert_close(*gradients)


def test_draws_and_unequal_axes_are_refused_unless_explained():
    with pytest.raises(ShapeError, match="one size"):
        tl.vmap(tl.add)(tl.ones(2), tl.ones(3))
    with pytest.raises(UsageError, match="randomness="):
        tl.vmap(tl.rand_like)(tl.ones(2, 3))
    same, different = (tl.vmap(tl.rand_like, randomness=kind)(tl.ones(2, 3)) for kind in ("same", "different"))
    assert same[0].equal(same[1]) and not different[0].equal(different[1])


def test_a_directional_derivative_can_be_trained_on():
    w = tl.tensor(3.0, requires_grad=True)
    value, slope = tl.jvp(lambda x: w * x * x, (tl.tensor(2.0),), (tl.tensor(1.0),))
    (value + slope * slope).backward()
    assert w.grad.item() == 4 + 2 * 12 * 4
