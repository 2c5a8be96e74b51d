import errno
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tensorlite.store.state import load_state
from tests.training.workbench import SMALL, after_step, history, query, tensors, write_bars, write_emnist

KILLS = int(os.environ.get("TENSORLITE_TEST_KILLS", 3))
RANDOM = "--dropout --mut-on-learn --adam --eval-every 4"


@contextmanager
def launched(line):
    command = [sys.executable, "-m", "tensorlite", *line.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_first_step(process):
    said = []
    while not (line := process.stderr.readline()).startswith("step "):
        said.append(line)
        assert line, "".join(said)


@pytest.mark.parametrize(
    "flags",
    [
        RANDOM,
        "--schedule one-cycle --warmup 2 --average-weights 0.9 --augment affine+elastic",
        "--holdout 40 --optimizer rmsprop --shards 4 --aggregator centered-clipping --worker-momentum 0.5",
        "--genetic --dropout",
        "--adaptive-batch --batch-theta 0.3",
    ],
)
def test_a_stopped_run_ends_as_one_that_never_stopped(bench, flags):
    whole = bench.train(f"{flags} --epochs 4 --threads 2")
    with after_step(3, lambda: signal.raise_signal(signal.SIGINT)):
        stopped = bench.run(f"train {SMALL} {flags} --epochs 4 --threads 2 --json")
    assert (stopped.code, json.loads(stopped.out)["step"]) == (130, 3)
    assert query("select status from runs") == [("finished",), ("interrupted",)]
    resumed = bench.resume("runs/2", "--threads 1")
    assert resumed["run_id"] == 2 and tensors(resumed["state"]) == tensors(whole["state"])
    assert history(2) == history(1)
    evaluations = [query(f"select step, split, loss from evaluations where run_id = {run}") for run in (1, 2)]
    assert evaluations[0] == evaluations[1]


def test_sigterm_saves_and_a_second_signal_leaves_the_old_state(bench):
    with after_step(3, lambda: signal.raise_signal(signal.SIGTERM)):
        assert bench.run(f"train {SMALL}").code == 143
    with after_step(5, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]):
        assert bench.run("train runs/1 --model small.py").code == 130
    assert load_state("runs/1/last.safetensors").position["step"] == 3
    assert query("select status from runs") == [("interrupted",)]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    bench.resume("runs/1")
    assert history(1) == history(bench.train()["run_id"])


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing(bench):
    write_emnist("gzip")
    bench.json(f"train {RANDOM} --batch-size 32 --steps 1 --save-every 3")
    moments, start_up_s = random.Random(3), 0.0
    for kill in range(KILLS):
        began = time.perf_counter()
        with launched(f"train runs/1 --epochs 0 --threads {moments.randint(1, 2)}") as process:
            if kill % 4 == 2:  # around the time at which the run is taken over
                time.sleep(moments.uniform(0.7, 1.0) * start_up_s)
            else:
                wait_for_first_step(process)
                start_up_s = time.perf_counter() - began
                time.sleep(moments.uniform(0, 0.2))
        assert process.returncode == -signal.SIGKILL
    assert "running" not in bench.run("runs --json").out
    steps = load_state("runs/1/last.safetensors").position["step"] + 5
    resumed = bench.json(f"train runs/1 --steps {steps}")
    whole = bench.json(f"train {RANDOM} --batch-size 32 --steps {steps}")
    assert (resumed["run_id"], whole["run_id"]) == (1, 2)
    assert tensors(resumed["state"]) == tensors(whole["state"])
    assert history(1) == history(2) and len(history(1)) == steps
    assert query("pragma integrity_check") == [("ok",)]
    assert os.listdir("runs/1") == ["last.safetensors"]
    print(f"{KILLS} kills over {steps} steps")


@pytest.mark.slow
def test_four_runs_share_a_database_while_a_reader_polls(bench):
    line = f"train {SMALL} --steps 150 --save-every 10 --eval-every 10 --threads 1"
    with launched(line) as a, launched(line) as b, launched(line) as c, launched(line) as d:
        seen = [0]
        while any(process.poll() is None for process in (a, b, c, d)):
            code, out, err = bench.run("query 'select count(*) as n from steps' --json")
            assert code == 0, err
            seen.append(json.loads(out)[0]["n"])
            time.sleep(0.1)
        assert [process.returncode for process in (a, b, c, d)] == [0] * 4
    assert seen == sorted(seen) and query("select status from runs") == [("finished",)] * 4
    assert len(history(1)) == 150 and history(1) == history(2) == history(3) == history(4)


def test_two_processes_cannot_continue_one_run(bench, monkeypatch):
    monkeypatch.setattr("tensorlite.store.metrics.LOCK_PATIENCE_S", 0.01)
    with launched(f"train {SMALL} --epochs 0 --threads 1") as process:
        wait_for_first_step(process)
        while not Path("runs/1/last.safetensors").exists():
            time.sleep(0.01)
        assert "another process" in bench.refusal("train runs/1 --model small.py")
        process.terminate()
        assert process.wait() == 143


def test_an_older_state_starts_a_child_and_deletes_nothing(bench):
    shutil.copy(bench.train("--steps 3")["state"], "old.safetensors")
    bench.resume("runs/1", "--steps 6")
    child = bench.resume("old.safetensors", "--steps 6")
    assert query("select id, parent_id from runs") == [(1, None), (2, 1)]
    assert len(history(1)) == 6 and history(2) == history(1)[3:]
    assert tensors(child["state"]) == tensors("runs/1/last.safetensors")


def test_a_state_goes_on_without_its_database_and_beside_it_by_default(bench):
    whole = bench.train("--steps 6 --out whole")
    shutil.copy(bench.train("--steps 3 --out first")["state"], "moved.safetensors")
    assert bench.resume("first/1", "--steps 4")["state"] == "first/1/last.safetensors"
    assert tensors(bench.resume("moved.safetensors", "--steps 6")["state"]) == tensors(whole["state"])


def test_data_that_moved_is_asked_for(bench):
    whole = bench.train("--steps 6")
    bench.train("--steps 3")
    Path("bars.npz").rename("moved.npz")
    assert "--data" in bench.refusal("train runs/2 --model small.py --steps 6")
    resumed = bench.resume("runs/2", "--steps 6 --data moved.npz")
    assert tensors(resumed["state"]) == tensors(whole["state"]) and "data differs" not in resumed["err"]


def test_typed_flags_win_and_each_change_is_printed(bench):
    bench.train("--steps 2 --lr 0.05 --dropout")
    err = bench.resume("runs/1", "--steps 3 --batch-size 16 --no-dropout")["err"]
    assert "--batch-size: 32 -> 16" in err and "--dropout: on -> off" in err and "--lr" not in err
    write_bars("other.npz", seed=1)
    err = bench.resume("runs/1", "--steps 4 --adam --data other.npz")["err"]
    assert "from sgd to adam" in err and "data differs" in err
    assert query("select lr, batch_size from steps where step > 1") == [(0.05, 32), (0.05, 16), (0.001, 16)]


def test_a_finished_run_says_how_to_extend_it(bench):
    first = bench.train("--epochs 1")
    again = bench.resume("runs/1")
    assert "--epochs 2" in again["err"] and (again["step"], again["loss"]) == (7, first["loss"])
    assert query("select count(*) from runs") == [(1,)]


def test_a_run_extended_past_its_schedule_keeps_the_horizon(bench):
    bench.train("--steps 4 --schedule cosine")
    assert "schedule ended at step 4" in bench.resume("runs/1", "--steps 6")["err"]
    assert history(1)[-1][4] > 0


def test_a_state_of_another_model_is_refused(bench):
    bench.train("--steps 1")
    Path("wide.py").write_text(Path("small.py").read_text().replace("16", "24"))
    message = bench.refusal("train runs/1 --model wide.py --steps 2")
    assert "another model" in message and "1.weight" in message
    assert "small.py" in bench.refusal("train runs/1 --steps 2")


def test_divergence_ends_the_run_and_spares_the_state(bench):
    code, _, err = bench.run(f"train {SMALL} --lr 1e30 --save-every 1")
    assert code == 1 and "lower learning rate" in err and "runs/1/last.safetensors" in err
    assert query("select status from runs") == [("diverged",)]
    assert all(np.isfinite(array).all() for array in load_state("runs/1/last.safetensors").weights.values())


def test_a_full_disk_keeps_the_last_good_state(bench, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = tensors(bench.train("--steps 2")["state"])
    monkeypatch.setattr(os, "fsync", full)
    code, _, err = bench.run("train runs/1 --model small.py --epochs 0 --save-every 1")
    assert code == 1 and "make room on the disk" in err
    assert tensors("runs/1/last.safetensors") == before and query("select status from runs") == [("failed",)]


def test_a_locked_database_keeps_the_last_good_state(bench, monkeypatch):
    bench.train("--steps 2")
    monkeypatch.setattr("tensorlite.store.database.PATIENCE_S", 0.05)
    with (
        closing(sqlite3.connect("runs/metrics.sqlite3")) as other,
        after_step(3, lambda: other.execute("begin immediate")),
    ):
        code, _, err = bench.run("train runs/1 --model small.py --steps 6")
    assert code == 1 and "locked" in err and load_state("runs/1/last.safetensors").position["step"] == 2
    bench.resume("runs/1")
    assert history(1) == history(bench.train("--steps 6")["run_id"])
