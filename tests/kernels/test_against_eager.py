"""Every kernel, through the plan that uses it, against the eager ops in float64.

All buffers start as NaN and have a guard zone behind them, so a kernel that reads or writes out of bounds shows.
"""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.compiler import compiled, steps
from tensorlite.compiler import placing as layout
from tensorlite.compiler.plan import Plan
from tensorlite.cpu.runtime import arena
from tensorlite.cpu.runtime.kernels import Kernel
from tensorlite.nn import functional as F

GUARD = 128  # bytes


@pytest.fixture
def plans(monkeypatch):
    """The plans that ran, each in an arena that shares no memory between buffers and has its guard zones checked."""
    ran, scratch_parts, buffers_seen = [], {}, []
    scratch, run = steps.Code.scratch, Plan.run

    def guarded_scratch(code, floats):
        place = scratch(code, floats)
        scratch_parts.setdefault(id(code.instructions), []).append((place.offset, 4 * floats))
        code.scratch_bytes += GUARD
        return place

    def spread_out(buffers):
        end = arena.HEAD + GUARD
        for buffer in buffers:
            buffer.offset, end = end, end + steps.aligned(buffer.size) + GUARD
        buffers_seen[:] = buffers
        return end + arena.TAIL

    def checked_run(plan, memories, memory, phase=0):
        if phase == 0:
            memory[arena.HEAD :] = 255
        run(plan, memories, memory, phase)
        writable = np.arange(memory.size) < arena.HEAD
        parts = {part.homes.get("scratch"): part for parts in plan._layout.phases for part in parts}
        for buffer in buffers_seen:
            pieces = scratch_parts[id(parts[buffer].instructions)] if buffer in parts else [(0, buffer.size)]
            for offset, size in pieces:
                writable[buffer.offset + offset : buffer.offset + offset + size] = True
        assert (memory[~writable] == 255).all(), "a kernel wrote outside its buffers"
        assert all((output.base[output.size :] == 255).all() for output in guarded_outputs)
        ran.append(plan)

    guarded_outputs = []

    def guarded_empty(spec):
        guarded_outputs.append(np.full(steps.size_of(spec) + GUARD, 255, np.uint8)[:-GUARD])
        return guarded_outputs[-1]

    monkeypatch.setattr(steps.Code, "scratch", guarded_scratch)
    monkeypatch.setattr(layout, "pack", spread_out)
    monkeypatch.setattr(compiled, "_empty", guarded_empty)
    monkeypatch.setattr(Plan, "run", checked_run)
    return ran


def agree(plans, function, *inputs, names, tolerance=2e-5):
    """`inputs` are shapes or arrays. The plan must consist of the steps `names`, all on kernels."""
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(x, np.float32) if isinstance(x, tuple) else x for x in inputs]
    results = []
    for run, dtype in ((tl.compile(function), np.float32), (function, np.float64)):
        tensors = [tl.Tensor(x.astype(dtype), True) if x.dtype.kind == "f" else tl.Tensor(x) for x in arrays]
        tl.manual_seed(1)
        y = run(*tensors)
        y.backward(np.random.default_rng(1).standard_normal(y.shape))
        results.append([y.numpy(), *(x.grad.numpy() for x in tensors if x.requires_grad)])
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * max(1, np.nanmax(abs(wanted))))
    assert [step.name for step in plans[0].steps] == names
    codes = [code for step in plans[0].steps for code in (step.forward, step.backward)]
    assert all(isinstance(function, Kernel) for code in codes for function, _ in code.instructions)


CONVOLUTIONS = [  # images, filters, stride, padding
    ((3, 1, 28, 28), (32, 1, 3, 3), 1, 0),
    ((3, 32, 13, 13), (64, 32, 3, 3), 1, 0),
    ((2, 64, 6, 6), (130, 64, 3, 3), 1, 0),
    ((9, 31, 9, 8), (21, 31, 3, 3), 1, 1),
    ((1, 8, 7, 5), (9, 8, 3, 3), 1, (2, 1)),
    ((2, 6, 14, 12), (16, 6, 5, 5), 1, 0),
    ((2, 1, 11, 9), (7, 1, 3, 2), (2, 1), (1, 0)),
    ((2, 32, 9, 9), (3, 32, 3, 3), 2, 2),
]


UNPOOLED = [
    ((2, 5, 5, 4), (3, 5, 1, 1), 2, 0),
    ((2, 21, 6, 7), (19, 21, 5, 4), 1, (2, 0)),
    ((2, 16, 4, 5), (5, 16, 1, 1), 1, 0),
    ((1, 17, 3, 3), (4, 17, 2, 2), 1, 2),
]


@pytest.mark.parametrize(("images", "filters", "stride", "padding"), CONVOLUTIONS + UNPOOLED)
def test_convolution(plans, images, filters, stride, padding):
    convolve = lambda x, w, b: F.conv2d(x, w, b, stride, padding)  # noqa: E731
    agree(plans, convolve, images, filters, filters[:1], names=["conv2d+bias"])


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("images", "filters", "stride", "padding"), CONVOLUTIONS)
def test_convolution_with_pooling(plans, images, filters, stride, padding, ceil_mode):
    def layer(x, w, b):  # the GELU in front puts the images and their gradient in the arena
        return F.max_pool2d(F.relu(F.conv2d(F.gelu(x), w, b, stride, padding)), 2, ceil_mode=ceil_mode)

    agree(plans, layer, images, filters, filters[:1], names=["gelu", "conv2d+bias+max_pool2d", "relu"])


@pytest.mark.parametrize("channels", [1, 32])
def test_on_blank_images_the_first_position_of_a_window_wins(plans, channels):
    blank = np.ones((2, channels, 8, 8), np.float32)
    layer = lambda x, w: F.max_pool2d(F.conv2d(x, w), 2)  # noqa: E731
    agree(plans, layer, blank, (16, channels, 3, 3), names=["conv2d+max_pool2d"])


@pytest.mark.parametrize("position", range(4))
def test_nan_survives_pooling_and_relu(position):
    x = np.ones((1, 8, 2, 2), np.float32)
    x[0, 3].flat[position] = np.nan
    y = tl.compile(lambda x: F.relu(F.max_pool2d(x, 2)))(x).numpy().ravel()
    assert np.isnan(y).tolist() == [channel == 3 for channel in range(8)]
    x = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)])
    fused = tl.compile(lambda x, w: F.max_pool2d(F.conv2d(x, w), 2))(x, np.ones((8, 8, 3, 3), np.float32))
    assert np.isnan(fused.numpy()).all()


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(16, 512, 64), (1, 1, 1), (7, 203, 13), (101, 9, 37)])
def test_linear(plans, rows, inputs, outputs):
    agree(plans, F.linear, (rows, inputs), (outputs, inputs), (outputs,), names=["linear+bias"])


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize(
    ("size", "stride", "padding", "ceil_mode"),
    [(2, 2, 0, True), (2, 2, 0, False), (3, 2, 1, True), ((1, 3), 1, 0, False)],
)
def test_max_pooling_with_ties(plans, channels, size, stride, padding, ceil_mode):
    x = np.random.default_rng(0).integers(3, size=(2, channels, 7, 6)).astype(np.float32)
    agree(plans, lambda x: F.max_pool2d(x, size, stride, padding, ceil_mode=ceil_mode), x, names=["max_pool2d"])


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1)])
def test_average_pooling(plans, size, stride):
    agree(plans, lambda x: F.avg_pool2d(x, size, stride), (2, 11, 7, 6), names=["avg_pool2d"])


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (70, 33), (3, 17, 9, 5)])
def test_batch_norm_far_from_zero(plans, shape, relu):
    def layer(x, weight, bias):
        y = F.batch_norm(x, None, None, weight, bias, training=True)
        return F.relu(y) if relu else y

    x = 100 + np.random.default_rng(2).standard_normal(shape, np.float32)
    agree(plans, layer, x, shape[1:2], shape[1:2], names=["batch_norm" + "+relu" * relu], tolerance=1e-4)


def test_batch_norm_keeps_running_statistics_and_evaluates_with_them():
    x = np.random.default_rng(0).normal(2, 3, (4, 5, 3, 3)).astype(np.float32)
    layer = tl.nn.BatchNorm2d(5)
    run = tl.compile(layer)
    run(x)
    mean, variance = 0.1 * x.mean((0, 2, 3)), 0.9 + 0.1 * x.var((0, 2, 3), ddof=1)
    np.testing.assert_allclose(layer.running_mean.numpy(), mean, rtol=1e-5)
    np.testing.assert_allclose(layer.running_var.numpy(), variance, rtol=1e-5)
    layer.eval()
    with tl.no_grad():
        wanted = (x - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)
        np.testing.assert_allclose(run(x).numpy(), wanted, atol=1e-5)


def test_gelu_over_its_whole_range(plans):
    x = np.linspace(-14, 14, 1001, dtype=np.float32)
    agree(plans, F.gelu, x, names=["gelu"], tolerance=4e-7)


@pytest.mark.parametrize("shape", [(5, 13), (3, 5, 4, 3)])
def test_dropout_draws_the_eager_mask(plans, shape):
    agree(plans, lambda x: F.dropout(x, 0.3), shape, names=["dropout"])


def test_a_residual_sum_then_a_global_mean(plans):
    agree(plans, lambda a, b: F.relu(a + b).mean((2, 3)), (3, 11, 7, 6), (3, 11, 7, 6), names=["add+relu", "mean"])


@pytest.mark.parametrize(("before", "after"), [((2, 19, 5, 7), (2, 665)), ((3, 64), (3, 16, 2, 2)), ((4, 3), (2, 6))])
def test_reshape_follows_the_logical_order(plans, before, after):
    agree(plans, lambda x: x.reshape(after), before, names=["reshape"])


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy_with_extreme_logits(plans, smoothing):
    logits = np.random.default_rng(0).standard_normal((40, 27), np.float32) * np.geomspace(0.1, 300, 40)[:, None]
    loss = lambda x, labels: F.cross_entropy(x, labels, label_smoothing=smoothing)  # noqa: E731
    agree(plans, loss, logits.astype(np.float32), np.arange(40) % 27, names=["cross_entropy", "mean"])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused(label):
    loss, logits = tl.compile(F.cross_entropy), np.zeros((2, 3), np.float32)
    with pytest.raises(tl.TensorliteError, match="label"):
        loss(logits, np.array([0, label]))
    assert loss(logits, np.array([0, 2])).item() == pytest.approx(np.log(3))
