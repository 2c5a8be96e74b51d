import sys

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import UsageError
from tensorlite.nn import functional as F
from tensorlite.nn.model_files import blame

MODEL = """\
from tensorlite import nn

class Net(nn.Module):
    def __init__(self, classes):
        self.layer = nn.Linear(12, classes)

    def forward(self, x):
        return self.layer(x.flatten(1))

def build(image_shape, classes, dropout):
    return Net(classes)
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def build(old="", new=""):
        (tmp_path / "my net.py").write_text(MODEL.replace(old, new), encoding="utf-8")
        return nn.build_model(tmp_path / "my net.py", (1, 3, 4), 5, False)

    return build


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "12",
            "10",
            r"my net.py, line 8: .*\(\.\.\., 10\), not \(2, 12\)\n +8 \| return self.layer.*\n +5 \| self.layer =",
        ),
        ("nn.Linear", "nn.Liner", "line 5: AttributeError"),
        ("(self, x):", "(self, x)", "line 7: expected ':'"),
        ("from tensorlite", "from tensorlight", "line 1: ModuleNotFoundError"),
        ("def build", "def make", r"must define build\(image_shape, classes, dropout\)"),
        (", dropout", "", "line 10: the function must be build"),
        ("return Net", "Net", "not NoneType"),
        ("12, classes", "12, 3", r"logits of shape \(2, 5\), not shape \(2, 3\)"),
        ("Net(classes)\n", "nn.Sequential(\nnn.ReLU(),\nnn.Linear(7, 5))\n", r"line 13: .* not \(2, 1, 3, 4\)"),
    ],
)
def test_a_mistake_in_a_model_file_is_reported_at_its_line_with_the_shapes(build, old, new, message):
    with pytest.raises(UsageError, match=message):
        build(old, new)


def test_a_later_mistake_is_blamed_on_the_file_and_other_errors_pass(build):
    model = build()
    with pytest.raises(UsageError, match="line 8"), blame():
        model(np.ones((2, 9)))
    with pytest.raises(KeyError), blame():
        raise KeyError


def test_a_model_that_reads_values_is_accepted(build):
    assert build("x.flatten(1)", "x.flatten(1) / x.max().item()")(np.ones((1, 12))).shape == (1, 5)


def test_a_model_file_can_import_its_neighbour(build, tmp_path):
    (tmp_path / "neighbouring_sizes.py").write_text("PIXELS = 12\n")
    assert build("12", "__import__('neighbouring_sizes').PIXELS").layer.in_features == 12


@pytest.mark.parametrize(("name", "message"), [("leters", "choose from .*letters"), ("absent.py", "cannot read")])
def test_an_unknown_model_is_explained(name, message):
    with pytest.raises(UsageError, match=message):
        nn.build_model(name, (1, 28, 28), 26)


@pytest.mark.parametrize("name", ["letters", "residual"])
def test_a_built_in_model_fits_other_images(name):
    assert nn.build_model(name, (3, 15, 32), 7).eval()(np.zeros((1, 3, 15, 32), np.float32)).shape == (1, 7)


def test_the_letter_model_has_pytorchs_loss_and_gradients(torch):
    tl.manual_seed(0)
    model, twin = nn.build_model("letters", (1, 28, 28), 26), torch.nn.functional
    assert sum(parameter.size for parameter in model.parameters()) == 137_178
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in model.state_dict().items()}
    images, labels = np.zeros((4, 1, 28, 28), np.float32), np.array([0, 7, 25, 7])
    images[:, :, 6:20, 9:17] = np.random.default_rng(0).random((4, 1, 14, 8))  # the blank margin makes pooling ties

    def layer(function, name, x):
        return function(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = torch.tensor(images)
    for name in ("c1", "c2", "c3"):
        x = twin.max_pool2d(layer(twin.conv2d, name, x), 2, ceil_mode=True)
    x = twin.gelu(layer(twin.linear, "fc2", twin.gelu(layer(twin.linear, "fc1", x.flatten(1)))))
    expected = twin.cross_entropy(layer(twin.linear, "fc3", x), torch.tensor(labels))
    loss = F.cross_entropy(model(images), labels)
    expected.backward()
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(parameter.grad, weights[name].grad, rtol=1e-4, atol=1e-7)
