"""However a run ends, it says so in a sentence, with the documented exit code and a true record."""

import errno
import io
import json
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.cli import main
from tensorlite.nn import functional as F
from tensorlite.store.state import load_state, save_state
from tests.training.workbench import SMALL, after_step, query

LAST = "runs/1/last.safetensors"
posix = pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="there is no SIGHUP")


class Closed(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, text):
        raise OSError(self.number, "closed")


@pytest.fixture
def close(monkeypatch):
    monkeypatch.setattr("tensorlite.training.listeners.display.LINE_EVERY_S", 0)
    return lambda number: [monkeypatch.setattr(sys, name, Closed(number)) for name in ("stdout", "stderr")]


@posix
@pytest.mark.parametrize(
    ("number", "signals", "code", "step"),
    [
        (errno.EIO, ["SIGHUP", "SIGHUP"], 129, 3),
        (errno.EPIPE, ["SIGINT"], 130, 3),
        (errno.EPIPE, [], 141, 3),
        (errno.EIO, [], 0, 6),  # a disowned run
    ],
)
def test_a_run_that_loses_its_reader_saves(bench, close, number, signals, code, step):
    usual = signal.signal(signal.SIGHUP, lambda *_: pytest.fail("the hang-up was not caught"))
    try:
        with after_step(3, lambda: [close(number), *(signal.raise_signal(getattr(signal, s)) for s in signals)]):
            assert bench.run(f"train {SMALL} --steps 6 --json").code == code
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert load_state(LAST).position["step"] == step
    assert query("select status from runs") == [("interrupted" if code else "finished",)]


@posix
def test_under_nohup_a_hang_up_is_ignored(bench):
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with after_step(1, lambda: signal.raise_signal(signal.SIGHUP)):
            assert bench.train("--steps 3")["step"] == 3
    finally:
        signal.signal(signal.SIGHUP, usual)


def test_a_run_stopped_at_its_last_step_is_finished_by_a_resume(bench):
    with after_step(3, lambda: signal.raise_signal(signal.SIGINT)):
        bench.run(f"train {SMALL} --steps 9")
    bench.resume("runs/1", "--steps 2")
    assert query("select status from runs") == [("interrupted",)]
    resumed = bench.resume("runs/1", "--steps 3")
    assert query("select status from runs") == [("finished",)]
    assert query("select step, split, accuracy from evaluations") == [(3, "test", resumed["accuracy"])]


def test_lack_of_memory_gets_advice_and_a_record(bench):
    with after_step(2, lambda: np.empty(2**60, np.uint8)):
        code, out, err = bench.run(f"train {SMALL} --json")
    assert (code, json.loads(out)["status"], json.loads(out)["state"]) == (1, "failed", LAST)
    assert all(words in err for words in ("out of memory", "--batch-size", "--memory-budget", "--threads"))
    assert query("select status, message from runs") == [("failed", "out of memory")]


@pytest.mark.parametrize("refused", ["worker-2", "tensorlite-store_0"])
def test_lack_of_threads_gets_advice(bench, monkeypatch, refused):
    def start(thread, start=threading.Thread.start):
        if thread.name == refused:
            raise RuntimeError("can't start new thread")
        start(thread)

    before = threading.active_count()
    monkeypatch.setattr(threading.Thread, "start", start)
    code, _, err = bench.run(f"train {SMALL} --shards 4 --threads 3")
    assert (code, threading.active_count()) == (1, before) and "fewer --threads" in err


def test_ctrl_c_that_an_import_turns_into_another_error_ends_quietly(monkeypatch):
    def run(arguments):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("the C extension failed to load") from None

    monkeypatch.setattr("tensorlite.cli.commands.run", run)
    with pytest.raises(SystemExit, match="130"):
        main([])


def test_a_state_with_impossible_values_is_refused(bench):
    bench.train("--steps 1")
    for part, name, value in [
        *(("position", name, value) for name in ("step", "epoch", "offset") for value in (-1, 10**30, "3", 1.5, None)),
        ("position", "batch_size", 0),
        ("position", "offset", 201),
        ("progress", "horizon", "soon"),
        ("progress", "elapsed_s", None),
        ("extras", "optimizer/count", np.zeros(2, np.int64)),
    ]:
        state = load_state(LAST)
        getattr(state, part)[name] = value
        save_state("odd.safetensors", state)
        assert "--weights-only" in bench.refusal("train odd.safetensors --model small.py --steps 2")
    bench.resume("odd.safetensors", "--weights-only --steps 1")


@pytest.mark.parametrize(("shape", "regression"), [((5,), False), ((5,), True), ((2, 3), False), ((1, 2, 3), False)])
def test_runs_on_other_arrays_than_images_are_reported(bench, shape, regression):
    x = np.random.default_rng(0).normal(size=(32, *shape))
    y = x.reshape(32, -1)[:, :2] if regression else np.arange(32) % 2
    model = nn.Sequential(nn.Flatten(), nn.Linear(x[0].size, 2))
    tl.fit(model, (x, y), loss=F.mse_loss if regression else None, epochs=2, holdout=8, quiet=True)
    assert (bench.run("runs 1").code, bench.run("report").code) == (0, 0)
    assert "finished" in Path("runs/report.html").read_text("utf-8")


def test_the_record_has_adams_rate_and_fractions_of_epochs(bench):
    bench.train("--adam --steps 8 --eval-every 2")
    assert query("select distinct json_extract(config, '$.lr'), lr from runs, steps") == [(0.001, 0.001)]
    done = [0.16, 0.32, 0.48, 0.64, 0.8, 0.96, 1, 1.16]
    assert [epoch for (epoch,) in query("select epoch from training")] == pytest.approx(done)
    assert query("select epoch from validation where batchno = 2") == [(0.32,)]
    bench.resume("runs/1", "--no-adam --steps 9")
    assert query("select lr from steps where step = 9") == [(0.01,)]
