import contextlib
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import Future
from pathlib import Path

import pytest

import tensorlite
from tensorlite import experiments
from tensorlite.errors import UsageError
from tensorlite.experiments import space, worker
from tensorlite.store.metrics import Metrics
from tests.training.workbench import SMALL, history, query, tensors

SETTINGS = {"data": "bars.npz", "model": "small.py", "batch_size": 32, "quiet": True}


@pytest.fixture
def here(bench, monkeypatch):
    """Workers that train in this process, which saves starting others."""

    class Worker:
        process = types.SimpleNamespace(poll=lambda: None)
        ask_to_stop = close = staticmethod(lambda: None)

        def begin(self, order):
            answer = Future()
            answer.set_result(worker.carry_out(order, threading.Event()))
            return answer

    monkeypatch.setattr("tensorlite.experiments.sweeping.Worker", Worker)


def test_each_run_is_the_one_that_train_gives_and_one_that_diverges_is_a_row(here, bench):
    line = f"sweep {SMALL} --grid learning-rate=1e30,0.1 --grid seed=1..2 --dropout --steps 9 --name rates"
    result = bench.json(line)
    assert [(g["settings"], g["runs"], g["left_out"]) for g in result["groups"]] == [
        ({"lr": 1e30}, 0, {"diverged": 2}),
        ({"lr": 0.1}, 2, {}),
    ]
    bench.train("--lr 0.1 --seed 2 --dropout --steps 9 --holdout 0.1 --out alone")
    assert tensors("runs/4/last.safetensors") == tensors("alone/1/last.safetensors")
    assert history(4) == history(1, "alone")
    bench.run("rename 3 renamed")
    assert [run["id"] for run in bench.json(line.replace("1..2", "1..3"))["runs"]] == [1, 2, 5, 3, 4, 6]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--grid lr=0.1,-1", "above 0"),
        ("--grid lr=0.1,fast", "a number"),
        ("--grid rl=0.1", "no setting"),
        ("--grid lr=", "no values"),
        ("--grid lr", "its values"),
        ("--grid optimizer=sgd,adamm", "optimizer=adamm"),
        ("--grid freeze=none,nowhere", "freeze=nowhere"),
        ("--grid holdout=20,5000", "holdout=5000"),
        ("--grid epochs=1,0", "never end"),
        ("--grid lr=0.1 --lr 0.2", "both"),
        ("--grid lr=0.1..1", "--random"),
        ("--random lr=0..1:log --trials 2", "above 0"),
        ("--random lr=0.1..1", "--trials"),
        ("--grid seed=1..99999999", "10,000"),
        ("--grid seed=1..1000000000 --trials 2", "1,000,000,000 of seed"),
        (f"--grid seed=1..{10**30}", "shorter range"),
        ("--grid seed=1,2 --stop-early --holdout 0", "--holdout"),
        ("", "something to vary"),
    ],
)
def test_a_bad_combination_is_refused_before_any_run(bench, flags, words):
    assert words in bench.refusal(f"sweep {SMALL} {flags}")
    assert not Path("runs").exists()


def test_draws_cover_their_range_evenly_and_more_trials_extend_them():
    axes = {"lr": "1e-4..1:log", "warmup": "0..3", "freeze": 'none,"c1,c2"'}
    few, many = (space.combinations({"seed": "1,2"}, axes, trials, seed=0) for trials in (5, 1000))
    assert few == many[:10] and len(many) == 2000 and few[0] | {"seed": 2} == few[1]
    assert sum(point["lr"] < 0.01 for point in many) == pytest.approx(1000, abs=100)
    assert {(point["warmup"], point["freeze"]) for point in many} == {(w, f) for w in range(4) for f in (None, "c1,c2")}
    assert len(space.combinations({"lr": [1, 2]}, {}, 9, seed=0)) == 2


def test_a_huge_axis_is_never_listed():
    assert len(space.combinations({"warmup": f"1..{10**15}"}, {}, 3, seed=0)) == 3
    for values in (range(10**15), itertools.count()):
        with pytest.raises(UsageError, match="10,000"):
            space.combinations({"seed": values}, {}, None, seed=0)


def test_a_file_gives_axes_and_flags_win_over_it(here, bench):
    text = "steps = 1\ntrials = 2\n[grid]\nseed = [1, 2]\nmomentum = [0, 0.5]\n[random]\nlr = '0.1..0.2'\n"
    Path("s.toml").write_text(text, "utf-8-sig", newline="\r\n")
    configs = [run["config"] for run in bench.json(f"sweep {SMALL} --config s.toml --momentum 0.7")["runs"]]
    assert [(c["seed"], c["momentum"], 0.1 <= c["lr"] <= 0.2) for c in configs] == 2 * [(1, 0.7, True), (2, 0.7, True)]


def test_poor_settings_stop_with_all_their_seeds_and_the_best_are_ordinary_runs(here, bench):
    grid = {"lr": [1e-8, 0.1, 1e-7, 1e30], "seed": [1, 2]}
    for _ in range(2):
        runs = experiments.sweep(grid, stop_early=True, holdout=40, steps=16, **SETTINGS).runs
        ends = [(run["step"], run["stopped_early"]) for run in runs[:6]]
        assert ends == [(8, 1), (8, 1), (16, None), (16, None), (4, 1), (4, 1)]
    bench.train("--lr 0.1 --seed 2 --holdout 40 --steps 16 --out alone")
    for name in ("last", "best"):
        assert tensors(f"runs/4/{name}.safetensors") == tensors(f"alone/1/{name}.safetensors")


def test_a_failure_spares_the_other_runs_and_is_tried_again(here, bench, monkeypatch):
    def save(self, state, name="last.safetensors", save=Metrics.save):
        if self.run_id == 1:
            raise OSError("no space")
        return save(self, state, name)

    with monkeypatch.context() as patch:
        patch.setattr(Metrics, "save", save)
        outcome = bench.run(f"sweep {SMALL} --grid seed=1,2 --steps 2")
    assert outcome.code == 1 and "seed=1 failed: no space" in outcome.err
    bench.json(f"sweep {SMALL} --grid seed=1,2 --steps 2")
    assert query("select seed, status from runs order by seed") == [(1, "finished"), (2, "finished")]


def wait_for(condition):
    for _ in range(6000):
        with contextlib.suppress(sqlite3.Error):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_two_processes_finish_it_with_no_run_doubled(bench):
    flags = f"{SMALL} --steps 1500 --save-every 100 --threads 1"
    command = [sys.executable, "-m", "tensorlite", "sweep", *flags.split(), "--grid", "seed=1..3", "--jobs", "1"]
    environment = os.environ | {"PYTHONPATH": str(Path(tensorlite.__file__).parents[1])}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as killed:
        wait_for(lambda: query("select 1 from steps where step > 100"))
        killed.kill()
        killed.communicate(timeout=60)  # the pipe stays open for as long as a worker lives
    assert [run["status"] for run in experiments.runs()] == ["interrupted"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as stopped:
        wait_for(lambda: query("select 1 from starts where step > 0"))
        sharing = threading.Thread(
            target=lambda: (
                wait_for(lambda: query("select 1 from runs where id = 2")) or stopped.send_signal(signal.SIGINT)
            )
        )
        sharing.start()
        assert bench.json(f"sweep {flags} --grid seed=1..3 --jobs 1")["status"] == "finished"
        sharing.join()
        assert b"Traceback" not in stopped.communicate(timeout=60)[1]
    assert stopped.returncode == 130
    assert query("select seed, status from runs order by seed") == [(seed, "finished") for seed in (1, 2, 3)]
    bench.train("--steps 1500 --seed 1 --threads 1 --holdout 0.1 --out alone")
    assert tensors("runs/1/last.safetensors") == tensors("alone/1/last.safetensors")
    assert history(1) == history(1, "alone")


def test_a_sweep_ranks_on_a_holdout_unless_told_otherwise_and_has_the_test_scores_too(here, bench):
    (group,) = bench.json(f"sweep {SMALL} --grid seed=1,2 --steps 1 --normalise each")["groups"]
    assert group["split"] == "holdout" and query("select distinct split, count from evaluations") == [("holdout", 20)]
    tested = [bench.json(f"evaluate {run} --model small.py")["accuracy"] for run in (1, 2)]
    assert group["test_mean"] == pytest.approx(sum(tested) / 2) != group["mean"]
    assert "Test (%)" in bench.run("runs --group").out
    assert bench.json(f"sweep {SMALL} --grid seed=1 --steps 1 --holdout 0")["groups"][0]["split"] == "test"


def test_a_sweep_that_a_release_began_without_a_holdout_goes_on_without_one(here, bench):
    Path("runs").mkdir()
    shutil.copy(Path(__file__).parents[1] / "store/samples/version-2.sqlite3", "runs/metrics.sqlite3")
    for _ in range(2):
        (run,) = experiments.sweep({"seed": [2]}, name="rates", steps=1, **SETTINGS).runs
        assert (run["id"], run["final_split"]) == (4, "test")
