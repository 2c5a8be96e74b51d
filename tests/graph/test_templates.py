import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import CaptureError, ShapeError
from tensorlite.graph.capture import rule_template, trace
from tensorlite.graph.context import shard_context
from tensorlite.nn import functional as F


def variable(values):
    return tl.Tensor(values, requires_grad=True, dtype=np.float64)


def names(results):
    return [result.op.name for result in results]


def test_a_template_is_applied_to_new_inputs_and_leaves_the_original_alone():
    a = variable(np.ones(2))
    b = a**2
    for template in (tl.cut(a, b), tl.capture(lambda a: a**2, a)):
        assert template([2, 3]).tolist() == [4, 9]
    assert b.tolist() == [1, 1]


def test_every_read_of_an_input_is_replaced():
    assert tl.capture(lambda a: a + a, 1.0)(2).item() == 4


def test_a_cut_copies_nothing_before_its_inputs():
    h = 2 * variable(1.0)
    template = tl.cut(h, h + 1)
    assert (template(10).item(), names(template.nodes)) == (11, ["add"])


def test_a_gradient_graph_is_a_template_and_can_be_differentiated_again():
    p = variable(1.0)
    for template in (tl.capture(tl.grad(lambda p: p**2), 1.0), tl.cut(p, tl.grad(lambda p: p**2)(p))):
        assert (template(3).item(), tl.grad(template)(3.0).item()) == (6, 2)


COST = tl.capture(tl.value_and_grad(lambda p, target: (p - target) ** 2), 1.0, 0.0)


def on_two_workers(parameters):
    with ThreadPoolExecutor(2) as pool:
        return [(cost.item(), gradient.item()) for cost, gradient in pool.map(COST, parameters, [0, 0])]


def test_two_workers_share_a_parameter():
    p = variable(1.0)
    p.data -= 0.25 * sum(gradient for _, gradient in on_two_workers([p, p]))
    assert on_two_workers([p, p]) == [(0, 0), (0, 0)]


def test_two_workers_keep_separate_parameters():
    own = [variable(1.0), variable(1.0)]
    own[0].data -= 0.5 * on_two_workers(own)[0][1]
    assert on_two_workers(own) == [(0, 0), (1, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones(2)], r"takes 2 inputs \(input 0: float64\[2\], input 1: int64\[\]\), not 1"),
        ([np.ones(3), 0], r"input 0 .* float64\[2\], not float64\[3\]"),
        ([np.ones(2, np.float32), 0], r"input 0 .* not float32\[2\]"),
        ([np.ones(2), 0.5], r"input 1 .* int64\[\], not float64\[\]"),
    ],
)
def test_a_wrong_input_is_named(arguments, message):
    with pytest.raises(ShapeError, match=message):
        tl.capture(lambda x, index: x[index], np.ones(2), 0)(*arguments)


def test_a_trainable_tensor_must_be_listed():
    x, weight = variable(1.0), variable(2.0)
    for attempt in (lambda: tl.capture(lambda x: x * weight, x), lambda: tl.cut(x, x * weight)):
        with pytest.raises(CaptureError, match="trainable"):
            attempt()
    doubled = weight * 2
    with pytest.raises(CaptureError, match="trainable"):
        tl.capture(lambda x: x * doubled, x)
    assert tl.capture(lambda x: x * weight, x, parameters=[weight])(3, 5).item() == 15


def test_other_tensors_and_arrays_are_copied_as_constants():
    array = np.ones(2)
    tensor = tl.as_tensor(array)
    template = tl.capture(lambda x: x + array + tl.exp(tensor * 0) * tensor, array)
    array[:] = 100
    assert template([1, 2]).tolist() == [3, 4]


def test_inputs_may_be_unread_and_outputs_come_in_the_listed_order():
    a, b, c = variable(1.0), variable(1.0), variable(1.0)
    early, late = a + 1, c * 10
    assert [y.item() for y in tl.cut([a, b, c], [late, early, c, late])(1, 2, 3)] == [30, 2, 3, 30]
    assert names(tl.capture(lambda a, b: (tl.exp(b), -a)[1], a, b).nodes) == ["negative"]


def test_labels_and_masks_are_inputs_and_not_baked_in():
    template = tl.capture(lambda x, rows: tl.where(x > 0, x, 0)[rows], np.ones(3), np.zeros(2, int))
    assert template([-1, 2, 3], [0, 2]).tolist() == [0, 3]


def test_a_cut_through_a_result_without_history_needs_a_recording():
    x = variable([1.0, 1.0])
    with pytest.raises(CaptureError, match=r"greater.*tl\.record"):
        tl.cut(x, tl.where(x > 0, x, 0))
    x = tl.Tensor([1.0, 1.0])
    with tl.record():
        y = tl.where(x > 0, x, 0)
    assert tl.cut(x, y)([-1, 2]).tolist() == [0, 2]


def test_no_grad_and_detach_still_stop_gradients_in_a_template():
    def function(x):
        with tl.no_grad():
            frozen = x * x
        return x * frozen + x * x.detach()

    assert tl.grad(tl.capture(function, 1.0))(3.0).item() == tl.grad(function)(3.0).item() == 12


@pytest.mark.parametrize(
    "read", [tl.Tensor.item, tl.Tensor.numpy, bool, float, np.asarray, lambda x: x[x > 0], lambda x: x.data.tolist()]
)
def test_reading_a_value_cannot_be_captured(read):
    with pytest.raises(CaptureError):
        tl.capture(read, [1.0])
    assert (variable(1.0) + 1).item() == 2


def test_reading_a_parameter_cannot_be_captured_either():
    weight = variable(2.0)
    with pytest.raises(CaptureError):
        trace(lambda x: x * weight.item(), 1.0)


def test_a_recording_holds_its_own_blocks_ops_in_order():
    x = tl.Tensor(1.0)
    before = x + 1
    with tl.record() as outer:
        tl.exp(before)
        with pytest.raises(KeyError), tl.record() as inner, ThreadPoolExecutor(1) as pool:
            tl.sin(x)
            pool.submit(tl.tanh, x).result()
            raise KeyError
        tl.cos(x)
    tl.log(x)
    assert (names(outer), names(inner)) == (["exp", "sin", "cos"], ["sin"])


def test_a_template_prints_as_text_and_as_graphviz():
    quoted = tl.Op('say "hi"', np.negative)
    template = tl.capture(lambda x: quoted((x * 2).sum(1)), np.ones((2, 3), np.float32))
    assert str(template).splitlines() == [
        "template(v0: float32[2, 3]):",
        "    v1: float32[] = 2.0",
        "    v2: float32[2, 3] = multiply(v0, v1)",
        "    v3: float32[2] = sum(v2, axis=(1,), keepdims=False)",
        '    v4: float32[2] = say "hi"(v3)',
        "    return v4",
    ]
    for line in [
        "digraph template {",
        "v0 -> v2;",
        "v1 -> v2;",
        "v4 -> output0;",
        r'v4 [label="say \"hi\"\nfloat32[2]"];',
    ]:
        assert line in template.to_dot()


def test_captured_dropout_draws_anew_each_time():
    template = tl.capture(F.dropout, np.ones(100))
    assert template(np.ones(100)).tolist() != template(np.ones(100)).tolist()


def test_a_template_refuses_to_update_buffers():
    norm, x = nn.BatchNorm1d(2), np.ones((3, 2), np.float32)
    with pytest.raises(CaptureError, match="eval"):
        tl.capture(norm, x, parameters=norm.parameters())
    assert len(tl.capture(norm.eval(), x, parameters=norm.parameters()).inputs) == 3


def test_a_trace_is_a_pure_function_that_agrees_with_an_eager_shard():
    norm = nn.BatchNorm1d(3)
    model = nn.Sequential(nn.Linear(2, 3), norm, nn.Dropout(), norm, nn.Dropout())
    x, key = np.random.default_rng(0).standard_normal((5, 2), np.float32), np.array([7, 3])
    traced = trace(model, x)
    with shard_context(key) as context:
        expected = [model(x), *context.changes().values()]
    assert [id(buffer) for buffer in traced.updated] == [id(buffer) for buffer in model.buffers()]
    assert [y.tolist() for y in traced.template(x, key, *traced.free)] == [y.tolist() for y in expected]
    assert norm.running_mean.tolist() == [0, 0, 0]


def test_a_rule_template_gives_the_needed_gradients_with_broadcasting_undone():
    a, b, g = np.ones((2, 3)), np.float32([1, 2, 3]), np.arange(6.0).reshape(2, 3)
    template = tl.capture(tl.multiply, a, b)
    (gradient,) = rule_template(template.nodes[0], template.specs, (False, True))(g, a * b, a, b)
    assert (gradient.tolist(), gradient.dtype) == ([3, 5, 7], np.float32)


def test_capture_foresees_promotion_by_an_integer_operand():
    arrays = np.ones((2, 2), np.int64), np.ones((2, 2), np.float32)
    template = tl.capture(tl.matmul, *arrays)
    assert template.specs[template.outputs[0]].dtype == template(*arrays).dtype == np.float32


def test_capture_takes_no_memory_for_activations():
    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    images = np.broadcast_to(np.float32(0), (1024, 16, 28, 28))  # 51 MB
    tracemalloc.start()
    try:
        trace(model, images)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_a_compiled_model_follows_train_and_eval():
    model = nn.Sequential(nn.Identity(), nn.Dropout())
    compiled, x = tl.compile(model), np.ones((4, 50), np.float32)
    for training in (True, False, True):
        model.train(training)
        assert bool(compiled(x).numpy().all()) is not training
