"""Buffers that are not floats keep their dtype and every bit, from PyTorch's files and through ours."""

import numpy as np
import pytest
import safetensors.numpy

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import StateError
from tensorlite.exchange.weights import export_weights, open_state

BUFFERS = {
    "mask": np.array([True, False, True]),
    "ids": np.array([2**53 + 1, -1, 2**24 + 1]),  # no float holds them
    "levels": np.array([255, 0], np.uint8),
    "flag": np.array(True),
}


class Masked(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(3, 2)
        for name, array in BUFFERS.items():
            self.register_buffer(name, np.zeros_like(array))

    def forward(self, x):
        return self.layer(x * self.mask)


@pytest.fixture
def from_pytorch(tmp_path):
    layer = {"layer.weight": np.ones((2, 3), np.float16), "layer.bias": np.zeros(2, np.float16)}
    safetensors.numpy.save_file(layer | BUFFERS, tmp_path / "torch.safetensors", {"format": "pt"})
    return tmp_path / "torch.safetensors"


def assert_has_the_buffers(weights):
    assert weights["layer.weight"].dtype == np.float32
    for name, array in BUFFERS.items():
        np.testing.assert_array_equal(weights[name], array, strict=True)


def test_they_are_loaded_saved_and_exported(from_pytorch, tmp_path):
    model = tl.load(from_pytorch, Masked()).model
    assert_has_the_buffers(model.state_dict())
    assert_has_the_buffers(safetensors.numpy.load_file(tl.save(model, tmp_path / "saved.safetensors")))
    export_weights(tmp_path / "exported.safetensors", open_state(from_pytorch))
    assert_has_the_buffers(open_state(tmp_path / "exported.safetensors").weights)


def test_they_outlast_training_with_averaged_weights_and_a_resume(from_pytorch, tmp_path):
    data = np.eye(3, dtype=np.float32)[[0, 1, 2, 0]], np.array([0, 1, 1, 0])
    settings = {"out": tmp_path, "quiet": True, "average_weights": 0.9, "batch_size": 4}
    tl.fit(tl.load(from_pytorch, Masked()).model, data, steps=2, **settings)
    resumed = tl.fit(Masked(), data, resume=tmp_path / "1", steps=4, **settings)
    assert_has_the_buffers(resumed.model.state_dict())
    assert_has_the_buffers(open_state(tmp_path / "1").weights)


def test_a_double_that_float32_cannot_hold_is_refused(tmp_path):
    safetensors.numpy.save_file({"w": np.array([1e39])}, tmp_path / "torch")
    with pytest.raises(StateError, match=r"w in .* too large for float32"):
        open_state(tmp_path / "torch")
