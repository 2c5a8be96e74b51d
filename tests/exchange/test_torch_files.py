"""`tl.save` and `tl.load` beside PyTorch's, on each other's files; and files that must not run."""

import collections
import dataclasses
import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import StateError, UsageError

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def trained(library, steps, checkpoint=None):
    model = library.nn.Sequential(library.nn.Linear(3, 2), library.nn.BatchNorm1d(2))
    optimizer = library.optim.AdamW(model.parameters(), 0.1)
    schedule = library.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    for name, saved in (checkpoint or {}).items():
        parts[name].load_state_dict(saved)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(library.tensor(X)) - library.tensor(X[:, :2])).square().mean().backward()
        optimizer.step()
        schedule.step()
    return {name: part.state_dict() for name, part in parts.items()}


@pytest.mark.parametrize("way", ["ours", "zip", "legacy"])
def test_a_checkpoint_of_either_library_resumes_in_both(way, torch, tmp_path):
    if way == "ours":
        tl.save(trained(tl, 3), path := tmp_path / "c.pth.tar")
    else:
        torch.save(trained(torch, 3), path := tmp_path / "c.pth", _use_new_zipfile_serialization=way == "zip")
    ours, theirs = (trained(library, 3, library.load(path, "cpu"))["model"] for library in (tl, torch))
    for name in ("0.weight", "1.weight", "1.running_var"):
        np.testing.assert_allclose(ours[name].numpy(), theirs[name].numpy(), atol=1e-5)


@pytest.mark.parametrize("zipped", [True, False])
def test_pytorchs_views_dtypes_and_plain_values_are_read(torch, zipped):
    table = torch.arange(12.0).reshape(3, 4)
    tensors = [
        table.t(),
        table[1:, ::2],
        table[0].expand(2, 4),
        table[1, 1],
        table[:0],
        table > 3,
        table.to(torch.uint8),
    ]
    halves = [table.half(), table.bfloat16()]
    plain = [np.float64(0.5), {1, 2}, b"\xff", table.shape, None, "é", range(3), collections.Counter("aab")]
    saved = tensors + halves, torch.nn.Parameter(table), plain, np.eye(2, 3).T, torch.device("cuda:1"), torch.float32
    torch.save(saved, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    file.seek(0)
    found, parameter, values, array, device, dtype = tl.load(file)
    for ours, theirs in zip(found, [*tensors, table, table], strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
    assert type(parameter) is nn.Parameter and values == plain and (array == np.eye(3, 2)).all()
    assert (str(device), dtype) == ("cuda:1", tl.float32)


@dataclasses.dataclass
class Sizes:
    width: int


class Own(nn.Module):
    def __init__(self, sizes):
        self.sizes, self.activations = sizes, [tl.tanh, nn.functional.gelu]
        self.first, self.norm = nn.TransformerEncoderLayer(sizes.width, 1, 4), nn.BatchNorm1d(sizes.width)
        self.tied = self.norm.weight
        self.register_buffer("scale", tl.tensor(2.0), persistent=False)

    def forward(self, x):
        return self.activations[0](self.activations[1](self.norm(self.first(x)))) * self.scale


def test_a_whole_module_comes_back_and_is_weights_for_a_predictor_too(tmp_path):
    tl.save(model := Own(Sizes(3)).eval(), path := tmp_path / "own.pt")
    loaded = tl.load(path, weights_only=False)
    assert loaded(X).tolist() == model(X).tolist() and loaded.tied is loaded.norm.weight and loaded.sizes == Sizes(3)
    assert list(loaded.state_dict()) == list(model.state_dict())
    tl.testing.assert_close(tl.load(path, Own(Sizes(3))).model.state_dict(), model.state_dict())


def test_safetensors_of_no_known_model_load_as_a_state_dict(tmp_path):
    tl.save(state := nn.Linear(2, 2).state_dict(), tmp_path / "w.safetensors")
    tl.testing.assert_close(tl.load(tmp_path / "w.safetensors"), state)


def archive(pickled):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
        zipped.writestr("archive/data.pkl", pickled)
    file.seek(0)
    return file


@pytest.mark.parametrize(
    "pickled",
    [
        b"cos\nmkdir\n(Vran\ntR.",
        b"(Vran\nios\nmkdir\n.",
        b"cbuiltins\neval\n(V__import__('os').mkdir('ran')\ntR.",
        b"\x80\x04ctensorlite.nn.init\nnp.save\n(Vran\nK\x01tR.",
        b"ctensorlite.nn.linear\nLinear\n(K\x01K\x01tR.",
        b"ctensorlite.nn.linear\nLinear\n}Vran\nK\x01sb.",
        b"cthis\ns\n.",
        pickle.dumps(np.array([None]), 2),
    ],
)
def test_loading_never_runs_code(pickled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StateError, match="never"):
        tl.load(archive(pickled), weights_only=False)
    assert not os.listdir() and not hasattr(nn.Linear, "ran") and not capsys.readouterr().out


def test_a_damaged_file_is_named_and_never_read_out_of_bounds(tmp_path):
    tl.save({"w": tl.ones(200)}, path := tmp_path / "w.pt")
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(short := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name)[: 8 if name.endswith("/0") else None])
    for content in (whole[: len(whole) // 2], short.getvalue()):
        path.write_bytes(content)
        with pytest.raises(StateError, match=r"w\.pt is damaged"):
            tl.load(path)


def test_what_cannot_be_saved_or_loaded_says_why_and_loses_nothing(torch, tmp_path):
    with pytest.raises(FileNotFoundError):
        tl.load(path := tmp_path / "model.pt")
    torch.save(torch.nn.Linear(1, 1), path)
    before = path.read_bytes()
    with pytest.raises(UsageError, match="cannot be saved"):
        tl.save({"f": lambda: 1}, path)
    with pytest.raises(StateError, match="whole PyTorch model"):
        tl.load(path)
    assert path.read_bytes() == before
