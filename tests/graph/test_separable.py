"""What the graph is said to show about samples must hold for the numbers."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.autograd.tensor import Spec
from tensorlite.graph.capture import Tape
from tensorlite.graph.context import shard_context
from tensorlite.graph.separable import Mixed, Rows, Whole, kinds
from tensorlite.nn import functional as F
from tensorlite.parallel import cutting
from tensorlite.parallel.network import Network
from tests import zoo, zoo_unseen  # noqa: F401

X = np.random.default_rng(0).normal(size=(8, 4, 4))


def kind_of(function):
    return kinds([Tape(function, Spec((size, 4, 4), X.dtype)) for size in (4, 8)], (4, 8))[0]


def at(first, function, x):
    with shard_context([5, first]):
        return function(tl.as_tensor(x)).numpy()


def check(function, kind):
    whole, halves = at(0, function, X), [at(first, function, X[first : first + 4]) for first in (0, 4)]
    joined = kind.join(halves, [4, 4]) if isinstance(kind, Rows) else np.mean(halves, axis=0)
    np.testing.assert_allclose(joined, whole, atol=1e-9)


def with_first_cleared(x):
    y = x.clone()
    y[..., 0] = 0
    return y


def random_step(rng):
    """An op on a tensor of any shape. Half of the shards' size is that of the other axes, to invite confusion."""
    a, b, pick = *rng.integers(0, 60, 2), rng.integers(24)

    def step(x):
        i, j, along = a % x.ndim, b % x.ndim, (slice(None),) * (a % x.ndim)
        return [
            lambda: x.swapaxes(i, j),
            lambda: x.flatten(min(i, j), max(i, j)),
            lambda: x.reshape(*x.shape[:i], 2, -1, *x.shape[i + 1 :]),
            lambda: x.reshape(*x.shape[:i], -1, 2, *x.shape[i + 1 :]),
            lambda: x.reshape(x.shape[::-1]),
            lambda: x + x.mean(i, keepdims=True),
            lambda: x.mean(i, keepdims=True),
            lambda: x.sum(i, keepdims=True),
            lambda: x * x,
            lambda: x * 3 + 1,
            lambda: x * x.shape[i],
            lambda: x.softmax(i),
            lambda: x.cumsum(i),
            lambda: x[(*along, slice(None, None, -1))],
            lambda: x[(*along, slice(None, None, 2))],
            lambda: x[(*along, np.arange(x.shape[i]))],
            lambda: tl.concatenate([x, 2 * x], i),
            lambda: x @ x.swapaxes(-1, -2),
            lambda: x + x.swapaxes(i, j),
            lambda: x + x.swapaxes(i, j).reshape(x.shape),
            lambda: x + np.arange(x.shape[-1]),
            lambda: F.dropout(x, 0.5),
            lambda: tl.take_along_axis(x, x.argsort(i), j),
            lambda: with_first_cleared(x),
        ][pick]()

    return step


def test_whatever_is_proved_of_a_random_program_holds():
    proved = []
    for seed in range(600):
        rng = np.random.default_rng(seed)
        steps = [random_step(rng) for _ in range(rng.integers(1, 6))]

        def program(x, steps=steps):
            for step in steps:
                x = step(x)
            return x

        try:
            kind = kind_of(program)
        except tl.TensorliteError:  # the shapes do not fit
            continue
        if not isinstance(kind, Mixed):
            check(program, kind)
            proved.append(kind)
    assert len(proved) > 150 and len(set(proved)) > 6 and Whole.MEAN in proved


PROVED = {
    "time first": (lambda x: x.swapaxes(0, 1).reshape(-1, 4), Rows(0, 1)),
    "batch first": (lambda x: x.reshape(-1, 4), Rows(0, 4)),
    "a first state": (lambda x: np.zeros((2, len(x), 4))[1] + x[:, 0], Rows()),
    "a class token": (lambda x: tl.concatenate([tl.broadcast_to(X[:1, :1], (len(x), 1, 4)), x], 1), Rows()),
    "each its own": (lambda x: x[np.arange(len(x)), x[:, 0].argmax(1)], Rows()),
    "noise": (lambda x: x + tl.rand_like(x), Rows()),
    "a running mean": (lambda x: 0.9 * X[0] + 0.1 * x.detach().mean(0), Whole.MEAN),
}


@pytest.mark.parametrize("name", PROVED)
def test_common_ways_of_keeping_samples_apart_are_recognised(name):
    function, wanted = PROVED[name]
    assert kind_of(function) == wanted
    check(function, wanted)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * tl.rand(1),
        lambda x: x * 2 if len(x) > 4 else x,
        lambda x: x[np.arange(len(x))[::-1]],
        lambda x: x + tl.tensor(float(len(x))),
        tl.Op("own", lambda x: x - x.mean(0)),
    ],
)
def test_what_depends_on_the_batch_is_mixed(function):
    assert isinstance(kind_of(function), Mixed)


@pytest.mark.parametrize("name", [*zoo.MODELS, *zoo.UNSEEN])
def test_of_the_zoo_only_batch_norm_keeps_a_batch_whole(name):
    model, images = zoo.build(name, tl), np.zeros((2, 1, 28, 28), np.float32)
    reason = cutting.why_whole(Network(model, lambda y, _: y.mean()).eager, images, np.zeros(2), 16, 64)
    has_norm = any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in model.modules())
    assert "batch_norm" in reason if has_norm else reason is None
