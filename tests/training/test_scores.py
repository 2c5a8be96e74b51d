"""Each figure is that of the data, the split and the weights that it is shown with."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorlite as tl
from tensorlite.store.state import load_state
from tests.training.workbench import bars, query, tensors


def test_a_score_keeps_the_name_of_its_data(bench):
    first = bench.train("--epochs 2 --lr 0.1 --eval-every 7")
    (images, labels), noise = bars(200, seed=1), np.random.default_rng(0).integers(4, size=200)
    np.savez("noise.npz", x_train=images, y_train=labels, x_test=images, y_test=noise)
    second = bench.resume(1, "--epochs 3 --data noise.npz")
    assert first["accuracy"] == 1 and second["accuracy"] < 0.5
    (run,) = json.loads(bench.run("runs --json").out)
    assert (run["dataset"], run["best_accuracy"]) == ("noise", second["accuracy"])
    assert query("select dataset, accuracy from best_runs") == [("noise", second["accuracy"])]
    assert query("select max(accuracy) < 0.5 from time_to_accuracy") == [(1,)]
    assert query("select distinct split from confusion where step <= 14") == [("earlier bars test",)]
    assert "at step 14: bars test accuracy 100.00%" in bench.run("runs 1").out


def test_data_that_only_moved_keeps_its_scores(bench):
    bench.train("--steps 1")
    Path("bars.npz").rename("moved.npz")
    bench.resume(1, "--steps 2 --data moved.npz")
    assert query("select step, split from evaluations") == [(1, "test"), (2, "test")]


def test_a_run_with_a_holdout_records_the_test_score_of_its_final_weights(bench):
    bench.train("--holdout 40 --steps 1")
    result, tested = bench.resume(1, "--steps 2"), bench.json("evaluate 1 --model small.py")
    (run,) = json.loads(bench.run("runs --json").out)
    assert run["test_loss"] == result["test_loss"] == pytest.approx(tested["loss"]) != result["loss"]
    assert (run["test_accuracy"], run["final_split"], run["best_split"]) == (tested["accuracy"], "holdout", "holdout")
    assert "on 60 test images" in bench.run("train 1 --model small.py").out


def test_a_run_that_stopped_early_stands_for_its_best_state(bench):
    result = bench.train("--holdout 40 --patience 1 --epochs 50 --lr 0.1")
    best, last = result["best_state"], result["state"]
    losses = [bench.json(f"evaluate {run} --model small.py")["loss"] for run in (1, "runs/1", best, last)]
    assert losses[0] == losses[1] == losses[2] != losses[3]
    Image.fromarray(bars(1)[0][0]).save("bar.png")
    for line in ("evaluate 1", "predict bar.png --state 1", "export 1 x.safetensors", "train 1 --weights-only"):
        outcome = bench.run(f"{line} --model small.py")
        assert outcome.code == 0 and f"takes its best state, {best}" in outcome.err
    assert tensors("x.safetensors").items() <= tensors(best).items() and tl.load(1, "small.py").state.path == Path(best)
    resumed = bench.resume(1, f"--patience 9 --steps {result['step'] + 1}")
    assert resumed["run_id"] == 1 and tl.load(1, "small.py").state.checksum == load_state(last).checksum
