import contextlib
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tensorlite.errors import DivergedError, RunError, UsageError
from tensorlite.store import database as database_module
from tensorlite.store import metrics as metrics_module
from tensorlite.store.database import reading
from tensorlite.store.metrics import Metrics
from tensorlite.store.state import BEST, LAST, State, load_state

WRITER = """
import sys, numpy as np
from tensorlite.store.metrics import Metrics
from tensorlite.store.state import State
print("ready", flush=True)
sys.stdin.readline()
with Metrics(sys.argv[1]) as metrics:
    metrics.start({}, model="m", dataset="d", classes="ab")
    for step in range(1, 301):
        metrics.log("steps", [{"step": step, "loss": 1 / step}])
        if step % 10 == 0:
            metrics.save(State({"w": np.ones(1)}, position={"step": step}))
    metrics.flush()
    print("written", flush=True)
    sys.stdin.readline()
"""


@contextlib.contextmanager
def started(out, resume=None, **config):
    with Metrics(out) as metrics:
        metrics.start(config, model="letters", dataset="made", classes="ab", resume=resume)
        yield metrics


def advance(metrics, first, last, loss=1.0, save=None):
    for step in range(first, last + 1):
        metrics.log("steps", [{"step": step, "loss": loss}])
        metrics.log("evaluations", [{"step": step, "split": "test", "accuracy": 0.5}])
    if save:
        return metrics.save(State({"w": np.full(2, loss)}, position={"step": last}), save)


def ask(out, sql):
    with reading(out) as database:
        return database.execute(sql).fetchall()


@contextlib.contextmanager
def writers(out, count):
    with contextlib.ExitStack() as stack:
        processes = []
        for _ in range(count):
            process = subprocess.Popen([sys.executable, "-c", WRITER, out], stdin=-1, stdout=-1, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * count
        yield processes


def test_numpy_scalars_are_stored_as_numbers_and_nan_as_null(tmp_path):
    with started(tmp_path) as metrics:
        metrics.log("steps", [{"step": np.int64(1), "loss": np.float32(0.5), "accuracy": np.nan}])
    assert ask(tmp_path, "select step, loss, accuracy from steps") == [(1, 0.5, None)]


def test_layer_statistics_are_of_the_arrays_as_they_were_when_logged(tmp_path):
    weight = np.array([3.0, 4.0])
    with started(tmp_path) as metrics:
        metrics.log_layers(1, {"w": weight}, {"w": np.array([0.0, -2.0])})
        weight[:] = 0
    assert ask(tmp_path, "select * from layer_stats") == [(1, 1, "w", 3.5, 0.5, 5.0, -1.0, 1.0, 2.0)]


def test_a_confusion_matrix_logged_again_replaces_the_first(tmp_path):
    with started(tmp_path) as metrics:
        metrics.log_confusion(1, "test", np.array([[1, 1], [1, 1]]), "ab")
        metrics.log_confusion(1, "test", np.array([[2, 0], [0, 2]]), "ab")
    assert ask(tmp_path, "select actual, predicted, count from confusion") == [("a", "a", 2), ("b", "b", 2)]


def test_rows_are_committed_before_their_state_appears(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        metrics_module.Packed, "write", lambda *_: seen.extend(ask(tmp_path, "select max(step) from steps"))
    )
    with started(tmp_path) as metrics:
        advance(metrics, 1, 5, save=LAST)
    assert seen == [(5,)]


@pytest.mark.parametrize("through_a_copy", [False, True])
def test_resuming_the_newest_state_continues_the_run_and_replaces_later_rows(tmp_path, through_a_copy):
    with started(tmp_path) as metrics:
        path = advance(metrics, 1, 2, save=LAST)
        advance(metrics, 3, 9)
    path = shutil.copy(path, tmp_path / "copy") if through_a_copy else path
    with started(tmp_path, load_state(path)) as metrics:
        assert metrics.continued
        assert ask(tmp_path, "select id, status, ended_at from runs") == [(1, "running", None)]
        advance(metrics, 3, 4, loss=2.0)
    assert ask(tmp_path, "select run_id, step, loss from steps") == [(1, 1, 1), (1, 2, 1), (1, 3, 2), (1, 4, 2)]
    assert ask(tmp_path, "select max(step) from evaluations") == [(4,)]


def test_a_resume_that_fails_midway_removes_nothing(tmp_path):
    with started(tmp_path) as metrics:
        path = advance(metrics, 1, 2, save=LAST)
        advance(metrics, 3, 9)
        metrics.flush()
        metrics._database.execute("create trigger t before delete on evaluations begin select raise(abort, 'no'); end")
    with pytest.raises(RunError), started(tmp_path, load_state(path)):
        pass
    assert ask(tmp_path, "select status, (select count(*) from steps) from runs") == [("finished", 9)]


def test_resuming_an_older_state_starts_a_child_and_deletes_nothing(tmp_path):
    with started(tmp_path) as metrics:
        best, last = advance(metrics, 1, 2, save=BEST), advance(metrics, 3, 4, save=LAST)
    with started(tmp_path, load_state(best)) as metrics:
        advance(metrics, 3, 3, save=LAST)
    assert ask(tmp_path, "select id, parent_id from runs") == [(1, None), (2, 1)]
    assert ask(tmp_path, "select run_id, count(*) from steps group by 1") == [(1, 4), (2, 1)]
    assert load_state(last).position == {"step": 4}


def test_a_state_from_elsewhere_is_not_taken_for_the_run_with_its_id(tmp_path):
    for out in ("here", "there"):
        with started(tmp_path / out) as metrics:
            path = advance(metrics, 1, 2, save=LAST)
    with started(tmp_path / "here", load_state(path)) as metrics:
        assert (metrics.run_id, metrics.parent_id, metrics.continued) == (2, None, False)


def test_a_run_folder_outlives_its_database(tmp_path):
    with started(tmp_path) as metrics:
        path = advance(metrics, 1, 2, save=LAST)
    (tmp_path / "metrics.sqlite3").unlink()
    with started(tmp_path, load_state(path)) as metrics:
        assert advance(metrics, 3, 4, save=LAST) != path
    assert load_state(path).position == {"step": 2}


def test_a_live_run_cannot_be_continued_even_if_it_has_saved_since(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics_module, "LOCK_PATIENCE_S", 0.01)
    with started(tmp_path) as metrics:
        path = advance(metrics, 1, 2, save=LAST)
        metrics.flush()
        state = load_state(path)
        advance(metrics, 3, 4, save=LAST)
        metrics.flush()
        with pytest.raises(UsageError, match="another process"), started(tmp_path, state):
            pass
        assert ask(tmp_path, "select id, status, (select count(*) from steps) from runs") == [(1, "running", 4)]


@pytest.mark.parametrize(
    ("error", "status"),
    [(DivergedError("nan"), "diverged"), (OSError("x"), "failed"), (KeyboardInterrupt(), "interrupted")],
)
def test_an_exception_sets_the_status_and_keeps_the_rows(tmp_path, error, status):
    with pytest.raises(type(error)), started(tmp_path) as metrics:
        advance(metrics, 1, 3)
        raise error
    assert ask(tmp_path, "select status, (select count(*) from steps) from runs") == [(status, 3)]


def test_four_runs_share_a_database_with_a_reader_and_a_killed_one_does_not_stay_running(tmp_path):
    with writers(tmp_path, 4) as processes:
        for process in processes:
            print(file=process.stdin, flush=True)
        while ask(tmp_path, "select count(*) from steps") != [(1200,)]:
            assert [process.poll() for process in processes] == [None] * 4
        assert [process.stdout.readline() for process in processes] == ["written\n"] * 4
        assert ask(tmp_path, "select status from runs") == [("running",)] * 4
        processes[0].kill()
        processes[0].wait()
        for process in processes[1:]:
            process.communicate("\n")
            assert process.returncode == 0
    assert ask(tmp_path, "select status from runs order by 1") == [("finished",)] * 3 + [("interrupted",)]
    assert ask(tmp_path, "select count(*), max(step) from steps group by run_id") == [(300, 300)] * 4
    assert ask(tmp_path, "pragma integrity_check") == [("ok",)]


def test_a_locked_database_is_explained_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    monkeypatch.setattr(database_module, "PATIENCE_S", 0.05)
    with (
        contextlib.closing(sqlite3.connect(tmp_path / "metrics.sqlite3")) as other,
        pytest.raises(RunError, match="locked; close the program"),
        started(tmp_path) as metrics,
    ):
        path = advance(metrics, 1, 2, save=LAST)
        metrics.flush()
        other.execute("begin immediate")
        advance(metrics, 3, 4, save=LAST)
    assert load_state(path).position == {"step": 2}
    assert ask(tmp_path, "select status from runs") == [("interrupted",)]


def test_a_full_database_is_explained_and_keeps_the_last_good_state(tmp_path):
    with pytest.raises(RunError, match="full; make room"), started(tmp_path) as metrics:
        path = advance(metrics, 1, 2, save=LAST)
        metrics.flush()
        metrics._database.execute("pragma max_page_count = 1")
        advance(metrics, 3, 2000, save=LAST)
    assert load_state(path).position == {"step": 2}
    assert ask(tmp_path, "select status != 'running', (select count(*) from steps) from runs") == [(1, 2)]


def test_logged_rows_are_not_kept_in_memory(tmp_path):
    with started(tmp_path) as metrics:
        tracemalloc.start()
        try:
            advance(metrics, 1, 3000)
            metrics.flush()
            assert tracemalloc.get_traced_memory()[0] < 400_000  # the rows alone took over 1 MB
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("insert into _sqlite_migrations (migration_set, name) values ('tensorlite', '99')", "newer tensorlite"),
        ("drop table _sqlite_migrations", "other program"),
    ],
)
def test_a_database_that_is_not_this_releases_is_refused_untouched(tmp_path, sql, cause):
    with started(tmp_path):
        pass
    with contextlib.closing(sqlite3.connect(tmp_path / "metrics.sqlite3")) as connection, connection:
        connection.execute(sql)
    before = (tmp_path / "metrics.sqlite3").read_bytes()
    for opening in (Metrics, reading):
        with pytest.raises(UsageError, match=cause), opening(tmp_path):
            pass
    assert (tmp_path / "metrics.sqlite3").read_bytes() == before


def test_a_readers_closed_pipe_is_not_blamed_on_the_database(tmp_path):
    with pytest.raises(BrokenPipeError), reading(tmp_path):
        raise BrokenPipeError


def test_a_file_that_is_no_database_is_explained(tmp_path):
    (tmp_path / "metrics.sqlite3").write_text("some notes " * 99)
    with pytest.raises(RunError, match="not a database; move it away"):
        Metrics(tmp_path)
