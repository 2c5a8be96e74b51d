import numpy as np
import pytest
from safetensors.numpy import load_file

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import UsageError
from tensorlite.nn import functional as F
from tensorlite.nn.ensemble import Ensemble
from tests.training.workbench import SMALL, bars, tensors, write_bars

IMAGES = bars(10, seed=5)[0][:, None]


def test_a_member_learns_from_its_own_rows_and_its_own_loss_alone():
    x, labels = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32), np.arange(7) % 4
    members = [nn.Linear(5, 4) for _ in range(3)]
    F.cross_entropy(Ensemble(members)(tl.as_tensor(x)), labels, reduction="sum").backward()
    for member, rows in zip(members, ([0, 1], [2, 3], [4, 5, 6]), strict=True):
        odds = np.exp(x[rows] @ member.weight.numpy().T + member.bias.numpy())
        errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(4)[labels[rows]]
        np.testing.assert_allclose(member.weight.grad.numpy(), errors.T @ x[rows], atol=1e-5)


def test_an_export_answers_with_the_mean_of_unlike_members(bench):
    result = bench.train("--ensemble 3 --adam --lr 0.01 --epochs 4")
    assert result["accuracy"] > 0.95 and bench.run(f"export {result['state']} all.safetensors").code == 0
    weights, answers = load_file("all.safetensors"), []
    for prefix in ("member-0.", "member-1.", "member-2."):
        alone = nn.build_model("small.py", (1, 8, 8), 4).eval()
        alone.load_state_dict({name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)})
        answers.append(alone(tl.Tensor(tl.datasets.prepare(IMAGES, normalise="fixed"))).numpy())
    assert np.abs(answers[0] - answers[1]).max() > 0.1
    np.testing.assert_allclose(tl.load("all.safetensors", "small.py").logits(IMAGES), np.mean(answers, 0), atol=1e-5)
    runtime = pytest.importorskip("onnxruntime")
    assert bench.run("export all.safetensors all.onnx --model small.py").code == 0
    assert runtime.InferenceSession("all.onnx").get_outputs()[0].shape[1] == 4


def test_a_resume_on_other_threads_gives_the_same_bits(bench):
    flags = "--ensemble 2 --optimizer muon --dropout --batch-size 66"  # an epoch ends with too few rows to share
    whole, first = bench.train(f"{flags} --steps 9 --threads 1"), bench.train(f"{flags} --steps 3 --threads 2")
    assert tensors(bench.resume(first["state"], "--steps 9 --threads 3")["state"]) == tensors(whole["state"])
    assert "holds 2 model(s), not 3" in bench.refusal(f"train {first['state']} --model small.py --ensemble 3")


def test_fine_tuning_freezes_a_layer_and_renews_the_last_in_every_member(bench):
    first = bench.train("--ensemble 2 --steps 2")
    write_bars("two.npz", classes=2)
    second = bench.resume(first["state"], "--weights-only --data two.npz --freeze 1 --steps 2")
    before, after = load_file(first["state"]), load_file(second["state"])
    for member in ("member-0", "member-1"):
        assert np.array_equal(before[f"{member}.1.weight"], after[f"{member}.1.weight"])
        assert after[f"{member}.5.weight"].shape == (2, 16)


def test_what_cannot_make_an_ensemble_is_refused(bench):
    assert "--batch-size 40 or more" in bench.refusal(f"train {SMALL} --ensemble 5 --shards 4")
    with pytest.raises(UsageError, match="not a Module"):
        tl.fit(nn.Sequential(nn.Flatten(), nn.Linear(64, 4)), bars(20), ensemble=2)


def test_muon_treats_each_member_as_a_model(tmp_path):
    def member():
        return nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 3))

    data = np.random.default_rng(0).standard_normal((32, 4), np.float32), np.arange(32) % 3
    result = tl.fit(Ensemble([member(), member()]), data, optimizer="muon", steps=1, out=tmp_path, quiet=True)
    squares = {name: values for name, values in load_file(result.state).items() if "exp_avg_sq" in name}
    by_muon = [name.rpartition("/")[2] for name, values in squares.items() if not values.any()]
    assert sorted(by_muon) == ["member-0.1.weight", "member-1.1.weight"]
