import gc
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.errors import ShapeError, UsageError


def variable(values, dtype=np.float64):
    return tl.Tensor(values, requires_grad=True, dtype=dtype)


def test_a_row_taken_twice_gets_both_gradients():
    x = variable([1.0, 2.0])
    x[[0, 0]].backward(np.array([3.0, 4.0]))
    assert x.grad.numpy().tolist() == [7.0, 0.0]


def test_gradients_add_up_over_calls_and_share_no_memory():
    a, b, cotangent = variable([1.0, 2.0]), variable([3.0, 4.0]), np.ones(2)
    y = a + b
    y.backward(cotangent)
    a.grad.numpy()[:] = 10
    y.backward(cotangent)
    assert (a.grad.tolist(), b.grad.tolist(), cotangent.tolist(), y.grad) == ([11, 11], [2, 2], [1, 1], None)


@pytest.mark.parametrize("number", [2, 2.0, np.float64(2), np.int64(2)])
def test_a_bare_number_keeps_float32(number):
    x = variable([1.0], np.float32)
    assert {y.dtype for y in (x * number, number * x, x**number, number**x, tl.where(x > 0, number, x))} == {x.dtype}


def test_a_gradient_has_its_inputs_dtype_when_precisions_mix():
    single, double = variable([1.0], np.float32), variable([3.0])
    (single * double).backward()
    assert (single.grad.dtype, double.grad.dtype) == (np.float32, np.float64)


def test_a_list_of_tensors_is_stacked_and_not_detached():
    assert tl.grad(lambda x: tl.sum([[x, 2 * x], [1.0, x * x]]))(3.0).item() == 9


def test_grad_goes_to_any_order():
    derivative = tl.sin
    for order in range(1, 7):
        derivative = tl.grad(derivative)
        assert derivative(0.3).item() == pytest.approx(math.sin(0.3 + order * math.pi / 2))


def test_nested_grads_keep_their_variables_apart():
    assert tl.grad(lambda x: x * tl.grad(lambda y: x + y)(x))(2.0).item() == 1
    assert tl.grad(lambda x: x * tl.grad(lambda y: x * y)(5.0))(2.0).item() == 4
    with tl.record():
        assert tl.grad(lambda x: x * tl.grad(lambda y: x * y)(5.0))(2.0).item() == 4


def test_a_gradient_can_be_part_of_a_loss():
    weight = variable(3.0)
    (tl.grad(lambda x: weight * x * x)(2.0) ** 2).backward()  # (4 weight)²
    assert weight.grad.item() == 96


def test_grad_takes_nests_and_several_arguments_and_gives_zeros_for_the_unused():
    function = tl.value_and_grad(lambda p, x, scale: (p["w"][0] * x).sum() * scale, argnums=(0, 1))
    value, (for_p, for_x) = function({"w": [2, np.ones(3)]}, np.array([3.0, 4.0]), scale=10)
    assert (value.item(), for_x.tolist()) == (140, [20, 20])
    assert [gradient.tolist() for gradient in for_p["w"]] == [70, [0, 0, 0]]


def test_descent_with_grad_builds_no_growing_graph():
    x = tl.Tensor(1.0)
    for _ in range(3):
        x = x - 0.25 * tl.grad(tl.square)(x)
    assert (x.item(), x.requires_grad, x.inputs) == (0.125, False, ())


def test_no_grad_is_a_block_and_a_decorator_and_ends_on_an_exception():
    x = variable(1.0)
    assert not tl.no_grad()(tl.exp)(x).requires_grad
    with pytest.raises(KeyError), tl.no_grad():
        assert not (x * 2).requires_grad
        assert tl.grad(tl.square)(x).item() == 2
        raise KeyError
    assert (x * 2).requires_grad


def test_a_graph_100000_deep_is_differentiated_and_freed_without_the_cycle_collector():
    gc.disable()
    try:
        x = variable(1.0)
        y = x * 3
        first = weakref.ref(y)
        for _ in range(100_000):
            y = -y
        y.backward()
        del y
        assert (x.grad.item(), first()) == (3, None)
    finally:
        gc.enable()


def test_threads_differentiate_one_tensor_at_once_each_in_its_own_mode():
    shared, barrier = variable([1.0, 2.0]), threading.Barrier(4, timeout=30)

    def work(index):
        if index == 0:
            with tl.no_grad():
                barrier.wait()
                barrier.wait()
            return None
        barrier.wait()
        try:
            for _ in range(200):
                (shared * index).sum().backward()
            return tl.grad(lambda x: (x * x * index).sum())(shared).tolist()
        finally:
            barrier.wait()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [None, [2, 4], [4, 8], [6, 12]]
    assert shared.grad.tolist() == [1200, 1200]


def test_only_the_gradients_that_are_asked_for_are_computed():
    lopsided = tl.Op("lopsided", np.add, lambda g, y, a, b: g, lambda g, y, a, b: pytest.fail("not needed"))
    assert tl.grad(lambda x: lopsided(x, variable(1.0)))(1.0).item() == 1


def test_gradcheck_finds_a_wrong_rule_and_a_rule_that_hides_its_second_order():
    wrong = tl.Op("cube", lambda x: x**3, lambda g, y, x: g * 2 * x * x)
    with pytest.raises(AssertionError, match=r"input 1, element \(0,\)"):
        tl.gradcheck(lambda a, b: a + wrong(b), [1.0], [2.0])
    opaque = tl.Op("cube", lambda x: x**3, lambda g, y, x: g * 3 * x.numpy() ** 2)
    assert tl.gradcheck(opaque, np.float32([2.0]))
    with pytest.raises(AssertionError):
        tl.gradcheck(opaque, [2.0], order=2)


def test_gradcheck_refuses_a_gradient_that_is_not_a_number():
    with pytest.raises(AssertionError, match="rules give nan"):
        tl.gradcheck(tl.Op("same", np.positive, lambda g, y, x: g * np.nan), [1.0])


def test_a_rule_that_transposes_its_gradient_is_refused():
    with pytest.raises(ShapeError, match="rule of flip returned"):
        tl.Op("flip", np.transpose, lambda g, y, x: g)(MATRIX).sum().backward()


def test_a_rule_that_scales_its_cotangent_leaves_it_to_the_other_rule():
    def doubling(g, y, a, b):
        g *= 2
        return g

    a, b = variable(1.0), variable(1.0)
    tl.Op("weighted", lambda a, b: 2 * a + b, doubling, lambda g, y, a, b: g)(a, b).backward()
    assert (a.grad.item(), b.grad.item()) == (2, 1)


def test_gradcheck_is_not_fooled_by_a_rule_that_is_right_only_for_a_sum():
    with pytest.raises(AssertionError):
        tl.gradcheck(tl.Op("flip", lambda x: x[::-1], lambda g, y, x: g), [1.0, 2.0])


MATRIX = variable(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: MATRIX + np.ones(4), ShapeError, r"add cannot take \(2, 3\) and \(4,\)"),
        (lambda: MATRIX @ MATRIX, ShapeError, r"\(2, 3\) by \(2, 3\)"),
        (lambda: MATRIX.reshape(4, -1), ShapeError, "6 elements"),
        (lambda: MATRIX.sum(2), ShapeError, "axis 2"),
        (lambda: MATRIX.squeeze(axis=0), ShapeError, "not 1"),
        (lambda: MATRIX[None].transpose((0, 1)), ShapeError, "swapaxes"),
        (lambda: tl.split(MATRIX, 2, axis=1), ShapeError, "2 equal sections"),
        (lambda: tl.concatenate([MATRIX, MATRIX.T]), ShapeError, r"\(2, 3\) and \(3, 2\)"),
        (lambda: tl.pad(MATRIX, -1), ShapeError, "from 0 up"),
        (lambda: tl.einsum("ij,jk", MATRIX, MATRIX), ShapeError, "j is 3 and 2"),
        (lambda: tl.einsum("ij->ik", MATRIX), ShapeError, "do not fit"),
        (lambda: MATRIX[MATRIX], IndexError, "integers, slices and booleans"),
        (lambda: MATRIX & MATRIX, TypeError, "boolean"),
        (lambda: MATRIX.backward(), ShapeError, "cotangent"),
        (lambda: MATRIX.backward(np.ones(3)), ShapeError, r"\(3,\)"),
        (lambda: MATRIX.detach().sum().backward(), UsageError, "requires_grad"),
        (lambda: tl.grad(tl.exp)(MATRIX), ShapeError, "single number"),
        (lambda: tl.grad(tl.exp, 1)(1.0), UsageError, "argnums"),
        (lambda: tl.tensor([1], requires_grad=True), UsageError, "only a tensor of floats"),
        (lambda: tl.Tensor(["a"]), UsageError, "holds float32"),
        (lambda: tl.Op("bad", np.sum, lambda g, y, x: g)(MATRIX).backward(), ShapeError, "rule of bad returned"),
        (lambda: tl.Op("bad", np.sum, lambda g, y, x: 1.0)(MATRIX).backward(), TypeError, "write it in ops"),
    ],
)
def test_a_mistake_is_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(np.exp(x) * np.abs(x), axis=0, keepdims=True),
        lambda x: np.ones((4, 2)) @ x - np.arange(3.0),
        lambda x: np.concatenate([x, np.ones((1, 3))]).T,
        lambda x: np.where(x > 0, np.sqrt(np.square(x)), np.clip(x, -0.5, None)),
        lambda x: np.einsum("ij,kj", x, np.maximum(x, 0.1)),
        lambda x: np.dot(np.transpose(x), np.reshape(x, (2, 3))) / np.var(x, ddof=1) + np.amax(x),
    ],
)
def test_numpys_functions_are_differentiated(function):
    array = np.random.default_rng(0).standard_normal((2, 3))
    np.testing.assert_allclose(function(variable(array)).numpy(), function(array))
    assert tl.gradcheck(function, array)


@pytest.mark.parametrize(
    "function",
    [
        np.median,
        np.linalg.pinv,
        np.cbrt,
        np.add.reduce,
        lambda x: np.dstack([x, x]),
        lambda x: np.exp(x, out=np.empty((2, 3))),
        lambda x: np.ones((2, 3)).__iadd__(x),
    ],
)
def test_numpys_other_functions_are_refused_when_a_gradient_would_be_lost(function):
    with pytest.raises(TypeError, match="cannot be differentiated"):
        function(MATRIX)
    np.testing.assert_array_equal(function(MATRIX.detach()), function(MATRIX.numpy()))


def test_a_tensor_converts_and_prints_like_an_array():
    with tl.no_grad():
        assert np.shares_memory(np.asarray(MATRIX), MATRIX.numpy())
        assert not np.shares_memory(np.array(MATRIX), MATRIX.numpy())
    assert np.allclose(MATRIX, 1) and np.shape(MATRIX) == (2, 3) and len(list(MATRIX)) == 2
    assert f"{MATRIX.sum():.2f} {MATRIX[0]}" == "6.00 Tensor([1., 1., 1.], dtype=float64, requires_grad=True)"


def test_a_loss_that_is_kept_does_not_keep_its_activations_and_can_be_differentiated_again():
    w = variable(np.linspace(-1, 1, 2000))
    kept = (w * 3).tanh()
    hidden = (kept * kept).relu_()
    watched, loss = weakref.ref(hidden.numpy()), (hidden * hidden).sum()
    del hidden
    loss.backward()
    first = w.grad.numpy().copy()
    assert watched() is None
    np.testing.assert_allclose(tl.autograd.grad(loss, kept)[0].numpy(), 4 * kept.numpy() ** 3)
    del kept
    loss.backward()
    assert np.array_equal(w.grad.numpy(), 2 * first)
    w.detach().zero_()
    with pytest.raises(UsageError, match="changed in place"):
        loss.backward()
