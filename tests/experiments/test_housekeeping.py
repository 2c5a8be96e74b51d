import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensorlite as tl
from tensorlite import experiments
from tensorlite.errors import RunError
from tensorlite.store.database import STEP_TABLES, run_lock
from tensorlite.store.metrics import Metrics
from tests.training.workbench import after_step, query

ROOT = Path(__file__).parents[2]


def test_a_number_or_a_name_works_wherever_a_state_does(bench, answer):
    first, second = bench.train("--steps 2 --name one"), bench.train("--steps 9 --name two")
    assert bench.json("evaluate 2 --model small.py")["loss"] == pytest.approx(second["loss"])
    assert bench.json("evaluate one --model small.py")["loss"] == pytest.approx(first["loss"])
    assert tl.load(2, "small.py").state.position["step"] == 9
    answer("export two weights.safetensors")
    answer("rename 1 two")
    assert "1, 2" in bench.refusal("evaluate two")
    assert "no run '3'" in bench.refusal("evaluate 3")
    assert bench.resume(1, "--steps 3")["run_id"] == 1
    assert query("select name from runs") == [("two",), ("two",)]


def test_tags_choose_runs(record, answer, bench):
    for _ in range(3):
        record([0.5], name="all")
    answer("tag all a b")
    answer("tag 2 a --remove")
    assert [run["id"] for run in answer("runs --tag a --tag b --json")] == [1, 3]
    assert "number" in bench.refusal("rename 1 3")


def test_deleting_takes_rows_and_folder_and_spares_the_children(bench, answer):
    bench.train("--steps 2 --holdout 20")
    bench.train("--steps 2")
    shutil.copy("runs/1/last.safetensors", "old.safetensors")
    bench.resume("runs/1", "--steps 3")
    bench.resume("old.safetensors", "--steps 4")
    assert query("select parent_id from runs where id = 3") == [(1,)]
    assert "--yes" in bench.refusal("delete 1")
    with run_lock(Path("runs"), 2):
        assert "being trained" in bench.refusal("delete 1 2 --yes")
    assert len(query("select * from runs")) == 3 and Path("runs/1").exists()
    answer("delete 1 --yes")
    assert [path.name for path in sorted(Path("runs").iterdir()) if path.is_dir()] == ["2", "3"]
    assert not any(query(f"select * from {table} where run_id = 1") for table in STEP_TABLES)
    assert query("select id, parent_id from runs") == [(2, None), (3, None)]
    assert bench.resume("runs/3", "--steps 5")["run_id"] == 3


def test_a_folder_that_cannot_be_removed_keeps_every_run_whole(bench):
    bench.train("--steps 1")
    bench.train("--steps 1")
    Path("runs/.deleted-2").write_text("in the way")
    with pytest.raises(RunError):
        experiments.delete([1, 2])
    assert len(query("select * from steps")) == len(list(Path("runs").glob("[12]/last.safetensors"))) == 2


FULL_DISK = """
mount -t tmpfs -o size=1m none disk && cp -r runs disk/ && cd disk || exit 77
cat /dev/zero > filler
exec "$0" -c "
import sqlite3
from pathlib import Path
from tensorlite import experiments
experiments.delete(1)
print([run['id'] for run in experiments.runs()], *Path('runs').glob('*/*'))
Path('filler').unlink()
experiments.note(2, 'room again')
print(sqlite3.connect('runs/metrics.sqlite3').execute('select distinct run_id from steps').fetchall())"
"""


def test_deleting_works_on_a_disk_that_is_really_full(bench):
    bench.train("--steps 1")
    bench.train("--steps 1")
    Path("disk").mkdir()
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("the small disk needs Linux's user namespaces")
    command = ["unshare", "-rm", "sh", "-c", FULL_DISK, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    if done.returncode == 77:
        pytest.skip("the small disk cannot be mounted")
    assert done.stdout == "[2] runs/2/last.safetensors\n[(2,)]\n", done.stderr


def test_a_database_of_the_first_release_answers_the_same_after_its_upgrade(bench, answer):
    Path("runs").mkdir()
    shutil.copy(ROOT / "tests/store/samples/version-1.sqlite3", "runs/metrics.sqlite3")
    cookbook = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/metrics.md").read_text("utf-8"), re.DOTALL)
    queries = [sql for sql in cookbook if "from results" not in sql]
    before, groups = [query(sql) for sql in queries], answer("runs --group --json")
    assert len(experiments.plot(x="epochs").axes[0].lines) == 1
    answer("note 1 kept")
    assert query("select note, accuracy from runs join final_evaluations on id = run_id") == [("kept", 0.75)]
    assert [query(sql) for sql in queries] == before and len(before) == 5
    assert answer("runs --group --json") == groups and groups[0]["mean"] == 0.75


@pytest.mark.parametrize(("kind", "journal"), [("nfs4", "delete"), ("ext4", "wal")])
def test_a_folder_that_machines_share_does_without_shared_memory(tmp_path, monkeypatch, kind, journal):
    (tmp_path / "mounts").write_text(f"a / lustre rw 0 0\nb {tmp_path}/my\\040disk {kind} rw 0 0\n")
    monkeypatch.setattr("tensorlite.store.database.MOUNTS", tmp_path / "mounts")
    with Metrics(tmp_path / "my disk/runs"):
        assert query("pragma journal_mode", tmp_path / "my disk/runs") == [(journal,)]


def test_watching_shows_live_runs_until_they_end(record, answer, monkeypatch):
    record([0.1])
    with contextlib.ExitStack() as live:
        metrics = live.enter_context(Metrics("runs"))
        metrics.start({"steps": 8, "epochs": 0}, model="m", dataset="d", classes="ab")
        metrics.log("steps", [{"step": 2, "loss": 1.5, "elapsed_s": 10, "batch_size": 4, "step_ms": 8}])
        metrics.flush()
        monkeypatch.setattr("tensorlite.cli.watch.GAP_S", 0)
        monkeypatch.setattr("time.sleep", lambda _: live.close())
        rows = [line.split() for line in answer("watch").splitlines() if line.strip()[:1].isdigit()]
    assert rows == [
        ["2", "running", "2", "25%", "30.0s", "1.500", "500"],
        ["2", "finished", "2", "25%", "1.500", "500"],
    ]


def test_a_follower_logs_the_scores_that_the_run_would_have(bench, answer):
    flags, followed = "--epochs 3 --holdout 40 --average-weights 0.9 --save-every 5", []
    bench.train(flags)
    follower = experiments.follow("runs/2", model="small.py")

    def look(run):
        if run.position.step in (6, 11):
            while not query(f"select 1 from steps where run_id = 2 and step = {run.position.step - 1}"):
                pass
            while not followed or followed[-1]["step"] < run.position.step - 1:
                followed.append(next(follower))

    with after_step(None, look):
        bench.train(f"{flags} --defer-validation")
    assert [row["step"] for row in (*followed, *follower)] == [5, 10, 15]
    own, other = (query(f"select step, split, loss, accuracy from evaluations where run_id = {i}") for i in (1, 2))
    assert own == other and len(own) == 3
    assert answer("evaluate 2 --follow --model small.py --json")[0]["accuracy"] == own[-1][-1]


def test_deferred_validation_scores_only_the_end(bench):
    bench.train("--epochs 2 --eval-every 3 --defer-validation")
    assert query("select distinct step from evaluations") == [(14,)]
    assert "--defer-validation" in bench.refusal("train --holdout 9 --patience 1 --defer-validation")
