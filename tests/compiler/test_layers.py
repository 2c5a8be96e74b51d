"""The usual layers, through plans, against the eager ops in float64."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.compiler.conv import winograd
from tensorlite.loops import Loop
from tensorlite.nn import functional as F
from tensorlite.parallel.network import Network
from tests import zoo
from tests.compiler.comparing import agree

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


@pytest.mark.parametrize(
    ("tile", "images", "filters", "padding", "dilation", "ceil_mode"),
    [
        ((4, 4), (7, 32, 13, 13), (64, 32, 3, 3), 0, 1, True),
        ((4, 4), (1, 8, 6, 6), (9, 8, 3, 3), 0, 1, False),
        ((4, 2), (3, 9, 7, 6), (11, 9, 3, 3), (2, 1), 1, False),
        ((3, 4), (5, 18, 9, 7), (20, 9, 3, 3), 2, 2, None),
        ((2, 2), (2, 8, 9, 8), (8, 8, 5, 5), 0, 1, True),
        ((4, 1), (2, 8, 6, 5), (9, 8, 2, 1), 0, 1, None),
        ((2, 2), (53, 8, 9, 8), (8, 8, 3, 3), 1, 1, True),  # in three groups, and a rest
        ((4, 4), (48, 8, 7, 7), (8, 8, 3, 3), 1, 1, None),
    ],
)
def test_winograd_with_any_tile(plans, monkeypatch, tile, images, filters, padding, dilation, ceil_mode):
    def layer(x, w, b):
        y = F.conv2d(x, w, b, 1, padding, dilation, images[1] // filters[1])
        return y if ceil_mode is None else F.max_pool2d(y, 2, ceil_mode=ceil_mode)

    monkeypatch.setattr(winograd, "cheapest", lambda *given: (0.1, tile))
    monkeypatch.setattr(winograd, "FEWEST_TILES", 16)  # several blocks, and a shorter last one
    agree(plans, layer, images, filters, filters[:1], tolerance=4e-6)


def test_large_tiles_may_break_a_tie_but_leave_the_parameters_gradients_as_they_are():
    tl.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.MaxPool2d(2))
    images = np.zeros((4, 1, 20, 20), np.float32)
    images[:, :, 8:11, 6:9] = np.random.default_rng(0).random((4, 1, 3, 3))
    gradients = []
    for run in (tl.compile(model), model):
        model.zero_grad()
        (run(images) ** 2).sum().backward()
        gradients.append([parameter.grad.numpy() for parameter in model.parameters()])
    for found, wanted in zip(*gradients, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5 * abs(wanted).max())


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
    loss = lambda x, labels: F.cross_entropy(x, labels, ignore_index=None, label_smoothing=smoothing)  # noqa: E731
    agree(plans, loss, logits.astype(np.float32), np.arange(40) % 27, names=["cross_entropy", "mean"])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused(label):
    loss, logits = tl.compile(F.cross_entropy), np.zeros((2, 3), np.float32)
    with pytest.raises(tl.TensorliteError, match="label"):
        loss(logits, np.array([0, label]))
    assert loss(logits, np.array([0, 2])).item() == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    ("images", "filters", "stride", "dilation"),
    [
        ((2, 19, 7, 6), (19, 1, 3, 3), 1, 1),
        ((2, 5, 9, 9), (10, 1, 7, 7), 2, 1),
        ((2, 34, 6, 7), (18, 17, 3, 3), 2, 1),
        ((3, 9, 8, 8), (21, 9, 3, 2), 1, (2, 3)),
        ((2, 32, 9, 7), (16, 8, 3, 3), 1, 2),
    ],
)
def test_grouped_depthwise_and_dilated_convolution(plans, images, filters, stride, dilation):
    convolve = lambda x, w, b: F.conv2d(x, w, b, stride, 2, dilation, images[1] // filters[1])  # noqa: E731
    agree(plans, convolve, images, filters, filters[:1], names=["conv2d", "bias"])


def products(plan):
    return [
        row for row in plan.rows if isinstance(row.instruction, Loop) and row.instruction.stores[0].how == "product"
    ]


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (tl.matmul, (3, 2, 13, 7), (2, 7, 21)),
        (tl.matmul, (5, 701), (701, 419)),
        (lambda a, b: tl.einsum("bqhd,bkhd->bhqk", a, b), (2, 9, 3, 8), (2, 11, 3, 8)),
    ],
)
def test_batched_products_reach_the_product_kernel(plans, function, left, right):
    agree(plans, function, left, right)
    assert len(products(plans[0])) >= 3


def test_a_chain_of_pointwise_ops_and_views_is_one_kernel_each_way(plans):
    agree(plans, lambda x: (x * F.sigmoid(x) + 1)[:, None].T.tanh().T, (40, 33))
    assert [row.phase for row in plans[0].rows] == [0, 1]


@pytest.mark.parametrize("size", [3, 6, 21])
def test_the_spare_lanes_of_a_tail_stay_out_of_a_sum(plans, size):
    agree(plans, lambda a, b: (a / b).sum() + tl.log(b).mean(), (size,), np.linspace(1, 2, size))


def test_the_gradient_of_relu_at_nan_is_the_eager_one(plans):
    x = np.float32([np.nan, -1, 0, 2, np.inf, -np.inf])
    for function in (F.relu, lambda x: F.relu(x + x)):
        assert agree(plans, function, x)[1][0] != 0


@pytest.mark.parametrize("samples", [3, 32])  # the second goes in groups
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_network_is_one_loop_however_long(plans, kind, samples):
    layer, rows = kind(3, 20, 2, bidirectional=True, batch_first=samples > 3), []
    names = [name for name, _ in layer.named_parameters()]

    def run(x, *weights):
        vars(layer).update(zip(names, weights, strict=True))
        outputs, last = layer(x)
        return outputs.sum(0) + (last[1] if kind is nn.LSTM else last).sum()

    weights = [x.numpy() for x in layer.parameters()]
    for length in 5, 29:
        agree(plans, run, (samples, length, 3) if layer.batch_first else (length, samples, 3), *weights)
        rows.append(len(plans[-1].rows))
    assert rows[1] < rows[0] + 12


@pytest.mark.parametrize("name", zoo.MODELS | zoo.UNSEEN | zoo.PASTED)
def test_every_op_of_a_model_has_a_kernel(name):
    model = zoo.build(name, tl)
    images = np.zeros((4, 1, 28, 28), np.float32)
    loss, targets = (F.mse_loss, images) if name in zoo.RECONSTRUCTING else (None, np.zeros(4, int))
    assert not Network(model, loss).plan(images, targets).slow_ops
