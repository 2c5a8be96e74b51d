"""`tl.compile(module)` is a module, which stands for the one that it was given."""

import copy

import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import CaptureError


class Flexible(nn.Module):
    def __init__(self):
        self.layer, self.drop, self.gain = nn.Linear(2, 2), nn.Dropout(1.0), 1.0

    def forward(self, inputs, targets=None, *, mask=None):
        y = self.drop(self.layer(inputs["x"])) * self.gain * (1 if mask is None else mask)
        return {"y": y, "loss": None if targets is None else (y - targets).square().mean(), "name": "flexible"}


def test_it_takes_and_returns_what_the_module_does_and_shares_its_state():
    model = tl.compile(plain := Flexible(), mode="max-autotune")
    inputs = {"x": tl.randn(3, 2)}
    assert isinstance(model, nn.Module) and not model(inputs)["y"].any() and model(inputs)["loss"] is None
    model.eval().gain = 2.0
    assert (plain.gain, plain.training, model.training, model.layer) == (2, False, False, plain.layer)
    found, wanted = (each(inputs, inputs["x"], mask=tl.tensor([1, 0])) for each in (model, plain))
    assert found.pop("name") == wanted.pop("name") and found["y"].op.name == "compiled"
    gradients = [tl.autograd.grad(each["loss"], model.parameters()) for each in (found, wanted)]
    tl.testing.assert_close([found, gradients[0]], [wanted, gradients[1]])
    twin = copy.deepcopy(model)
    twin.load_state_dict({name: x * 0 for name, x in plain.state_dict().items()})
    assert not twin(inputs)["y"].any() and model(inputs)["y"].any()


def test_a_module_that_reads_values_runs_eagerly_unless_a_whole_graph_is_asked_for():
    model, seen = nn.Sequential(nn.ReLU()), []
    model[0].register_forward_hook(lambda module, inputs, y: seen.append(y.sum().item()))
    with pytest.raises(CaptureError):
        tl.compile(model, fullgraph=True)(tl.ones(2))
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert tl.compile(model)(tl.ones(2)).tolist() == [1, 1] and seen == [2]


def test_a_hook_that_keeps_an_output_gets_its_values():
    model, seen = nn.Sequential(nn.ReLU(), nn.Tanh()), {}
    model[0].register_forward_hook(lambda module, inputs, y: seen.update(y=y))
    with pytest.warns(UserWarning, match="keeps a result"):
        tl.compile(model)(tl.ones(2))
    assert seen["y"].tolist() == [1, 1]
