import json

import numpy as np
import pytest
from PIL import Image

import tensorlite as tl
from tensorlite import nn
from tensorlite.autograd.onnx import Onnx
from tensorlite.datasets import Preparation
from tensorlite.errors import UsageError
from tensorlite.nn import functional as F
from tensorlite.nn.model_files import built_in_models
from tests import zoo
from tests.autograd.spelling_table import NUMPY, TORCH
from tests.autograd.test_spellings import function_of

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from tensorlite.exchange.onnx import export_onnx  # noqa: E402

SHAPE = (2, 7, 6)


class Apply(nn.Module):
    def __init__(self, function, *layers):
        self.function, self.layers = function, layers

    def forward(self, x):
        return self.function(x, *self.layers).reshape(len(x), -1)


def normalised(images):
    images = images.astype(np.float64)
    centred, spread = images - images.mean((1, 2, 3), keepdims=True), images.std((1, 2, 3), keepdims=True)
    return (centred * 0.25 / np.where(spread > 1e-9, spread, np.inf) + 0.172575).astype(np.float32)


def exported(model, path, shape, classes=("a", "b")):
    export_onnx(model, path / "model.onnx", shape, classes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path / "model.onnx", options, providers=["CPUExecutionProvider"])


def assert_agrees(model, path, shape, counts=(1, 3)):
    session = exported(model, path, shape)
    for count in counts:
        images = np.random.default_rng(count).integers(0, 256, (count, *shape)).astype(np.float32) / 255
        with tl.no_grad():
            expected = model.eval()(normalised(images)).numpy()
        np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, atol=1e-4, rtol=0)


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


@pytest.mark.parametrize("name", built_in_models())
def test_onnxruntime_agrees_on_every_built_in_model(name, tmp_path):
    model = nn.build_model(name, (1, 28, 28), 26, dropout=True)
    with tl.no_grad():  # moves the running statistics away from 0 and 1
        model(normalised(np.random.default_rng(0).random((2, 1, 28, 28))))
    assert_agrees(model, tmp_path, (1, 28, 28))
    assert onnx.TensorProto.DOUBLE not in {x.data_type for x in onnx.load(tmp_path / "model.onnx").graph.initializer}


def rows(x):
    return x.reshape(len(x), 14, 6)


CASES = {
    "conv": (lambda x, conv: conv(x), lambda: nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 2), (1, 2), groups=2)),
    "same": (lambda x, conv: conv(x), lambda: nn.Conv2d(2, 3, 4, padding="same", bias=False)),
    "gru": (lambda x, gru: gru(rows(x))[0][:, -1], lambda: nn.GRU(6, 3, 2, batch_first=True, bidirectional=True)),
    "gru by time": (lambda x, gru: gru(rows(x).swapaxes(0, 1))[1][-1], lambda: nn.GRU(6, 3)),
    "layer norm": (lambda x, norm: norm(x), lambda: nn.LayerNorm((7, 6))),
    "batch norm 1d": (lambda x, norm: norm(rows(x)), lambda: nn.BatchNorm1d(14, affine=False)),
    "batch statistics": (lambda x, norm: norm(x), lambda: nn.BatchNorm2d(2, track_running_stats=False)),
    "embedding": (
        lambda x, table: table((x > 0.2).astype(np.int64) + x.argmax(1)[:, None]),
        lambda: nn.Embedding(3, 2, 0),
    ),
    "linear": (lambda x, layer: layer(x), lambda: nn.Linear(6, 5)),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),),
    "window left out": (lambda x: F.avg_pool2d(x, 2, 2, 1, ceil_mode=True) + F.max_pool2d(x, 2, 2, 1, ceil_mode=True),),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_avg_pool2d(x, 1),),
    "activations": (lambda x: F.softmax(F.gelu(x), 1) + F.log_softmax(F.leaky_relu(x)) + F.softplus(F.sigmoid(x)),),
    "arithmetic": (
        lambda x: tl.clip(abs(x) ** 1.5 - 2**x, -1, 0) + tl.expm1(x) * tl.log1p(x * x) + (x != 0) * np.ones(6),
    ),
    "reductions": (lambda x: tl.logsumexp(x, 1) + x.var(1, ddof=1) + x.min(1) + x.sum(0).sum(0) / len(x),),
    "einsum": (lambda x: tl.einsum("ncij,nckj->nik", x, x),),
    "several arrays": (lambda x: x[:, [0, -1], [[-2], [3]], ::-2],),
    "indexing": (lambda x: x[:, None, ::-1, 1:-1:2, [0, -1, 2]][..., -1, :],),
    "causal mask": (lambda x: x.masked_fill(tl.ones(7, 6, dtype=tl.bool).triu(1), -np.inf).softmax(-1),),
    "padding, then pooling": (lambda x: F.max_pool2d(F.pad(x - 2, (2, 2, 1, 1)), 2),),
    "all but one image": (lambda x: tl.cat([x[1:].flatten(1)[:, [0, 5]], x[:1, 0, 0, :2]]),),
    "padding": (
        lambda x: tl.pad(
            tl.pad(x, [(0, 0), (0, 1), (2, 1), (0, 3)], constant_values=2), [(0,), (0,), (1,), (2,)], "reflect"
        ),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_agrees_on_every_layer_at_any_batch_size(case, tmp_path):
    function, *layers = CASES[case]
    assert_agrees(Apply(function, *[make() for make in layers]), tmp_path, SHAPE)


def test_ceil_mode_is_written_as_padding(tmp_path):
    def pools(x):
        sizes = [(k, s, p) for k in (2, 3, (4, 5)) for s in (2, 3) for p in (0, 1)]
        pooled = [pool(x - 1, *size, ceil_mode=True) for size in sizes for pool in (F.max_pool2d, F.avg_pool2d)]
        return tl.concatenate([each.reshape(len(x), -1) for each in pooled], 1)

    assert_agrees(Apply(pools), tmp_path, SHAPE, counts=[2])
    assert b"ceil_mode" not in (tmp_path / "model.onnx").read_bytes()


def test_blank_images_stay_finite_and_the_classes_are_in_the_metadata(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Dropout())
    session = exported(model, tmp_path, SHAPE, classes=["ä", 'a "b", c'])
    images = np.stack([np.zeros(SHAPE, np.float32), np.full(SHAPE, 0.3, np.float32)])
    np.testing.assert_allclose(session.run(["logits"], {"images": images})[0], 0.172575, atol=1e-6)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["ä", 'a "b", c']
    assert model[1].training


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (tl.Op("cube", lambda x: x**3), "the op cube at test_onnx.py:[0-9]+ cannot be exported"),
        (tl.Op("gelu", lambda x: x**3), "the op gelu .*cannot be exported"),
        (tl.Op("exp", np.sin), "the op exp .*cannot be exported"),
        (lambda x: x * x.max().item(), "reads a tensor's values"),
        (lambda x: tl.stack(list(x)), "depends on the number of images"),
        (lambda x: x / len(x) ** 2, "changes with the batch size"),
        (lambda x: x * (len(x) // 2 * 2), "the op multiply .*changes with the batch size"),
        (lambda x: x - x[:5].mean(0), "the op index .*small batch"),
        (lambda x: (x > 0) * np.uint64([2**63]), "the op multiply .*uint64"),
        (lambda x: F.conv2d(x.long(), np.ones((1, 2, 2, 2), int)), "the op conv2d .*not for int64"),
        (lambda x: tl.linalg.inv(x[..., :6, :] + np.eye(6)), "the op solve .*no ONNX form"),
        (lambda x: x[:, [0, 1], :, [1, 0]].swapaxes(0, 1), "the op index"),
    ],
)
def test_what_cannot_be_exported_is_named_and_no_file_is_left(function, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        export_onnx(Apply(function), tmp_path / "model.onnx", SHAPE, ["a"])
    assert not list(tmp_path.iterdir())


def test_a_node_of_the_wrong_type_is_named_and_never_written(tmp_path, monkeypatch):
    monkeypatch.setattr(tl.exp, "onnx", Onnx("Not"))
    with pytest.raises(UsageError, match=r"cannot be exported.*exp/Not"):
        export_onnx(Apply(tl.exp), tmp_path / "model.onnx", SHAPE, ["a"])
    assert not list(tmp_path.iterdir())


def test_weights_that_no_onnx_file_holds_are_refused(tmp_path):
    huge = nn.Parameter(np.zeros(1, np.float32))
    huge.data = np.broadcast_to(huge.data, 2**29)
    with pytest.raises(UsageError, match="bytes of weights, not 2,147,483,648"):
        export_onnx(Apply(lambda x, huge: x * huge[0], huge), tmp_path / "model.onnx", SHAPE, ["a"])


@pytest.mark.parametrize(("invert", "transpose"), [("always", False), ("paper", False), ("never", True)])
def test_the_preparation_of_a_whole_picture_is_in_the_file(tmp_path, invert, transpose):
    preparation = Preparation((1, 6, 6), invert, transpose_pictures=transpose)
    export_onnx(Apply(lambda x: x), tmp_path / "model.onnx", (1, 6, 6), ["a"], preparation)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pictures = np.random.default_rng(0).integers(np.arange(40)[:, None, None] * 4, 256, (40, 6, 6)).astype(np.uint8)
    prepared = np.stack([preparation.image(Image.fromarray(picture))[0] for picture in pictures])
    (outputs,) = session.run(None, {"images": pictures[:, None] / np.float32(255)})
    np.testing.assert_allclose(outputs, normalised(prepared).reshape(40, -1), atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["preparation"])["invert"] == invert


@pytest.mark.parametrize("text", [text for text in TORCH + NUMPY if "solve" not in text])
def test_onnxruntime_agrees_on_pytorchs_and_numpys_spellings(text, tmp_path):
    def function(images):
        pixels = tl.sin(images[0].flatten() * 9 + np.arange(84, dtype=np.float32)) * 2
        y = function_of(text)(pixels[:24].reshape(2, 3, 4), pixels[24:40].reshape(4, 4))
        return y.reshape(1, -1) + 0 * images[:, 0, 0, :1]

    assert_agrees(Apply(function), tmp_path, SHAPE, counts=[2])


@pytest.mark.parametrize("name", zoo.PASTED)
def test_onnxruntime_agrees_on_models_in_pytorchs_idiom(name, tmp_path):
    assert_agrees(zoo.build(name, tl), tmp_path, (1, 28, 28))
