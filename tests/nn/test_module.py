import copy
import pickle

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import CaptureError, StateError
from tensorlite.graph.capture import trace


class Net(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(2, 2), {"norm": nn.BatchNorm1d(2)}]
        self.tied = self.layers[0]
        self.scale = tl.Tensor(np.float32(2), requires_grad=True)
        self.table = tl.Tensor([1.0])

    def forward(self, x):
        return self.tied(self.layers[1]["norm"](self.layers[0](x))) * self.scale


X = np.float32([[1, 2], [3, 5], [0, 1]])


def test_parameters_are_found_in_containers_and_listed_once():
    net = Net()
    expected = ["scale", "layers.0.weight", "layers.0.bias", "layers.1.norm.weight", "layers.1.norm.bias"]
    assert [name for name, _ in net.named_parameters()] == expected
    assert [name for name, _ in net.named_buffers()] == ["layers.1.norm.running_mean", "layers.1.norm.running_var"]
    assert "tied.weight" in net.state_dict()
    assert not any(module.training for module in net.eval().modules())


def test_a_state_dict_is_a_snapshot_and_loads_in_place():
    net, other = Net(), Net()
    net(X)
    state, memory = net.state_dict(), other.tied.weight.numpy()
    expected = net.eval()(X).tolist()
    net.tied.weight.data += 1
    other.load_state_dict(state)
    assert other.eval()(X).tolist() == expected and other.tied.weight.numpy() is memory


def test_loading_names_what_is_missing_extra_and_misshapen_and_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    before = model.state_dict()
    state = {"0.weight": np.zeros((3, 2)), "1.weight": np.zeros((3, 1)), "1.bias": np.zeros(1), "2.bias": np.zeros(1)}
    with pytest.raises(StateError, match=r"missing: 0.bias; extra: 2.bias; 1.weight has shape \(3, 1\), .* \(1, 3\)"):
        model.load_state_dict(state)
    tl.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    del state["1.weight"]
    assert model.load_state_dict(state, strict=False) == (["0.bias", "1.weight"], ["2.bias"])
    assert not model[0].weight.numpy().any()


def test_a_frozen_parameter_gets_no_gradient_but_is_still_saved():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    model[:1].requires_grad_(False)
    model(X).sum().backward()
    assert [p.grad is None for p in model.parameters()] == [True, True, False, False]
    model.zero_grad()
    assert model[1].weight.grad is None and len(model.state_dict()) == 4


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_parameters(duplicate):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    twin = duplicate(model)
    twin(X).sum().backward()
    assert model[0].weight.grad is None and twin[0].weight.grad is not None
    assert twin(X).tolist() == model(X).tolist()


def test_assigning_to_a_buffer_updates_it_eagerly_and_in_a_trace():
    class Total(nn.Module):
        def __init__(self):
            self.register_buffer("total", np.float32(0))

        def forward(self, x):
            self.total = self.total + x.sum()
            return x

    model = Total()
    model(tl.Tensor(X, requires_grad=True))
    traced = trace(model, X)
    assert model.state_dict() == {"total": 12} and not model.total.requires_grad
    assert traced.template(X, [0, 0], *traced.free)[1].item() == 24


def test_a_forward_that_keeps_a_result_cannot_be_captured():
    class Remember(nn.Module):
        def forward(self, x):
            self.last = x * 2
            return self.last

    with pytest.raises(CaptureError, match=r"self\.last"):
        trace(Remember(), X)


def test_a_summary_shows_layers_shapes_and_counts_and_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 1000), nn.BatchNorm1d(1000), nn.ReLU())
    assert model.summary(X).splitlines() == [
        "layer  kind               output  weights       parameters",
        "       Sequential         3×1000",
        "0      Linear(2, 1000)    3×1000  1000×2, 1000       3,000",
        "1      BatchNorm1d(1000)  3×1000  1000, 1000         2,000",
        "2      ReLU               3×1000",
        "total                                                5,000",
    ]
    assert "1000×2, 1000" in str(model) and model.training and not model[1].running_mean.numpy().any()
