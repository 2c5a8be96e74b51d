import math

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.context import shard_context
from tensorlite.nn import functional as F

LAYERS = [  # each is made by the same code in both libraries
    (lambda nn: nn.Linear(4, 3), (2, 5, 4)),
    (lambda nn: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, dilation=(1, 2), groups=2), (2, 4, 7, 6)),
    (lambda nn: nn.Conv2d(2, 3, 3, padding="same", bias=False), (2, 5, 4)),
    (lambda nn: nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(2, 1), nn.Flatten()), (2, 3, 7, 6)),
    (lambda nn: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Identity(), nn.LogSoftmax(1)), (2, 3, 4, 5)),
    (lambda nn: nn.Sequential(nn.GELU(), nn.Tanh(), nn.LeakyReLU(0.2), nn.ReLU(), nn.Sigmoid(), nn.Softmax(0)), (4, 3)),
    (lambda nn: nn.BatchNorm1d(3), (5, 3)),
    (lambda nn: nn.BatchNorm1d(3, affine=False, momentum=0.3), (2, 3, 4)),
    (lambda nn: nn.BatchNorm2d(3, eps=0.1), (2, 3, 4, 2)),
    (lambda nn: nn.BatchNorm2d(3, track_running_stats=False), (2, 3, 4, 2)),
    (lambda nn: nn.LayerNorm((3, 4)), (2, 3, 4)),
    (lambda nn: nn.GRU(3, 4), (5, 2, 3)),
    (lambda nn: nn.GRU(3, 4, bias=False, batch_first=True), (5, 3)),
    (lambda nn: nn.GRU(3, 4, num_layers=2, batch_first=True, bidirectional=True), (2, 5, 3)),
]


@pytest.mark.parametrize(("make", "shape"), LAYERS)
def test_a_layer_takes_pytorchs_weights_and_matches_it_in_training_and_in_eval_mode(make, shape, torch):
    generator = np.random.default_rng(0)
    layer, twin = make(nn).double(), make(torch.nn).double()
    for parameter in twin.parameters():
        parameter.data = torch.tensor(generator.standard_normal(parameter.shape))
    layer.load_state_dict(twin.state_dict())
    assert [name for name, _ in layer.named_parameters()] == [name for name, _ in twin.named_parameters()]
    for training in (True, True, False):
        array = generator.standard_normal(shape)
        x, twin_x = tl.Tensor(array, requires_grad=True), torch.tensor(array, requires_grad=True)
        outputs = [
            y if isinstance(y, tuple) else (y,) for y in (layer.train(training)(x), twin.train(training)(twin_x))
        ]
        for ours, theirs in zip(*outputs, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.detach(), atol=1e-10, strict=True)
            cotangent = generator.standard_normal(ours.shape)
            ours.backward(cotangent)
            theirs.backward(torch.tensor(cotangent), retain_graph=True)
        for ours, theirs in zip([x, *layer.parameters()], [twin_x, *twin.parameters()], strict=True):
            np.testing.assert_allclose(ours.grad, theirs.grad, atol=1e-10)
    for name, value in layer.state_dict().items():
        np.testing.assert_allclose(value, twin.state_dict()[name], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options", "target"),
    [
        ("CrossEntropyLoss", {"label_smoothing": 0.1}, np.array([2, 0])),
        ("NLLLoss", {"reduction": "sum"}, np.array([2, 0])),
        ("NLLLoss", {"ignore_index": 2}, np.array([2, 0])),
        ("CrossEntropyLoss", {"weight": np.array([1.0, 2.0, 3.0])}, np.array([[0.2, 0.3, 0.5], [0, 1, 0]])),
        ("CrossEntropyLoss", {"label_smoothing": 0.1}, np.eye(2, 3)),
        ("BCEWithLogitsLoss", {"weight": np.array([1.0, 2.0, 3.0])}, np.eye(2, 3)),
        ("MSELoss", {"reduction": "none"}, np.eye(2, 3)),
        ("BCEWithLogitsLoss", {"pos_weight": np.array([1.0, 2.0, 3.0])}, np.eye(2, 3)),
    ],
)
def test_a_loss_module_matches_pytorchs(name, options, target, torch):
    x = np.array([[1000.0, -1000.0, 0.0], [0.5, 2.0, -1.0]])
    converted = {key: torch.tensor(value) if isinstance(value, np.ndarray) else value for key, value in options.items()}
    expected = getattr(torch.nn, name)(**converted)(torch.tensor(x), torch.tensor(target))
    np.testing.assert_allclose(getattr(nn, name)(**options)(x, target), expected)


def test_a_gru_carries_on_from_its_state():
    gru, x = nn.GRU(2, 3, num_layers=2), np.random.default_rng(0).standard_normal((6, 4, 2))
    np.testing.assert_allclose(gru(x[4:], gru(x[:4])[1])[0].numpy(), gru(x)[0][4:].numpy())


def test_an_embeddings_padding_row_is_zero_and_gets_no_gradient():
    table = nn.Embedding(3, 2, padding_idx=0)
    rows = table(np.array([[0, 2, 2]]))
    rows.sum().backward()
    assert (rows[0, 0].tolist(), table.weight.grad.tolist()) == ([0, 0], [[0, 0], [0, 0], [2, 2]])


def test_gelu_is_exact_to_float64_far_into_both_tails():
    x = np.concatenate([np.random.default_rng(0).uniform(-12, 12, 5000), [-1e300, -41, 0, 41, 1e300, np.nan]])
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x]
    np.testing.assert_allclose(F.gelu(x), expected, atol=4e-15, rtol=0)


def test_the_first_of_tied_pixels_wins_and_nan_survives():
    x = tl.Tensor([[[0.0, 0.0, 9.0, 1.0], [0.0, 0.0, np.nan, 2.0]]], requires_grad=True)
    y = F.relu(F.max_pool2d(x + 1, 2))
    y.backward(np.ones(y.shape))
    np.testing.assert_array_equal(y.numpy(), [[[1, np.nan]]])
    assert x.grad.tolist() == [[[1, 0, 0, 0], [0, 0, 1, 0]]]


def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask():
    tl.manual_seed(0)
    x = tl.Tensor(np.ones((100, 100), np.float32), requires_grad=True)
    y = nn.Dropout(0.2)(x)
    y.sum().backward()
    assert (np.unique(y.numpy()).tolist(), y.dtype, y.mean().item()) == (
        [0, 1.25],
        np.float32,
        pytest.approx(1, abs=0.02),
    )
    assert x.grad.tolist() == y.tolist() != F.dropout(x, 0.2).tolist()
    assert nn.Dropout(0.2).eval()(x) is x and not F.dropout(x, 1).numpy().any()
    tl.manual_seed(0)
    assert F.dropout(x, 0.2).tolist() == y.tolist()


def test_dropout_depends_on_the_row_in_the_batch_and_the_site_but_not_on_the_shard():
    def masks(first_row, rows):
        with shard_context([5, first_row]):
            return np.stack([F.dropout(np.ones((rows, 4, 8))).numpy() for _ in range(2)], axis=1)

    whole = masks(0, 6)
    np.testing.assert_array_equal(whole, np.concatenate([masks(0, 4), masks(4, 2)]))
    assert (whole[:, 0] != whole[:, 1]).any()


IMAGES, LOGITS = np.ones((2, 3, 4, 4), np.float32), np.ones((2, 3))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Linear(5, 2)(LOGITS), ShapeError, r"\(\.\.\., 5\), not \(2, 3\)"),
        (lambda: nn.Linear(0, 2), ShapeError, "1 or more"),
        (lambda: nn.Conv2d(1, 2, 3)(IMAGES), ShapeError, r"\(N, 1, H, W\), not \(2, 3, 4, 4\)"),
        (lambda: nn.Conv2d(3, 2, 5)(IMAGES), ShapeError, "too small for a 5×5"),
        (lambda: nn.Conv2d(3, 2, 1, groups=2), ShapeError, "2 groups"),
        (lambda: nn.Conv2d(3, 2, 1, stride=0), ShapeError, "stride"),
        (lambda: nn.Conv2d(3, 2, 3, stride=2, padding="same")(IMAGES), ShapeError, "at stride 1"),
        (lambda: F.max_pool2d(IMAGES, 2, padding=2), ShapeError, "half its window"),
        (lambda: nn.BatchNorm2d(4)(IMAGES), ShapeError, r"\(N, 4, \.\.\.\)"),
        (lambda: nn.BatchNorm1d(3)(IMAGES), ShapeError, r"\(N, C\) or \(N, C, L\)"),
        (lambda: nn.BatchNorm1d(3)(LOGITS[:1]), ShapeError, "two or more"),
        (lambda: nn.LayerNorm(4)(LOGITS), ShapeError, r"ends in \(4,\)"),
        (lambda: nn.GRU(3, 2)(LOGITS, np.ones((1, 5))), ShapeError, r"states \(1, 2\), not \(1, 5\)"),
        (lambda: nn.Embedding(3, 2)([-1]), UsageError, "from 0 to 2, and one is -1"),
        (lambda: nn.GELU(approximate="erf")(np.ones(1)), ValueError, "approximate"),
        (lambda: nn.Dropout(1.5), UsageError, "from 0 to 1"),
        (lambda: nn.Sequential(nn.ReLU), UsageError, "holds modules"),
        (lambda: F.cross_entropy(LOGITS, [0, 3]), UsageError, "from 0 to 2, and one is 3"),
        (lambda: F.nll_loss(LOGITS, [0, -1]), UsageError, "one is -1"),
        (lambda: F.cross_entropy(LOGITS, [0.0, 1.0]), ShapeError, r"integer labels of shape \(2,\)"),
        (lambda: F.mse_loss(np.ones((2, 1)), np.ones(2)), ShapeError, "one shape"),
        (lambda: F.mse_loss(LOGITS, LOGITS, reduction="total"), UsageError, "reduction"),
    ],
)
def test_a_mistake_is_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
