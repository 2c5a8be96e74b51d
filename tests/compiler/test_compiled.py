import dataclasses
import gc
import os
import random
from collections import deque

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.compiler.compiled import RESTLESS
from tensorlite.compiler.plan import Plan
from tensorlite.cpu.runtime import helpers
from tensorlite.nn import functional as F


def leaf(*values):
    return tl.Tensor(np.array(values, np.float32), requires_grad=True)


def test_several_outputs_share_one_backward():
    x = leaf(1, 2)
    square, total, index, same = tl.compile(lambda x: (x * x, (x + x).sum(), x.argmax(), x))(x)
    assert (square.numpy().tolist(), total.item(), index.item()) == ([1, 4], 6, 1)
    (square.sum() + 10 * total + 100 * same.sum()).backward()
    assert x.grad.numpy().tolist() == [122, 124]


def test_calls_in_flight_and_a_second_backward_keep_their_own_values():
    cube, a, b = tl.compile(lambda x: (x * x * x).sum()), leaf(2), leaf(3)
    first, second = cube(a), cube(b)
    for output in (first, second, first):
        output.backward()
    assert (a.grad.item(), b.grad.item()) == (24, 27)


def new_arenas(monkeypatch):
    """The sizes of those that are allocated from now on, as long as all results are too small to be recycled."""
    sizes, allocate = [], helpers.allocate
    gc.collect()
    helpers.free_arenas()
    monkeypatch.setattr(helpers, "allocate", lambda size: sizes.append(size) or allocate(size))
    return sizes


def test_graphs_of_other_shapes_share_an_arena(monkeypatch):
    loss, arenas = tl.compile(lambda x: (F.gelu(x) @ x.T).tanh().sum()), new_arenas(monkeypatch)
    for rows in (12, 8, 4):
        loss(tl.ones(rows, 16, requires_grad=True)).backward()
    assert len(arenas) == 1


def test_a_loop_needs_one_arena_even_without_the_cycle_collector(monkeypatch):
    arenas = new_arenas(monkeypatch)
    loss, x = tl.compile(lambda x: F.gelu(x).sum()), leaf(1, 2)
    gc.disable()
    try:
        for _ in range(3):
            loss(x).backward()
            loss(x)
    finally:
        gc.enable()
    assert len(arenas) == 1


def test_it_follows_the_models_mode_and_weights():
    model = nn.Sequential(nn.Linear(3, 40), nn.Dropout(0.5))
    run, x = tl.compile(lambda x: model(x)), np.ones((2, 3), np.float32)
    assert not np.array_equal(run(x).numpy(), run(x).numpy())
    model.eval()
    for _ in range(2):
        np.testing.assert_allclose(run(x).numpy(), model(x).numpy(), atol=1e-6)
        model[0].weight.data *= 2


def test_an_input_that_no_output_depends_on_gets_zeros():
    x, unused = leaf(3), leaf(1, 1)
    gradients = tl.grad(tl.compile(lambda x, unused: (x * x).sum()), argnums=(0, 1))(x, unused)
    assert [gradient.numpy().tolist() for gradient in gradients] == [[6], [0, 0]]


def test_a_second_derivative_is_refused_rather_than_wrong():
    with pytest.raises(tl.TensorliteError, match="first derivatives only"):
        tl.grad(tl.grad(tl.compile(lambda x: x * x * x)))(2.0)


def test_an_op_of_ones_own_is_not_mistaken_for_the_kernel_of_its_name():
    relu = tl.Op("relu", np.negative, lambda g, y, x: -g)
    assert tl.compile(relu)(leaf(1, -2)).numpy().tolist() == [-1, 2]


@pytest.fixture
def planned(monkeypatch):
    """Every plan that is made."""
    plans, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda plan, *given, **more: plans.append(plan) or make(plan, *given, **more))
    return plans


def test_an_output_that_the_loss_never_reads_sends_nothing_back():
    def several(x):
        return (x * w).sum(), (x * w).pow(2).sum(1).sqrt(), x * head

    x, fast = np.array([[0, 0], [1, 2]], np.float32), tl.compile(several)
    for read in ([0], [2], [0, 2], [0]):
        w, head = leaf(1, 1), leaf(1, 1)
        outputs = fast(x)
        sum(outputs[i].sum() for i in read).backward()
        assert [None if p.grad is None else p.grad.tolist() for p in (w, head)] == [
            [1, 2] if i in read else None for i in (0, 2)
        ]


def test_a_parameter_behind_no_grad_gets_none():
    body, head = nn.Linear(2, 2), nn.Linear(2, 1)
    tl.compile(lambda x: head(tl.no_grad()(body)(x)).sum())(np.ones((1, 2), np.float32)).backward()
    assert body.weight.grad is None and head.bias.grad.item() == 1


def test_it_follows_the_layers_that_are_replaced(planned):
    class Net(nn.Module):
        def forward(self, x):
            return self.head(self.blocks[0](x))

    model, x = Net(), np.ones((1, 2), np.float32)
    model.blocks, model.head = [nn.Linear(2, 2)], nn.Sequential(nn.Linear(2, 2))
    run = tl.compile(model)
    for change in (
        lambda: None,
        lambda: setattr(model, "head", nn.Sequential(nn.Linear(2, 3))),
        lambda: model.head.append(nn.Tanh()),
        lambda: setattr(model.head[0], "bias", nn.Parameter(leaf(1, 2, 3))),
        lambda: model.blocks.insert(0, nn.Linear(2, 2)),
    ):
        change()
        np.testing.assert_allclose(run(x).numpy(), model(x).numpy(), atol=1e-6)
    assert len(planned) == 3  # other tensors in the same graph need no new one


@dataclasses.dataclass(slots=True)
class Slots:
    scale: float = 1.0


HOLDERS = {  # how one is made, read and changed
    "slots": (Slots, lambda own: own.scale, lambda own, x: setattr(own, "scale", x)),
    "deque": (lambda: deque([1.0], 1), lambda own: own[0], deque.append),
    "set": (set, lambda own: 1 + sum(own), set.add),
    "values": (dict, lambda own: sum(own.values(), 0.5), lambda own, x: own.update({str(x): x})),
    "array": (lambda: np.ones(3, np.float32), lambda own: own, np.ndarray.fill),
    "environment": (
        lambda: os.environ,
        lambda own: len(own.get("SCALE", "")),
        lambda own, x: own.update(SCALE="x" * x),
    ),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_it_follows_a_value_wherever_that_is_kept_and_plans_twice_at_most(name, planned, monkeypatch):
    monkeypatch.setenv("SCALE", "")
    (make, read, change), x = HOLDERS[name], np.arange(3, dtype=np.float32)
    holder = make()
    fast = tl.compile(lambda x: x * read(holder))
    for value in range(2, 6):
        assert fast(x).tolist() == (x * read(holder)).tolist()
        change(holder, value)
    assert len(planned) <= 2


def test_its_python_runs_once_a_call_so_counters_count_and_draws_differ(planned):
    calls, draws = [], random.Random(0)
    fast, wanted = tl.compile(lambda x: calls.append(1) or x * len(calls) + draws.random()), random.Random(0)
    assert [fast(np.ones(1)).item() for _ in range(4)] == [count + wanted.random() for count in (1, 2, 3, 4)]
    assert len(planned) == 2


def test_graphs_that_never_come_again_stop_being_planned(planned):
    fast, x = tl.compile(lambda x, end: x[:end].sum()), leaf(*range(30))
    for end in range(1, 21):
        fast(x, end=end).backward()
    assert (x.grad.tolist(), len(planned)) == ([*range(20, 0, -1), *[0] * 10], RESTLESS)
    assert fast(x, end=20).item() == 190 and len(planned) == RESTLESS + 1


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_time_steps_that_are_copied_from_an_earlier_trace_give_eager_modes_gradients(kind, planned):
    x = np.random.default_rng(0).standard_normal((3, 3, 2), np.float32)
    for options in ({}, {"batch_first": True}, {"bias": False}):
        layer = kind(2, 2, num_layers=2, bidirectional=True, **options)  # the directions have like shapes

        def loss(x, layer=layer):
            return (layer(x)[0] * np.arange(36, dtype=np.float32).reshape(3, 3, 4)).sum()

        wanted, fast = tl.grad(loss)(x).numpy(), tl.grad(tl.compile(loss))
        np.testing.assert_allclose([fast(x).numpy(), fast(x).numpy()], [wanted, wanted], atol=1e-4)
    assert len(planned) == 3
