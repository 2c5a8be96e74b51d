"""The samples were written by released versions. They are never made again: a new format adds new ones."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from sqlite_utils import Database

from tensorlite.cli import main
from tensorlite.store.database import changing
from tensorlite.store.scores import earlier_scores, file_under_data
from tensorlite.store.state import load_state

SAMPLES = Path(__file__).parent / "samples"


def write_bars(path):
    """The samples' data: 6×6 images with a bar across or down. One label in eight is wrong."""
    images = np.zeros((48, 6, 6), np.uint8)
    for index, image in enumerate(images):
        (image.T if index % 2 else image)[index // 2 % 6] = 255
    labels = (np.arange(48) + (np.arange(48) % 8 == 7)) % 2
    np.savez(path, x_train=images, y_train=labels, x_test=images[:16], y_test=labels[:16])


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs commands in a folder that holds the sample run, as runs/1, and its data and model."""
    monkeypatch.chdir(tmp_path)
    Path("runs/1").mkdir(parents=True)
    shutil.copy(SAMPLES / "version-1.safetensors", "runs/1/last.safetensors")
    shutil.copy(SAMPLES / "version-1.sqlite3", "runs/metrics.sqlite3")
    shutil.copy(SAMPLES / "tiny.py", "tiny.py")
    write_bars("moved.npz")

    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(command))
        printed = capsys.readouterr()
        assert ended.value.code == 0, printed.err
        return json.loads(printed.out) if "--json" in command else printed.err

    return run


def test_the_first_formats_open_and_agree_with_each_other(cli):
    state = load_state("runs/1/last.safetensors")
    assert (state.position["step"], state.classes, state.weights["0.weight"].shape) == (8, ("0", "1"), (2, 1, 3, 3))
    (run,) = cli("runs --json")
    score = cli("evaluate runs/1 --model tiny.py --data moved.npz --json")
    assert (run["name"], run["status"], run["step"], run["best_accuracy"]) == ("sample", "finished", 8, 0.75)
    assert (score["accuracy"], score["loss"]) == (0.75, pytest.approx(0.594796, abs=1e-5))


def test_a_run_of_the_first_release_can_be_continued(cli):
    assert cli("train runs/1 --model tiny.py --data moved.npz --steps 10 --json")["run_id"] == 1
    assert [(run["id"], run["step"]) for run in cli("runs --json")] == [(1, 10)]


def test_the_upgrade_gives_old_steps_their_fractions_of_epochs(cli):
    sizes = [row["batch_size"] for row in cli("query select(batch_size)from(steps) --json")]
    cli("train --model tiny.py --data moved.npz --steps 1")
    epochs = [row["epoch"] for row in cli("query select(epoch)from(training)where(startID=1) --json")]
    assert epochs == pytest.approx(np.cumsum(sizes) / 48)


def test_a_report_does_without_data_that_has_moved_until_it_is_told_where(cli):
    assert "say where with --data" in cli("report --model tiny.py")
    page = Path("runs/report.html").read_text("utf-8")
    assert "Not shown" in page and page.count('alt="Filter') == 2
    cli("report --model tiny.py --data moved.npz")
    page = Path("runs/report.html").read_text("utf-8")
    assert "4 of 16 test images are wrong" in page and page.count(", read as ") == 4


def test_the_printed_command_reproduces_a_fine_tuning_run(cli):
    cli("train runs/1 --weights-only --model tiny.py --data moved.npz --steps 3 --seed 4 --lr 0.05 --batch-size 16")
    cli(cli("runs 2 --json")[0]["command"].removeprefix("tensorlite"))
    np.testing.assert_equal(
        load_state("runs/3/last.safetensors").weights, load_state("runs/2/last.safetensors").weights
    )


@pytest.fixture
def second(cli):
    """In place of the first database, one that commit 09a2ee2 wrote.

    Run 1, with seed 1, was extended under a schedule, 2 was resumed on other data, and 3 is of the sweep "rates".
    """
    shutil.rmtree("runs/1")
    shutil.copy(SAMPLES / "version-2.sqlite3", "runs/metrics.sqlite3")
    return cli


def test_the_second_database_opens_and_an_old_score_is_not_the_best_on_new_data(second):
    figures = [(run["dataset"], run["test_accuracy"], run["best_accuracy"]) for run in second("runs --json")]
    assert figures == [("bars", 0.625, 0.625), ("other", 0.5, 0.5), ("bars", 0.625, 0.625)]
    assert len(second("query select*from(evaluations) --json")) == 7


def test_old_scores_of_other_data_are_not_filed_under_the_present_name(second):
    with changing(Path("runs")) as database:
        file_under_data(database, 2, "new")
        assert earlier_scores(database, 2) == [("other data test", 6, 0.625), ("new test", 9, 0.5)]


def test_an_old_run_that_was_extended_under_a_schedule_is_reproduced(second):
    (run,) = second("runs 1 --json")
    assert (
        run["command"].endswith("--steps 6 --seed 1 --shards 1 --change '6: steps=9'")
        and "--split-seed 1" in run["command"]
    )
    command = run["command"].removeprefix("tensorlite").replace(run["config"]["data"], "moved.npz")
    assert second(f"{command} --json")["loss"] == pytest.approx(run["final_loss"], rel=1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_database_gains_results_and_scores_and_loses_no_row(cli, version):
    shutil.copy(SAMPLES / f"version-{version}.sqlite3", "runs/metrics.sqlite3")
    with Database("runs/metrics.sqlite3") as old:
        rows = {table.name: list(table.rows) for table in old.tables if not table.name.startswith("_")}
    expected = [[run["id"], run["final_accuracy"], run["config"]["lr"], run["step"]] for run in cli("runs --json")]
    for _ in ("as it is read", "once it is upgraded"):
        found = cli("query 'select id, accuracy, lr, step from results' --json")
        assert [list(row.values()) for row in found] == expected
        cli("tag 1 nothing --remove")
    rewritten = dict.fromkeys(["tags", "config"] if version == 1 else ["tags"])  # version 2 moves Adam's rate
    with Database("runs/metrics.sqlite3") as new:
        assert "results" in new.view_names() and new["scores"].count == 0
        for name, before in rows.items():
            kept = [{key: row[key] for key in old} for row, old in zip(new[name].rows, before, strict=True)]
            assert [row | rewritten for row in kept] == [row | rewritten for row in before]
    cli("train --model tiny.py --data moved.npz --minutes 9 --steps 1")
    assert cli("query 'select minutes from results order by id desc limit 2' --json") == [
        {"minutes": 9},
        {"minutes": None},
    ]
