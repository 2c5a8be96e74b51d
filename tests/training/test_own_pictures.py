"""From a folder of pictures to predictions and figures, with one preparation all the way."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import tensorlite as tl
from tensorlite import datasets, nn
from tensorlite.store.state import load_state, save_state
from tests.reading.pages import typeset
from tests.training import shapes
from tests.training.workbench import bars, query

TRAIN = "train --model small.py --batch-size 32 --steps 20 --lr 0.1 --threads 1"
RUN = "runs/1 --model small.py"


def answers(bench, line):
    outcome = bench.run(f"predict {line} --json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def wrong(results):
    return {each["file"]: each["text"] for each in results if each["text"] != Path(each["file"]).parent.name}


def mistakes(score):
    return {each["file"]: each["predicted"] for each in score["mistakes"]}


@pytest.mark.parametrize("style", shapes.STYLES)
def test_predict_and_evaluate_agree_on_whole_pictures(bench, style):
    shapes.write("set", range(90), style)
    shapes.write("new", range(100, 140), style)
    assert "taken whole" in bench.json(f"{TRAIN} --data set")["err"]
    score, results = bench.json(f"evaluate {RUN} --data new"), answers(bench, f"new --state {RUN}")
    assert score["count"] == len(results) == 40 and score["accuracy"] > 0.7
    assert wrong(results) == mistakes(score) != {}
    predictor, files, texts = (
        tl.load("runs/1", "small.py"),
        *zip(*((r["file"], r["text"]) for r in results), strict=True),
    )
    assert predictor.predict(files) == predictor.predict([Image.open(file) for file in files]) == list(texts)
    assert predictor.predict("new") == list(texts) and predictor.predict(Path(files[0])) == [texts[0]]
    assert predictor.evaluate("new").accuracy == score["accuracy"]


@pytest.fixture
def trained(bench):
    shapes.write("set", range(90))
    return bench.json(f"{TRAIN} --data set")


def test_the_preparation_outlives_other_pictures_fine_tuning_and_export(bench, trained):
    recorded = load_state(trained["state"]).preprocessing["pictures"]
    assert (recorded["invert"], recorded["shape"], recorded["find_letters"]) == ("always", [1, 10, 10], False)
    shapes.write("chalk", range(30), "chalk")
    assert wrong(answers(bench, f"chalk --state {RUN}")) == mistakes(bench.json(f"evaluate {RUN} --data chalk"))
    tuned = bench.json(f"train {RUN} --weights-only --data chalk --steps 1")
    bench.run("export runs/1 weights.safetensors")
    for state in (tuned["state"], "weights.safetensors"):
        assert load_state(state).preprocessing["pictures"] == recorded
    with pytest.warns(UserWarning, match="pass its path"):
        tl.load("runs/1", "small.py").evaluate(datasets.load("chalk"))


def test_only_the_test_side_of_data_that_was_trained_on_is_scored_wherever_it_lies(bench, trained):
    before = bench.json(f"evaluate {RUN}")
    assert (before["accuracy"], before["loss"]) == (trained["accuracy"], pytest.approx(trained["loss"]))
    seen = set(datasets.load("set").train.facts["file"])
    shapes.write("set", range(90, 120))
    shutil.copytree("set", "copy")
    grown, copy = (bench.json(f"evaluate {RUN} --data {name}") for name in ("set", "copy"))
    assert before["count"] < grown["count"] == copy["count"] < 30 and not seen & {
        *datasets.load("set").test.facts["file"]
    }
    assert bench.json(f"evaluate {RUN} --all")["count"] == 120
    shapes.write("one", range(201, 211, 3))
    assert bench.json(f"evaluate {RUN} --data one")["count"] == 4


def test_the_figures_by_class_follow_from_the_answers(bench, trained):
    shapes.write("new", [*range(100, 160), *range(162, 250, 3)])
    score = bench.json(f"evaluate {RUN} --data new")
    actual, given = np.array([[Path(r["file"]).parent.name, r["text"]] for r in answers(bench, f"new --state {RUN}")]).T
    recalls = [np.mean(given[actual == name] == name) for name in shapes.CLASSES]
    assert [each["recall"] for each in score["by_class"]] == pytest.approx(recalls)
    precisions = [np.mean(actual[given == name] == name) for name in shapes.CLASSES]
    assert [each["precision"] for each in score["by_class"]] == pytest.approx(precisions)
    assert score["balanced_accuracy"] == pytest.approx(np.mean(recalls)) != score["accuracy"]
    counts = [np.sum((actual == each["actual"]) & (given == each["predicted"])) for each in score["confusions"]]
    assert [each["images"] for each in score["confusions"]] == counts == sorted(counts, reverse=True)
    assert sum(counts) == np.sum(actual != given)
    out = bench.run(f"evaluate {RUN} --data new").out
    assert score["mistakes"][0]["file"] in out and f"{score['balanced_accuracy']:.2%}" in out


def test_rows_without_labels_get_a_table_of_answers_and_are_read_as_in_training(bench):
    images, labels = bars(120)
    rows, names = images.swapaxes(1, 2).reshape(120, -1), np.array(["=1+1", "b", "c", "d"])[labels]
    np.savetxt("known.csv", np.c_[names, rows][:100], "%s", ",")
    np.savetxt("asked.csv", rows[100:], "%d", ",")
    bench.json(f"{TRAIN} --data known.csv --transpose")
    assert bench.run(f"predict asked.csv --state {RUN} --to answers.csv")[:2] == (0, "")
    with open("answers.csv", newline="") as file:
        found = [(row["row"], row["text"]) for row in csv.DictReader(file)]
    assert found == [(str(n), name.replace("=", "'=")) for n, name in enumerate(names[100:], 1)]
    assert "earlier answers" in bench.refusal(f"predict asked.csv --state {RUN} --to known.csv")


def test_a_letter_model_is_scored_on_the_letters_that_predict_finds(bench):
    for folder, text in (("A", "A"), ("K", "K"), ("W", "W"), ("X", "X"), ("E", "M"), ("T", "T T")):
        Path("letters", folder).mkdir(parents=True)
        ImageOps.colorize(typeset(text), "yellow", "red").save(f"letters/{folder}/1.png")
    score, texts = bench.json("evaluate --data letters"), [each["text"] for each in answers(bench, "letters")]
    assert [text.replace(" ", "").lower() for text in texts] == ["a", "m", "k", "tt", "w", "x"]
    assert score["accuracy"] == 4 / 6 and mistakes(score) == {"letters/E/1.png": "m", "letters/T/1.png": None}
    assert [each["letters"] for each in answers(bench, "letters --no-find-letters")] == [[]] * 6


def test_strokes_on_black_make_a_letter_model_and_other_images_do_not():
    strokes = np.stack([np.asarray(typeset(letter, 14).resize((28, 28))) for letter in "abc"])[:, None]
    assert datasets.Preparation.for_images(strokes, "abc").find_letters
    assert not datasets.Preparation.for_images(strokes, ["bag", "hat"]).find_letters
    assert not datasets.Preparation.for_images(bars(8)[0][:, None], "0123").find_letters


def test_names_from_files_cannot_steer_the_terminal(bench):
    shapes.write("set", range(60))
    Path("set/down").rename("set/\x1b[2Jdown\x07")
    bench.json(f"{TRAIN} --data set")
    for line in (f"evaluate {RUN} --all", f"predict set --state {RUN}", "data info set", "data show set"):
        code, out, err = bench.run(line)
        assert code == 0 and r"\x1b[2Jdown" in out and not {"\x1b", "\x07"} & {*out, *err}


def test_a_released_state_keeps_its_split_and_its_answers(bench):
    """Version 0.1.0 wrote the sample, and printed these figures."""
    samples = Path(__file__).parent / "samples"
    shapes.write("set", range(84))
    state = load_state(samples / "pictures-0.1.0.safetensors")
    save_state(
        "own.safetensors", dataclasses.replace(state, config=state.config | {"data": str(Path("set").resolve())})
    )
    model = f"--model {samples.parents[1] / 'store/samples/tiny.py'}"
    bench.json(f"train own.safetensors {model} --steps 6")
    for line in ("own.safetensors", f"{state.path} --data set"):
        score = bench.json(f"evaluate {line} {model}")
        assert (score["count"], score["accuracy"], score["loss"]) == (12, 0.5, pytest.approx(1.0686196))
    (result,) = answers(bench, f"set/down/1.png --state {state.path} {model}")
    assert result["letters"][0]["guesses"][0] == {"letter": "slant", "probability": pytest.approx(0.353737, abs=1e-5)}
    resumed = bench.json(f"train {state.path} {model} --data set --steps 7")
    assert load_state(resumed["state"]).fingerprint == state.fingerprint
    assert bench.json(f"evaluate {resumed['state']} {model}")["loss"] == pytest.approx(resumed["loss"])


def test_a_holdout_may_be_a_share(bench):
    bench.train("--holdout 0.2 --steps 1")
    assert query("select count from evaluations where split = 'holdout'") == [(40,)]
    assert "whole number" in bench.refusal("train --holdout 1.5")


@pytest.mark.parametrize(("choice", "weights"), [("balanced", [32 / 56, 32 / 8]), ({"1": 3}, [1, 3])])
def test_class_weights_give_the_gradient_of_the_weighted_mean(tmp_path, choice, weights):
    inputs, labels = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32), (np.arange(32) < 4).astype(int)
    model = nn.Linear(3, 2, bias=False)
    before = model.state_dict()["weight"]
    tl.fit(model, (inputs, labels), class_weights=choice, batch_size=32, steps=1, lr=1, out=tmp_path, quiet=True)
    chances, share = np.exp(inputs @ before.T), np.array(weights)[labels, None]
    errors = (chances / chances.sum(axis=1, keepdims=True) - np.eye(2)[labels]) * share / share.sum()
    np.testing.assert_allclose(model.state_dict()["weight"], before - errors.T @ inputs, atol=1e-5)


def test_a_weight_for_an_unknown_class_is_refused(bench):
    assert "0, 1, 2, 3" in bench.refusal("train --data bars.npz --model small.py --class-weights cat=2")


def test_an_onnx_export_takes_pictures_as_they_look(bench, trained):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert bench.run(f"export {RUN} model.onnx").code == 0
    pictures = [shapes.picture(number).convert("L") for number in range(6)]
    inputs = {"images": np.stack(pictures)[:, None] / np.float32(255)}
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    np.testing.assert_allclose(logits, tl.load("runs/1", "small.py").logits(pictures), atol=1e-3)
