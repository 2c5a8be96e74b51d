"""An op of the user's gets a kernel if it makes the NumPy calls that we know, and is a named callback if not."""

import json
from collections import deque

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F
from tests.compiler.comparing import agree
from tests.training.workbench import Workbench

TABLE = np.random.default_rng(0).standard_normal((7, 19)).astype(np.float32)


def in_place(x):
    y = x * 2
    y += 1
    y[y < 0] = 0.5
    y[:, 1] = x[:, 2]
    y[0] += x[1]
    return y


def counted(x):
    totals = np.zeros_like(x, shape=(4, 19))
    np.add.at(totals, (x[..., 0] > 0) + 2 * (x[..., 1] > 0), x)
    return totals


FORWARDS = [
    lambda x: x * np.tanh(np.log1p(np.exp(x))),
    lambda x: x * np.clip(x + 3, 0, 6) / 6 + x.clip(max=0.5) + np.round(x, 1) * 0 + np.floor(x) + np.sign(x),
    lambda x: (
        np.where(x > 0, x, np.expm1(np.minimum(x, 0))) + np.square(x) ** 1.5 + 2.0**x + x**3 + np.cos(x) ** -2 * 0
    ),
    lambda x: x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6),
    lambda x: (x - x.mean()) / x.std(axis=(0, 2), ddof=1, keepdims=True) + np.prod(x[:, :3], 1)[:, None] + np.amin(x),
    lambda x: (x.argmax(1) + x.argmin() + np.any(x > 2, 1) + (x < 2).all(1) + (x > 0).sum(1)).astype(x.dtype),
    lambda x: np.einsum("bij,kj->bki", x, TABLE) + np.einsum("bij,bkj,j", x, x, TABLE[0])[:3, :1, None].sum(),
    lambda x: np.tensordot(x, TABLE, 2) + (x @ TABLE[0]).sum(1) + np.dot(x, TABLE.T)[:, 0, 1] + (TABLE[:, 0] @ x)[:, 4],
    lambda x: np.outer(x[0, 0], x[1]),
    lambda x: np.roll(x, (2, -3), (1, 2)) + np.flip(x, 1) + np.moveaxis(x, 0, 2).T.swapaxes(1, 2),
    lambda x: np.repeat(x, 2, 1) + np.tile(x, (2, 1)) + np.stack(np.split(x, [3], 2)[:1] * 2, 1).sum(),
    lambda x: sliding_window_view(np.pad(x, ((0, 0), (1, 2), (2, 0)), constant_values=1), (2, 3), (1, 2)).max((3, 4)),
    lambda x: np.take_along_axis(x, x.argmax(2)[..., None], 2) + np.take(x[0], x.argmin(2), 1).sum(0)[..., None],
    lambda x: x[[0, 2], :, [[1], [-1]]] + x[np.array([True, False, True]), 1:2, 3] + x[:, 2, [4, 5]].sum(),
    lambda x: np.nan_to_num(np.log(x), neginf=-1) + np.isnan(np.sqrt(x)) + np.logaddexp(x, x[0]) + np.ones_like(x),
    lambda x: np.concatenate([x.ravel(), TABLE.flatten(), np.squeeze(np.expand_dims(x, 1))[0, 0]]),
    in_place,
    counted,
]


@pytest.mark.parametrize("forward", FORWARDS)
def test_known_calls_give_a_kernel(plans, forward):
    agree(plans, lambda x: tl.Op("own", forward)(x), (3, 7, 19))


def test_an_op_gets_kernels_both_ways_and_its_forward_never_sees_an_array(plans):
    calls = []
    slope = tl.Op("slope", lambda x: 1 + np.sin(2 * x))
    snake = tl.Op("snake", lambda x: calls.append(type(x)) or x + np.sin(x) ** 2, lambda g, y, x: g * slope(x))
    snake.shape = lambda x: x
    agree(plans, snake, (5, 21))
    fast, x = tl.compile(snake), np.ones(3, np.float32)
    fast(x)
    calls.clear()
    fast(x)
    assert np.ndarray not in calls


def overwrites_what_it_read(x):
    y = np.zeros_like(x)
    earlier = y + 1
    y[...] = x
    return y * earlier


def changes_a_view(x):
    y = x * 2
    y[0][...] = 7
    return y


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (np.sort, "numpy.sort"),
        (lambda x: x if x.sum() > 0 else -x, "code that needs the array's values"),
        (lambda x: np.asarray(x) * 2, "code that needs the array's values"),
        (lambda x: np.add(x, 1, where=x > 0, out=x * 0), "numpy.add with these arguments"),
        (overwrites_what_it_read, "writing to an array that has been read"),
        (changes_a_view, "writing to an input, or to a view of a result"),
    ],
)
def test_any_other_op_runs_in_numpy_and_is_named_with_its_line(plans, forward, reason):
    op, x = tl.Op("mine", forward, lambda g, y, x: g * 3), tl.Tensor(TABLE, requires_grad=True)
    function = lambda x: tl.tanh(op(x.T * 2))  # noqa: E731
    line = f"test_own_ops.py:{function.__code__.co_firstlineno}"
    with pytest.warns(UserWarning, match=rf"in NumPy.*: mine at {line} \(no kernel for {reason}\)"):
        (y := tl.compile(function)(x)).sum().backward()
    np.testing.assert_allclose(y.numpy(), wanted := np.tanh(forward(TABLE.T * 2)), atol=1e-6)
    np.testing.assert_allclose(x.grad.numpy(), 6 * (1 - wanted.T**2), atol=1e-5)


@pytest.mark.parametrize("draw", [np.random.default_rng(0).random, lambda shape: np.random.default_rng().random(shape)])
def test_an_op_that_draws_goes_on_drawing(draw):
    noisy = tl.Op("noisy", lambda x: x + draw(x.shape).astype(x.dtype), shape=lambda x: x)
    with pytest.warns(UserWarning, match="changes from call to call"):
        first = (fast := tl.compile(noisy))(TABLE).numpy()
    assert (fast(TABLE).numpy() != first).any()


def test_an_op_follows_the_values_that_its_forward_and_its_rule_close_over():
    settings, shift = deque([1.0, 1.0]), np.zeros(19, np.float32)
    fast = tl.compile(tl.Op("scaled", lambda x: x * settings[0] + shift * 2, lambda g, y, x: g * settings[1]))
    for step in range(12):
        (shift if step % 3 == 2 else settings)[step % 3] += 1
        (y := fast(x := tl.Tensor(TABLE, requires_grad=True))).sum().backward()
        np.testing.assert_allclose(y.numpy(), TABLE * settings[0] + shift * 2, atol=1e-5)
        assert (x.grad.numpy() == settings[1]).all()


def test_an_error_in_a_callback_is_raised_as_it_is_and_the_plan_runs_again():
    def positive(x):
        if (np.asarray(x) < 0).any():
            raise KeyError("negative")
        return x

    fast = tl.compile(lambda x: tl.Op("positive", positive)(x) * 2)
    with pytest.warns(UserWarning), pytest.raises(KeyError, match="negative"):
        fast(TABLE)
    np.testing.assert_array_equal(fast(abs(TABLE)).numpy(), abs(TABLE) * 2)


@pytest.mark.parametrize("wrong", [7, -8, 2**40])
@pytest.mark.parametrize("function", [lambda table, rows: table[rows], lambda table, rows: F.embedding(rows, table)])
def test_an_index_out_of_range_gives_the_eager_error(plans, function, wrong):
    rows, fast = np.array([0, wrong, 3]), tl.compile(function)
    with pytest.raises((IndexError, tl.TensorliteError)) as eager:
        function(tl.Tensor(TABLE), tl.as_tensor(rows))
    with pytest.raises(eager.type) as compiled:
        fast(TABLE, rows)
    assert str(compiled.value) == str(eager.value)
    agree(plans, function, TABLE, np.array([0, 6, 0]))


MODEL = """import numpy as np
import tensorlite as tl
from tensorlite import nn

running = tl.Op("running", lambda x: np.nancumsum(x, 1), lambda g, y, x: running(g[:, ::-1])[:, ::-1])

class Model(nn.Module):
    def __init__(self, classes):
        self.fc = nn.Linear(64, classes)

    def forward(self, x):
        return running(self.fc(x.flatten(1)))

def build(image_shape, classes, dropout=False):
    return Model(classes)
"""


def test_train_plan_and_profile_name_what_runs_in_numpy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bench, notice = Workbench(capsys), "running at mine.py:12 (no kernel for numpy.nancumsum)"
    (tmp_path / "mine.py").write_text(MODEL)
    training = "train --model mine.py --data bars.npz --steps 2"
    assert bench.run(training).err.count(notice) == 1
    assert bench.run(f"{training} --profile").err.count(notice) == 2
    assert notice in bench.run("plan --model mine.py --image-shape 8x8").out
    listed = json.loads(bench.run("plan --model mine.py --image-shape 8x8 --json").out)["in_numpy"]
    assert listed == [{"name": "running", "line": "mine.py:12", "reason": "numpy.nancumsum"}]


def test_a_model_with_a_callback_has_the_same_weights_on_any_number_of_threads(tmp_path):
    ordered = tl.Op("ordered", np.sort, lambda g, y, x: g)

    def train(threads):
        class Model(nn.Sequential):
            def forward(self, x):
                return ordered(super().forward(x))

        tl.manual_seed(0)
        model = Model(nn.Linear(19, 3))
        tl.fit(model, (TABLE.repeat(10, 0), np.arange(70) % 3), steps=5, threads=threads, out=tmp_path, quiet=True)
        return model[0].weight.numpy().tobytes()

    assert train(1) == train(3)
