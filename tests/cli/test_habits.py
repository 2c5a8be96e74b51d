"""What people type because other tools take it."""

import csv
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorlite as tl
from tensorlite.store.state import load_state
from tests.training.workbench import SMALL, after_step, bars, query, write_emnist

NAMES = ("ant", "bee", "cow", "dog")


def write_photos(folder, count, seed):
    for n, (image, label) in enumerate(zip(*bars(count, seed=seed), strict=True)):
        Path(folder, NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{folder}/{NAMES[label]}/{seed}-{n}.png")


def test_resume_and_last_take_the_newest_run(bench):
    assert "no run to resume" in bench.refusal("train --resume")
    assert "no run 'last'" in bench.refusal("evaluate last")
    bench.train("--steps 2 --name first")
    bench.train("--steps 3")
    assert [bench.resume("--resume", "--steps 5")[key] for key in ("run_id", "step")] == [2, 5]
    assert bench.resume("--resume", "--name first --steps 4")["run_id"] == 1
    assert bench.resume("--resume 1", "--steps 6")["run_id"] == 1
    assert bench.resume("last", "--steps 7")["checksum"] == bench.train("--steps 7")["checksum"]
    bench.run("rename last newest")
    assert query("select id from runs where name = 'newest'") == [(3,)]


def test_val_validates_and_all_of_the_data_trains(bench):
    write_photos("train", 80, seed=1)
    write_photos("check", 24, seed=2)
    shutil.rmtree("check/ant")  # classes go by name
    result = bench.json("train --data train --val check --model small.py --batch-size 20 --epochs 8 --patience 20")
    assert "80 training and 18 holdout" in result["err"] and result["test_accuracy"] is None
    assert Path(result["best_state"]).exists() and result["accuracy"] > 0.9
    for data in ("", "--data check"):
        score = bench.json(f"evaluate last --model small.py {data}")
        assert (score["count"], score["loss"]) == (18, pytest.approx(result["loss"], rel=1e-4))
    assert "trained on all of" in bench.refusal("evaluate last --model small.py --data train")
    assert "80 training and 18 holdout" in bench.resume("last", "--epochs 9")["err"]
    assert "80 training and 18 holdout" in bench.resume("last", "--weights-only --epochs 1")["err"]
    assert bench.resume("last", "--holdout 20 --epochs 2")["test_accuracy"] is None  # nothing is left to test on


def test_val_beside_a_test_split_leaves_that_for_the_end(bench):
    images, labels = bars(40, seed=7)
    np.savez("more.npz", x=images, y=labels)
    result = bench.train("--val more.npz --epochs 2")
    plain = bench.train("--epochs 2")
    assert (result["checksum"], result["test_loss"]) == (plain["checksum"], plain["loss"])
    assert query("select distinct split, count from evaluations where run_id = 1") == [("holdout", 40)]


def test_images_of_val_are_never_trained_or_tested_on(bench):
    write_photos("all/train", 40, seed=1)
    write_photos("all/val", 12, seed=2)
    result = bench.json("train --data all --val all/val --model small.py --epochs 1")
    assert "40 training and 12 holdout" in result["err"] and result["test_accuracy"] is None
    write_photos("all/train", 12, seed=2)
    assert "40 training and 12 holdout" in bench.json("train --data all/train --val all/val --model small.py")["err"]
    assert "all the training images" in bench.refusal("train --data all/val --val all/val --model small.py")
    assert "cannot use --val: absent" in bench.refusal("train --data all --val absent --model small.py")
    assert "only one" in bench.refusal("train --data all --val all/val --holdout 4")
    Path("all/val/ant").rename("all/val/eel")
    assert "eel" in bench.refusal("train --data all/train --val all/val --model small.py")


@pytest.mark.parametrize("flags", ["", "--schedule cosine --epochs 9"])
def test_minutes_end_a_run_which_its_command_reproduces(bench, flags):
    with after_step(None, lambda run: setattr(run.progress, "elapsed_s", 2.0 * run.position.step)):
        result = bench.train(f"--minutes 1 {flags}")
    assert (result["status"], result["step"]) == ("finished", 30)  # past the usual 3 epochs, of 21 steps
    assert "--minutes 2" in result["err"] and "the clock" in result["caveats"][0]
    command = json.loads(bench.run("runs --json").out)[0]["command"]
    assert bench.json(command.removeprefix("tensorlite "))["checksum"] == result["checksum"]
    assert bench.resume(1, "--epochs 5")["step"] == 35


def test_minutes_stop_at_the_end_of_a_schedule_or_of_typed_epochs(bench):
    assert bench.train("--minutes 5 --schedule cosine")["step"] == 21
    assert bench.train("--minutes 5 --epochs 1")["step"] == 7
    assert 1 <= bench.train("--minutes 0.001")["step"] < 5000


def test_predict_takes_a_run_before_the_pictures(bench):
    write_photos("train", 80, seed=1)
    write_photos("new", 8, seed=2)
    bench.json("train --data train --model small.py --batch-size 20 --epochs 8 --name pets")
    for words in ("1 new", "last new", "pets new", "runs/1 new", "runs/1/last.safetensors new", "new runs/1"):
        assert bench.run(f"predict {words} --model small.py --to out.csv").code == 0
        rows = list(csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines()))[1:]
        assert len(rows) == 8 and all(Path(row[0]).parent.name in row[1:] for row in rows)
    assert "no run 'pest'" in bench.refusal("predict pest new")
    assert "then the pictures" in bench.refusal("predict runs/1")


def test_a_recipe_gives_way_to_what_is_typed(bench):
    Path("r.toml").write_text("defer_validation = true\nensemble = 4\nlabel_smoothing = 0.1\nbatch_size = 64\n")
    result = bench.json(
        "train --data bars.npz --model small.py --config r.toml --holdout 0.1 --patience 2 --batch-size 4 --steps 2"
    )
    config = load_state(result["state"]).config
    assert [config[name] for name in ("defer_validation", "ensemble", "label_smoothing")] == [False, 1, 0.1]
    assert "the recipe's ensemble=4" in result["err"]
    assert "--holdout" in bench.refusal(f"train {SMALL} --config r.toml --patience 2")
    Path("r.toml").write_text("patience = 2\n")  # its own mistake is not passed over
    assert "--holdout" in bench.refusal(f"train {SMALL} --config r.toml")
    assert "--defer-validation" in bench.refusal(f"train {SMALL} --holdout 9 --patience 2 --defer-validation")


def test_a_bare_train_keeps_to_real_data(bench):
    first = bench.train("--steps 1 --transpose")
    assert bench.json("train --data drawn --model small.py --steps 1")["synthetic"]
    again = bench.json("train --model small.py --batch-size 32 --steps 1")
    assert (again["synthetic"], again["checksum"]) == (False, first["checksum"]) and "of run 1" in again["err"]
    assert bench.resume("last", "--steps 2")["checksum"] == bench.resume(1, "--steps 2")["checksum"]
    assert bench.json("train --model small.py --steps 1 --out other")["synthetic"]
    Path("bars.npz").unlink()
    assert "bars.npz does not exist" in bench.refusal("train --model small.py --steps 1")
    write_emnist("gzip")
    assert "emnist-letters" in bench.json("train --model small.py --steps 1")["err"]


@pytest.mark.parametrize("flags", ["", "--defer-validation"])
def test_a_log_has_every_epoch_with_its_training_loss(bench, flags):
    log = bench.train(f"--steps 10 {flags}")["err"] + bench.resume(1, "--epochs 12")["err"]
    told = re.findall(r"^Epoch (\d+), [\d:]+ train loss ([\d.e-]+)(, test loss)?", log, re.MULTILINE)
    means = query("select epoch, sum(loss * batch_size) / sum(batch_size) from steps group by epoch")
    np.testing.assert_allclose([(int(epoch), float(loss)) for epoch, loss, _ in told], means, rtol=1e-3)
    assert sum(bool(validated) for *_, validated in told) == (1 if flags else 12)


def test_results_has_a_flat_row_for_each_run(bench):
    first, second = bench.train("--epochs 2 --lr 0.03 --holdout 40"), bench.train("--epochs 1 --adam --name b")
    np.savez("more.npz", **dict(zip("xy", bars(40, seed=7), strict=True)))
    score = bench.json("evaluate 1 --model small.py --data more.npz")
    assert query("select id, name, lr, optimizer, step, accuracy, test_loss, evaluated_accuracy from results") == [
        (1, None, 0.03, "sgd", 10, first["accuracy"], first["test_loss"], score["accuracy"]),
        (2, "b", 0.001, "adam", 7, second["accuracy"], second["loss"], None),
    ]
    assert query("select run_id, step, count, loss from scores") == [(1, 10, 40, score["loss"])]
    assert "Evaluated at step 10" in bench.run("runs 1").out
    bench.run("delete 1 --yes")
    assert query("select * from scores") == []


def test_an_interrupt_says_where_the_state_is(bench):
    with after_step(2, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt) as stop:
        tl.fit("small.py", "bars.npz", quiet=True)
    assert load_state(re.search(r"resume='(.*)'", stop.value.__notes__[0])[1]).position["step"] == 2
