import gc

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.compiler.plan import Plan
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


def test_a_loop_needs_one_arena_even_without_the_cycle_collector(monkeypatch):
    arenas, new_arena = [], Plan.new_arena
    monkeypatch.setattr(Plan, "new_arena", lambda plan: arenas.append(plan) or new_arena(plan))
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
