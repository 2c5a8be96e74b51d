"""Data of one's own, with no flag."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorlite as tl
from tensorlite import datasets, nn
from tensorlite.datasets.preparation import are_strokes
from tensorlite.store.state import load_state
from tensorlite.training.config import Config
from tensorlite.training.listeners.recording import Scorer
from tensorlite.training.scoring import Score
from tensorlite.training.start.choosing import Seen, with_choices
from tests.training.workbench import bars, query, tensors


def chosen(images, labels, **typed):
    return with_choices(Config.of(**typed), Seen(images, labels, 0, False, False), lambda _: None)


def blobs(places, count=200, side=16):
    """Noisy colour pictures whose class is the place of a bright square."""
    images, labels = np.random.default_rng(0).integers(60, 120, (count, 3, side, side), np.uint8), np.arange(count) % 2
    for image, label in zip(images, labels, strict=True):
        y, x = (side * at // 16 for at in places[label])
        image[:, y : y + side // 4, x : x + side // 4] = 250
    return images, labels


@pytest.mark.slow
def test_a_small_data_set_is_learnt_and_its_choices_reproduce_and_resume(bench):
    result = bench.json("train --data bars.npz")
    assert result["accuracy"] > 0.95 and result["step"] >= 300
    short = bench.json("train --data bars.npz --steps 12 --save-every 6")
    longer = bench.json("train --data bars.npz --steps 20")["checksum"]
    assert bench.json("train 2 --steps 20")["checksum"] == longer
    flags = re.search("Chosen from the data: (.*)", short["err"])[1]
    assert "--epochs" not in flags and "--model general" in flags
    assert bench.json(f"train --data bars.npz --steps 12 --no-auto {flags}")["checksum"] == short["checksum"]
    command = json.loads(bench.run("runs 3 --json").out)[0]["command"].removeprefix("tensorlite ")
    assert bench.json(command)["checksum"] == longer
    assert bench.json("train --data bars.npz --steps 12 --change '5: eval_every=9'")["checksum"] == short["checksum"]


def test_a_typed_flag_keeps_its_meaning():
    data = blobs([(2, 6), (10, 6)])
    assert (config := chosen(*data, lr=0.02)).optimizer == "sgd" and (config.lr, config.model) == (0.02, "general")
    assert (config := chosen(*data, adam=True)).rate == 0.001 and config.weight_decay is None
    assert (config := chosen(*data, epochs=0, model="best")).schedule == "fixed" and config.model == "best"
    assert (config := chosen(*data, minutes=1)).minutes == 1 and config.epochs > 50
    assert chosen(*data, batch_size=5, augment="none").shard_count == 1
    like_emnist = np.zeros((50_000, 1, 28, 28), np.uint8), np.arange(50_000) % 26
    assert chosen(*like_emnist) == Config() and chosen(*like_emnist, limit=900).model == "general"


def test_nothing_is_chosen_for_a_loss_of_ones_own(bench):
    result = tl.fit(
        "letters", (np.zeros((8, 28, 28), np.uint8), np.arange(8) % 2), loss=nn.functional.cross_entropy, steps=1
    )
    assert (result.config.optimizer, result.config.label_smoothing) == ("sgd", 0)


def test_pictures_are_mirrored_only_if_that_keeps_their_class():
    assert "flip" in chosen(*blobs([(2, 6), (10, 6)])).augment
    assert "flip" not in chosen(*blobs([(6, 1), (6, 11)])).augment


@pytest.mark.parametrize("side", [1, 5, 41, 200])
def test_the_general_model_takes_any_size(side):
    assert nn.build_model("general", (3, side, side + 3), 7)(tl.zeros(2, 3, side, side + 3)).shape == (2, 7)


def test_brightness_is_learnt_and_every_way_to_predict_agrees(bench):
    labels = np.arange(200) % 2
    images = (np.random.default_rng(0).normal(60, 10, (200, 1, 8, 8)) + 90 * labels[:, None, None, None]).astype(
        np.uint8
    )
    Path("line.py").write_text(
        "from tensorlite import nn\nbuild = lambda *_: nn.Sequential(nn.Flatten(), nn.Linear(64, 2))"
    )
    result = tl.fit("line.py", (images, labels), adam=True, lr=0.02, epochs=5)
    predictor = tl.load(result.state, "line.py")
    wanted = result.model(tl.tensor(images / np.float32(255) - 0.5)).detach().numpy()
    assert result.accuracy == 1
    np.testing.assert_allclose(predictor.logits(images), wanted, atol=1e-5)
    for file in ("m.onnx", "m.safetensors"):
        assert bench.run(f"export 1 {file} --model line.py").code == 0
    np.testing.assert_allclose(tl.load("m.safetensors", "line.py").logits(images), wanted, atol=1e-5)
    session = pytest.importorskip("onnxruntime").InferenceSession("m.onnx")
    np.testing.assert_allclose(session.run(None, {"images": images / np.float32(255)})[0], wanted, atol=1e-5)
    assert "--normalise each" in bench.refusal("export 1 m.state")
    assert tl.fit("line.py", ((images, labels), (images[:2] * 0, labels[:2])), normalise="each").accuracy == 0.5
    assert "no better than always naming the commonest class" in bench.capsys.readouterr().err


def test_solid_shapes_on_black_are_not_taken_for_writing():
    clothes = np.zeros((20, 1, 28, 28), np.uint8)
    clothes[:, :, 4:24, 7:21] = 150
    assert are_strokes(datasets.load("drawn").train.images) and not are_strokes(clothes)
    assert not datasets.Preparation.for_images(clothes, "0123456789").find_letters


def test_keep_best_ends_with_the_first_weights_if_training_only_harms(bench):
    good = bench.train("--epochs 6 --holdout 40")
    result = bench.resume(1, "--weights-only --holdout 40 --keep-best --optimizer adam --lr 3 --steps 2")
    assert (result["checksum"], result["loss"]) == (good["checksum"], good["loss"]) and "after step 0" in result["err"]
    assert query("select loss from results where id = 2") == [(good["loss"],)]
    assert bench.json("evaluate 2 --model small.py")["loss"] == pytest.approx(good["test_loss"], rel=1e-5)
    assert bench.train("--epochs 6 --holdout 40 --keep-best")["accuracy"] >= good["accuracy"]


@pytest.fixture
def hub():
    huggingface_hub = pytest.importorskip("huggingface_hub")
    try:
        return huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {error}")


@pytest.mark.slow
def test_a_pretrained_network_learns_a_few_photos_and_all_commands_agree(bench, hub):
    images, labels = bars(48, classes=2, side=8)
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = Path("photos", "test" if n >= 40 else "train", "ab"[label] * 2)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.T if label else image).resize((90, 70)).save(folder / f"{n}.jpg")
    flags = "--data photos --model resnet18 --image-size 32 --steps 1 --batch-size 2"
    result = bench.json(f"train {flags}")
    assert result["test_accuracy"] == 1 and load_state(result["state"]).preprocessing["pictures"]["crop"] == 0.95
    assert bench.json(f"train {hub} {flags}")["checksum"] == result["checksum"]
    assert bench.json("evaluate 1")["loss"] == pytest.approx(result["test_loss"], rel=1e-4)
    assert tl.load(1).predict(["photos/test/aa/40.jpg", "photos/test/bb/41.jpg"]) == ["aa", "bb"]
    assert bench.json("train 1 --steps 2")["step"] == 2


def test_a_hub_that_cannot_be_reached_names_the_way_round(bench, monkeypatch):
    def refuse(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    assert "(no route); get its model.safetensors" in bench.refusal(
        "train --data bars.npz --model resnet18 --image-size 32"
    )


@pytest.mark.parametrize(("right", "kept"), [([30, 31, 31], 0), ([30, 32, 31], 1), ([30, 32, 32], 2)])
def test_one_lucky_image_does_not_beat_the_first_weights(bench, monkeypatch, right, kept):
    scores = [Score(40, 1 - step / 10, count / 40) for step, count in enumerate(right)]
    monkeypatch.setattr(Scorer, "score", lambda self, run, examples: scores[run.position.step])
    result = bench.train("--holdout 40 --keep-best --batch-size 160 --epochs 2")
    assert load_state(result["best_state"]).position["step"] == kept
    assert load_state(result["best_state"]).weights["1.weight"].tobytes() == tensors(result["state"])["1.weight"]
