"""The command that `runs` prints ends with the run's own checksum, whatever happened on the way."""

import json
import random
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from tensorlite.report.summary import settings_between
from tensorlite.training.config import Config
from tensorlite.training.stages import Change
from tests.training.workbench import SMALL, after_step, write_bars


def again(bench, run_id=1):
    (run,) = json.loads(bench.run(f"runs {run_id} --json").out)
    assert bench.json(run["command"].removeprefix("tensorlite"))["checksum"] == run["checksum"], run["command"]
    return run["command"]


@pytest.mark.parametrize(
    ("first", "resumes"),
    [
        ("--schedule cosine --steps 3", ["--steps 6"]),
        ("--mut-on-learn --steps 2 --adam", ["--steps 4 --no-adam --no-mut-on-learn", "--epochs 1 --seed 3"]),
        ("--steps 2 --optimizer rmsprop --momentum 0.9", ["--steps 4 --optimizer sgd --data 'my bars.npz'"]),
    ],
)
def test_a_run_that_was_extended_or_changed_is_reproduced(bench, first, resumes):
    write_bars("my bars.npz", seed=1)
    bench.train(first)
    for flags in resumes:
        bench.resume(1, flags)
    again(bench)


def test_a_change_in_the_middle_of_a_schedule_is_reproduced_and_so_is_one_that_was_taken_back(bench):
    with after_step(3, lambda: signal.raise_signal(signal.SIGTERM)):
        assert bench.run(f"train {SMALL} --schedule cosine --steps 6").code == 143
    assert bench.run("train 1 --model small.py --adam --lr 1e30").code == 1  # which forgets SGD's momentum
    bench.resume(1, "--no-adam --lr 0.05")
    again(bench)


def test_the_fewest_settings_of_each_stage_add_up_to_the_same_settings():
    choices = {"optimizer": ["sgd", "adam", "muon", "rmsprop", "adadelta"], "lr": [0.01, 1.0], "alpha": [0.001, 0.01]}
    choices |= {
        "momentum": [0.9, 0],
        "steps": [4],
        "epochs": [3, 0],
        "local_steps": [2, None],
        "augment": ["a b", None],
    }
    rng = random.Random(0)
    for _ in range(40):
        true = made = Config()
        for _ in range(3):
            before, true = true, true.overlaid({name: rng.choice(choices[name]) for name in rng.sample([*choices], 2)})
            if changed := settings_between(before.as_json(), true.as_json()):
                made = made.overlaid(Change.parse(str(Change(1, changed))).settings)
            assert replace(made, typed=true.typed) == true


def test_a_plain_extension_and_data_that_moved_need_no_change(bench):
    bench.train("--steps 2")
    Path("bars.npz").rename("moved.npz")
    bench.resume(1, "--steps 4 --data moved.npz")
    assert "--change" not in again(bench)


def test_a_run_is_reproduced_after_the_one_that_it_began_from_has_gone_on(bench):
    bench.train("--steps 2")
    bench.resume(1, "--weights-only --steps 2 --batch-size 32")
    bench.resume(1, "--steps 4")
    again(bench, 2)


@pytest.mark.parametrize(("text", "words"), [("lr=1", "a step"), ("3: lr=-1", "above 0"), ("3: out=x", "whole run")])
def test_a_bad_change_is_refused_before_any_training(bench, text, words):
    assert words in bench.refusal(f"train {SMALL} --change '{text}'") and not Path("runs").exists()
