import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tensorlite.store.state import load_state
from tests.training.workbench import SMALL, history, query, tensors, write_bars, write_emnist


def test_a_run_learns_logs_and_saves(bench):
    result = bench.train("--epochs 2 --eval-every 5 --name first --lr 0.1")
    assert (result["run_id"], result["step"], result["state"]) == (1, 14, "runs/1/last.safetensors")
    assert result["accuracy"] > 0.9
    assert query("select status, name, model from runs") == [("finished", "first", "small.py")]
    epoch = [32] * 6 + [8]
    assert query("select epoch, batch_size from steps") == [(number, size) for number in (1, 2) for size in epoch]
    splits = [(5, "test-sample"), (7, "test"), (10, "test-sample"), (14, "test")]
    assert query("select step, split from evaluations order by step") == splits
    right, count = query("select sum(count * (actual = predicted)), sum(count) from confusion where step = 14")[0]
    assert (right / count, count) == (result["accuracy"], 60)
    (norm,) = query("select weight_norm from layer_stats where step = 14 and name = '1.weight'")[0]
    assert norm == pytest.approx(np.linalg.norm(load_file(result["state"])["1.weight"]), rel=1e-5)
    assert not Path("runs/1/best.safetensors").exists()


def test_evaluate_repeats_the_final_figures(bench):
    trained = bench.train("--steps 4 --label-smoothing 0.1 --average-weights 0.9")
    for data in ("", "--data bars.npz"):
        again = bench.json(f"evaluate runs/1 --model small.py {data}")
        assert (again["accuracy"], again["loss"], again["count"]) == (trained["accuracy"], trained["loss"], 60)
    assert "--model" in bench.refusal("evaluate runs/1")


def test_a_person_sees_settings_progress_a_sample_and_what_to_do_next(bench):
    code, out, err = bench.run(f"train {SMALL} --epochs 1 --name [red]x")
    assert code == 0 and "on 60 test images" in out
    for part in ("200 training and 60 test images", "--name [red]x", "step 1/7", "Epoch 1", "sample reads as"):
        assert part in err
    assert "\x1b" not in err
    command = err.splitlines()[-1].partition("tensorlite ")[2]
    assert bench.json(command)["step"] == 14


def test_hello_dls_flags_give_the_same_weights_on_any_number_of_threads(bench):
    write_emnist("gzip")
    flags = "--dropout --mut-on-learn --mut-on-validate --adam --alpha 0.002 --batch-size 64 --momentum 0.9 --steps 6"
    results = [bench.json(f"train {flags} --threads {threads}") for threads in (1, 2, 4)]
    assert "4 threads" in results[2]["err"] and query("select distinct dataset from runs") == [("emnist-letters",)]
    assert tensors(results[0]["state"]) == tensors(results[1]["state"]) == tensors(results[2]["state"])
    assert history(1) == history(2) == history(3)
    assert len({result["loss"] for result in results}) == 1


def test_only_a_memory_budget_leaves_threads_without_work(bench):
    assert "8 threads" in (said := bench.train("--steps 1 --threads 8")["err"]) and "only 2" not in said
    assert "only 2 of the 8 threads" in bench.train("--steps 1 --threads 8 --memory-budget 10MB")["err"]


def test_the_seed_and_each_regulariser_change_the_course(bench):
    flags = ["", "--seed 1", "--dropout", "--mut-on-learn", "--augment affine", "--label-smoothing 0.1", ""]
    losses = [history(bench.train(f"--steps 1 {flag}")["run_id"])[0][2] for flag in flags]
    assert losses[0] == losses[-1] and len(set(losses)) == len(flags) - 1


def test_without_data_it_says_that_the_letters_are_synthetic(bench, monkeypatch):
    monkeypatch.setattr("tensorlite.datasets.synthetic.PER_ROUND", 10)
    outcome = bench.run("train --steps 1 --model small.py")
    assert "tensorlite data download" in outcome.err and "synthetic" in outcome.out
    assert "synthetic" in bench.run("evaluate runs/1 --model small.py").out


def test_the_holdout_keeps_the_best_state_and_stops_early(bench):
    result = bench.train("--holdout 40 --patience 2 --epochs 50 --lr 0.1")
    scores = query("select accuracy, step from evaluations where split = 'holdout' and count = 40 order by step")
    best = max(scores, key=lambda score: score[0])
    assert scores.index(best) == len(scores) - 3 and result["step"] == scores[-1][1] == 5 * len(scores)
    assert load_state(result["best_state"]).position["step"] == best[1]
    assert query("select count(*) from evaluations where split like 'test%'") == [(0,)]


def test_a_limit_trains_on_that_many_rows(bench):
    bench.train("--limit 48 --epochs 1")
    assert query("select batch_size from steps") == [(32,), (16,)]


def test_a_last_batch_too_short_for_batch_norm_is_dropped(bench):
    bench.train("--limit 33 --epochs 2")
    assert query("select epoch, batch_size from steps") == [(1, 32), (2, 32)]


def test_the_saved_weights_are_the_moving_average(bench):
    live = [load_file(bench.train(f"--steps {steps}")["state"]) for steps in (1, 2, 3)]
    first = load_file(bench.train("--steps 1 --average-weights 0.2")["state"])
    third = load_file(bench.train("--steps 3 --average-weights 0.2")["state"])
    for name in ("1.weight", "2.running_mean"):
        expected = 0.2 * (2 / 12 * first[name] + 10 / 12 * live[1][name]) + 0.8 * live[2][name]
        np.testing.assert_allclose(third[name], expected, atol=1e-6)
        np.testing.assert_array_equal(third[f"live/{name}"], live[2][name])


def test_weights_are_logged_on_request(bench):
    weights = load_file(bench.train("--steps 2 --log-weights")["state"])
    total = sum(weights[f"{layer}.{kind}"].sum() for layer in "125" for kind in ("weight", "bias"))
    assert query("select sum(val) from data where batchno = 2")[0][0] == pytest.approx(total, abs=1e-3)


def test_flags_win_over_a_recipe(bench):
    Path("my.toml").write_text("lr = 0.5\nsteps = 2\ndropout = true")
    bench.train("--config my.toml --lr 0.02 --no-dropout")
    config = json.loads(query("select config from runs")[0][0])
    assert (config["lr"], config["steps"], config["dropout"]) == (0.02, 2, False)


def test_fine_tuning_keeps_frozen_layers_and_renews_the_last_one(bench):
    before = load_file(bench.train("--steps 3")["state"])
    write_bars("two.npz", classes=2)
    write_bars("eight.npz", classes=8)
    assert "--weights-only" in bench.refusal("train runs/1 --model small.py --data eight.npz --steps 9")
    result = bench.resume("runs/1", "--weights-only --data two.npz --freeze 1 --steps 2")
    after = load_file(result["state"])
    assert (result["run_id"], result["step"]) == (2, 2) and "starts afresh" in result["err"]
    assert after["5.weight"].shape == (2, 16) and not np.array_equal(after["2.weight"], before["2.weight"])
    np.testing.assert_array_equal(after["1.weight"], before["1.weight"])


def test_pytorchs_weights_start_a_run_that_takes_pytorchs_first_step(bench, torch):
    nn = torch.nn
    twin = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0), nn.Linear(16, 4)
    )
    save_file({name: value.numpy() for name, value in twin.state_dict().items()}, "twin.safetensors")
    assert "--model" in bench.refusal("train twin.safetensors")
    flags = "--data bars.npz --steps 1 --batch-size 200 --shards 1 --lr 0.1 --label-smoothing 0.1"
    ours = load_file(bench.resume("twin.safetensors", flags)["state"])
    with np.load("bars.npz") as data:
        images, labels = torch.tensor(data["x_train"]).flatten(1).float(), torch.tensor(data["y_train"])
    images = (images - images.mean(1, True)) / images.std(1, correction=0, keepdim=True) * 0.25 + 0.172575
    nn.functional.cross_entropy(twin(images), labels, label_smoothing=0.1).backward()
    torch.optim.SGD(twin.parameters(), 0.1).step()
    for name, value in twin.named_parameters():
        np.testing.assert_allclose(ours[name], value.detach(), atol=1e-5)


def test_a_hello_dl_state_is_scored_and_trained_on(bench, real_file):
    state, data = real_file("fixtures/hello-dl/letters.state"), real_file("data/emnist")
    assert bench.json(f"evaluate {state} --data {data}")["accuracy"] == pytest.approx(0.860, abs=5e-4)
    assert bench.json(f"train {state} --data {data} --steps 1 --lr 1e-4 --holdout 260")["accuracy"] > 0.75


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--lr 0", "above 0"),
        ("--patience 2", "--holdout"),
        ("--holdout 200", "must leave some"),
        ("--candidates 3", "without --genetic"),
        ("--augment-until 0.5", "needs an augmentation"),
        ("--augment affine --augment-until 0.5 --epochs 0", "when training ends"),
        ("--weights-only", "needs a run or a state file"),
        ("--optimizer adm", "adamw"),
        ("--freeze nowhere", "nowhere"),
        ("--freeze 1,2,5", "no parameter left"),
        ("--out small.py", "is a file"),
        ("--name \udcff", "printable"),
        ("--limit 1", "needs 2 samples"),
        ("--config nothing", "no file nothing"),
        ("--data nothing", "does not exist"),
        ("tensor-convo-par.state", "last.safetensors"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(bench, flags, cause):
    assert cause in bench.refusal(f"train {SMALL} {flags}")
    assert not Path("runs").exists()


def test_a_mistake_in_a_model_is_reported_at_the_users_line(bench):
    source = Path("small.py").read_text()
    Path("inner.py").write_text(source.replace("Linear(16, classes)", "Linear(17, classes)"))
    Path("outer.py").write_text(source.replace("Linear(16, classes)", "Linear(16, 3)"))
    message = bench.refusal("train --data bars.npz --model inner.py")
    assert "inner.py" in message and "17" in message and "Traceback" not in message
    assert "(2, 4), not shape (2, 3)" in bench.refusal("train --data bars.npz --model outer.py")


def test_help_does_not_import_numba():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tensorlite", "help", "all"], capture_output=True, text=True
    )
    assert "--mut-on-learn" in shown.stdout and "numba" not in shown.stderr
