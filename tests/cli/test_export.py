import json
import string
import sys

import numpy as np
import pytest
import safetensors

from tensorlite import nn
from tensorlite.cli import main
from tensorlite.exchange.hello_dl import SHAPES
from tensorlite.exchange.weights import open_state
from tensorlite.inference.predictor import load
from tensorlite.store.state import State, load_state, save_state

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 1, 28, 28), np.uint8)


@pytest.fixture
def state_file(tmp_path):
    random = np.random.default_rng(1)
    weights = {name: random.normal(0, 0.08, shape).astype(np.float32) for name, shape in SHAPES.items()}
    about = {"model": "letters", "image_shape": (1, 28, 28), "classes": tuple(string.ascii_lowercase)}
    run = {"position": {"step": 3}, "config": {"data": "/home/someone/data"}, "preprocessing": {"mean": 0.172575}}
    save_state(tmp_path / "last.safetensors", State(weights, {"optimizer/velocity": np.ones(3)}, **about, **run))
    return tmp_path / "last.safetensors"


def export(*words, code=0):
    with pytest.raises(SystemExit) as ended:
        main(["export", *map(str, words)])
    assert ended.value.code == code


def twin_of(torch):
    nn = torch.nn
    convolutions = {"c1": nn.Conv2d(1, 32, 3), "c2": nn.Conv2d(32, 64, 3), "c3": nn.Conv2d(64, 128, 3)}
    return nn.ModuleDict(
        convolutions | {"fc1": nn.Linear(512, 64), "fc2": nn.Linear(64, 128), "fc3": nn.Linear(128, 26)}
    )


def twin_logits(torch, twin):
    x, functional = torch.tensor(IMAGES).float(), torch.nn.functional
    x = (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True, correction=0) * 0.25 + 0.172575
    for name in ("c1", "c2", "c3"):
        x = functional.max_pool2d(twin[name](x), 2, ceil_mode=True)
    return twin.fc3(functional.gelu(twin.fc2(functional.gelu(twin.fc1(x.flatten(1)))))).detach().numpy()


def test_an_export_has_the_weights_and_no_paths(state_file, tmp_path):
    export(tmp_path, tmp_path / "x.safetensors")
    with safetensors.safe_open(tmp_path / "x.safetensors", "np") as file:
        assert set(file.keys()) == set(SHAPES)
        keys = {key.removeprefix("tensorlite.") for key in file.metadata()}
        assert keys == {"version", "checksum", "model", "image_shape", "classes", "preprocessing"}
        assert json.loads(file.metadata()["tensorlite.classes"])[-1] == "z"


def test_a_pytorch_twin_loads_an_export_and_agrees(torch, state_file, tmp_path):
    from safetensors.torch import load_file

    export(state_file, tmp_path / "x.safetensors")
    twin = twin_of(torch)
    twin.load_state_dict(load_file(tmp_path / "x.safetensors"))
    np.testing.assert_allclose(twin_logits(torch, twin), load(state_file).logits(IMAGES), atol=1e-4)


def test_pytorchs_weights_load_here_and_agree(torch, tmp_path):
    from safetensors.torch import save_file

    torch.manual_seed(0)
    twin = twin_of(torch)
    save_file({f"_orig_mod.{name}": value.double() for name, value in twin.state_dict().items()}, tmp_path / "torch")
    np.testing.assert_allclose(load(tmp_path / "torch").logits(IMAGES), twin_logits(torch, twin), atol=1e-5)


def test_batch_norm_goes_to_pytorch_and_back(torch, tmp_path):
    from safetensors.torch import load_file, save_file

    trained, twin = (torch.nn.Sequential(torch.nn.BatchNorm1d(2)) for _ in range(2))
    trained(torch.tensor([[1.0, 2.0], [3.0, 8.0]]))
    save_file(trained.state_dict(), tmp_path / "torch")
    ours = load(tmp_path / "torch", nn.Sequential(nn.BatchNorm1d(2))).model
    assert np.asarray(ours.state_dict()["0.running_mean"]) == pytest.approx([0.2, 0.5])
    export(tmp_path / "torch", tmp_path / "x.safetensors")
    twin.load_state_dict(load_file(tmp_path / "x.safetensors"))
    assert twin[0].running_var.tolist() == trained[0].running_var.tolist()


def test_a_hello_dl_export_loads_as_the_same_weights(state_file, tmp_path):
    export(state_file, tmp_path / "x.state")
    np.testing.assert_equal(open_state(tmp_path / "x.state").weights, load_state(state_file).weights)


def test_onnxruntime_agrees_with_an_onnx_export(state_file, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    export(state_file, tmp_path / "x.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "x.onnx", providers=["CPUExecutionProvider"])
    (logits,) = session.run(None, {session.get_inputs()[0].name: IMAGES / np.float32(255)})
    np.testing.assert_allclose(logits, load(state_file).logits(IMAGES), atol=1e-4)


def test_a_state_that_can_be_resumed_is_never_overwritten(state_file, capsys):
    export(state_file, state_file, code=2)
    assert "can be resumed" in capsys.readouterr().err
    assert load_state(state_file).position == {"step": 3}


def test_an_unknown_suffix_lists_the_known_ones(state_file, tmp_path, capsys):
    export(state_file, tmp_path / "x.pt", code=2)
    assert ".safetensors, .onnx or .state" in capsys.readouterr().err


def test_onnx_without_its_extra_says_how_to_install_it(state_file, tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "tensorlite.exchange.onnx", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    export(state_file, tmp_path / "x.onnx", code=2)
    assert 'pip install ".[onnx]"' in capsys.readouterr().err
