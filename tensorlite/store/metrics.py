"""Recording one run: its rows and its state files, written in order by a thread of their own."""

import collections
import contextlib
import dataclasses
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout

from tensorlite.errors import DivergedError, RunError, StateError, TensorliteError, UsageError
from tensorlite.store.database import (
    FILE_NAME,
    STEP_TABLES,
    changing,
    explained,
    mark_killed_runs,
    open_for_writing,
    reading,
    run_lock,
    transaction,
)
from tensorlite.store.results import widen_results
from tensorlite.store.scores import data_name, file_under_data
from tensorlite.store.state import BEST, LAST, Packed, State, load_state, save_state, to_json, token_in
from tensorlite.version import __version__

Record = Mapping[str, Any]
START = "start.safetensors"  # the state that a run began from, if its own run may replace it
COMMIT_EVERY_S = 1.0
MOST_PENDING = 4  # jobs; past that, training waits for the disk rather than fill the memory
LOCK_PATIENCE_S = 2.0  # a reader holds a dead run's lock for a moment


class Metrics:
    """One run's record in the folder `out`.

        with Metrics(out) as metrics:
            metrics.start(config, model="letters", dataset="emnist-letters", classes=classes, resume=state)
            metrics.log("steps", [{"step": 1, "loss": 3.2}])
            metrics.save(state)
            metrics.finish("finished")

    `log` and `save` return at once; a failure to write is raised by a later call. Leaving the block without
    `finish` ends the run as diverged, interrupted or failed, after the exception.
    """

    def __init__(self, out: Path | str) -> None:
        self.out = Path(out)
        self.run_id = 0
        self.parent_id: int | None = None
        self.continued = False  # whether `start` took up an existing run
        self._token = uuid.uuid4().hex
        self._rows: list[tuple[str, Iterable[Record]]] = []
        self._pending: collections.deque[Future[None]] = collections.deque()
        self._failure: BaseException | None = None
        self._commit_at = 0.0
        self._running = False
        self._resources = contextlib.ExitStack()
        with explained(self.out):
            self._database = self._resources.enter_context(open_for_writing(self.out))
            self._database_file = _identity(self.out / FILE_NAME)
        self._writer = ThreadPoolExecutor(1, "tensorlite-store")
        try:
            self._writer.submit(int)  # starts the thread
        except RuntimeError:
            self._resources.close()
            raise RunError("the system allows no further thread, and saving needs one; give fewer --threads") from None

    @property
    def folder(self) -> Path:
        """Where the run's state files go."""
        return self.out / str(self.run_id)

    def start(
        self,
        config: Record,
        *,
        model: str,
        dataset: str,
        classes: Sequence[str],
        synthetic: bool = False,
        fingerprint: str = "",
        resume: State | None = None,
        weights_from: State | None = None,
        labels: Record | None = None,
    ) -> None:
        """Continue the run whose newest state is `resume`; otherwise begin a run, as a child if `resume`'s is here.

        `fingerprint` is that of the data, and `labels` are further columns of its row in `runs`.
        """
        step, token = (resume.position.get("step", 0), resume.run_token) if resume else (0, "")
        facts = {"model": model, "dataset": dataset, "synthetic": synthetic, "classes": to_json(classes)}
        facts |= {"name": config.get("name"), "seed": config.get("seed"), "config": to_json(config)}
        facts |= {"status": "running", "message": None, "ended_at": None, "version": __version__}
        facts |= {"stopped_early": None, "checksum": None, **(labels or {})}
        source = resume or weights_from
        start: dict[str, Any] = {"step": step, "time": time.time()}
        with explained(self.out):
            mark_killed_runs(self._database, self.out)
            (origin,) = list(self._database.query("select * from runs where token = ?", [token])) or [None]
            self.continued = bool(resume and origin and self._take_over(origin["id"], resume))
            with transaction(self._database):
                if origin and self.continued:
                    self._continue(origin, facts, step)
                    if resume and resume.fingerprint != fingerprint:
                        file_under_data(self._database, self.run_id, data_name(origin["dataset"], origin["synthetic"]))
                else:
                    self._begin(origin, facts)
                    start["state"] = str(source.path.resolve()) if source and source.path else None
                widen_results(self._database, list(config))
                start["config"] = self._with_replaced({**config, "fingerprint": fingerprint}, step)
                self._database.table("starts").upsert(start | {"run_id": self.run_id}, pk=("run_id", "step"))
            for leftover in self.folder.glob(".*.partial"):
                leftover.unlink()
        self._running = True
        if not self.continued and source and source.position and source.path and source.path.name in (LAST, BEST):
            self._commit(then=lambda: save_state(self.folder / START, source))

    def log(self, table: str, rows: Iterable[Record]) -> None:
        """Add rows, each with its `step` and without `run_id`. A generator is run later, on the writer's thread."""
        if table == "steps":
            rows = [{"time": time.time(), **row} for row in rows]
        self._rows.append((table, rows))
        if time.monotonic() >= self._commit_at:
            self._commit()

    def log_confusion(self, step: int, split: str, counts: np.ndarray, classes: Sequence[str]) -> None:
        """Log the cells of `counts[actual, predicted]` that are not zero."""
        cells = [(classes[i], classes[j], counts[i, j]) for i, j in np.argwhere(counts)]
        key = {"step": step, "split": split}
        stale = "delete from confusion where run_id = ? and step = ? and split = ?"
        self._commit(then=lambda: self._database.execute(stale, [self.run_id, step, split]))
        self.log("confusion", [key | {"actual": a, "predicted": p, "count": count} for a, p, count in cells])

    def log_layers(self, step: int, weights: Mapping[str, np.ndarray], gradients: Mapping[str, np.ndarray]) -> None:
        """Log the mean, standard deviation and norm of each parameter that has a gradient, and of that gradient."""
        both = {
            name: _statistics("weight", weights[name]) | _statistics("grad", own) for name, own in gradients.items()
        }
        self.log("layer_stats", [{"step": step, "name": name, **figures} for name, figures in both.items()])

    def pack(self, state: State) -> Packed:
        """A copy of `state` as it is now."""
        try:
            return Packed(self.signed(state), self.folder / LAST)
        except TensorliteError as error:
            self._failure = error
            raise

    def save(self, state: State | Packed, name: str = LAST) -> Path:
        """Write `state`, as it is now, into the run's folder, after every row logged so far is committed."""
        packed, path = state if isinstance(state, Packed) else self.pack(state), self.folder / name
        self._commit(then=lambda: self._save(path, packed))
        return path

    def signed(self, state: State) -> State:
        """`state`, marked as this run's."""
        return dataclasses.replace(state, run_id=self.run_id, run_token=self._token)

    @property
    def broken(self) -> bool:
        """Whether a write has failed, so that nothing more reaches the folder."""
        return self._failure is not None

    def settle(self) -> None:
        """Flush, and get over a state that was refused for not being finite."""
        with contextlib.suppress(DivergedError):
            self.flush()
        wait(self._pending)
        if isinstance(self._failure, DivergedError):
            self._failure, self._pending = None, collections.deque()

    def flush(self) -> None:
        """Wait until everything logged and saved so far is on the disk."""
        self._commit()
        while self._pending:
            self._pending.popleft().result()

    def finish(self, status: str, message: str | None = None, checksum: str | None = None) -> None:
        """Flush, and record how the run ended."""
        self.flush()
        self._set_status(status, message, checksum)

    def __enter__(self) -> "Metrics":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._resources, self._writer:
            if self._running and error is None:
                self.finish("finished")
            elif self._running:
                status = "failed" if isinstance(error, Exception) else "interrupted"
                with contextlib.suppress(TensorliteError):  # the first error is the one to report
                    self.flush()
                with contextlib.suppress(TensorliteError):
                    self._database.execute("pragma busy_timeout = 1000")
                    self._set_status("diverged" if isinstance(error, DivergedError) else status, _note(error))

    def _take_over(self, run_id: int, state: State) -> bool:
        """Lock the run if `state` is its newest."""
        last = self.out / str(run_id) / LAST
        named = state.path is not None and state.path.resolve() == last.resolve()
        if not named and not _holds(last, state):
            return False
        with contextlib.ExitStack() as lock:
            try:
                lock.enter_context(run_lock(self.out, run_id).acquire(timeout=LOCK_PATIENCE_S))
            except Timeout:
                raise UsageError(
                    f"run {run_id} in {self.out} is being trained by another process; "
                    "stop that one, or branch off with another --out"
                ) from None
            if not _holds(last, state):  # another process saved before we had the lock
                return False
            self._resources.push(lock.pop_all())
        return True

    def _continue(self, run: Record, facts: dict[str, Any], step: int) -> None:
        self.run_id, self.parent_id, self._token = run["id"], run["parent_id"], run["token"]
        if facts["name"] == json.loads(run["config"]).get("name"):  # no new --name, so a renaming holds
            facts["name"] = run["name"]
        self._database.table("runs").update(self.run_id, facts)
        for table in STEP_TABLES:
            self._database.table(table).delete_where("run_id = ? and step > ?", [self.run_id, step])

    def _with_replaced(self, config: Record, step: int) -> str:
        """`config` as JSON, with those of earlier starts at this step, which may have reset the optimizer."""
        sql = "select config from starts where run_id = ? and step = ?"
        (text,) = self._database.execute(sql, [self.run_id, step]).fetchone() or [to_json(config)]
        before = json.loads(text)
        replaced = before.pop("replaced", []) + [before] * (to_json(before) != to_json(config))
        return to_json({**config, "replaced": replaced} if replaced else config)

    def _begin(self, parent: Record | None, facts: dict[str, Any]) -> None:
        (highest,) = self._database.execute("select max(seq) from sqlite_sequence where name = 'runs'").fetchone()
        self.run_id, self.parent_id = (highest or 0) + 1, parent["id"] if parent else None
        while self.folder.exists():  # of a run whose database is gone
            self.run_id += 1
        self._resources.enter_context(run_lock(self.out, self.run_id).acquire(timeout=LOCK_PATIENCE_S))
        identity = {"id": self.run_id, "parent_id": self.parent_id, "token": self._token, "started_at": _now()}
        self._database.table("runs").insert(facts | identity)

    def _set_status(self, status: str, message: str | None, checksum: str | None = None) -> None:
        self._check_database()
        ending = {"status": status, "message": message, "checksum": checksum, "ended_at": _now()}
        with explained(self.out), transaction(self._database):
            self._database.table("runs").update(self.run_id, ending)
        self._running = False

    def _commit(self, then: Callable[[], object] | None = None) -> None:
        rows, self._rows = self._rows, []
        self._commit_at = time.monotonic() + COMMIT_EVERY_S
        self._pending.append(self._writer.submit(self._write, rows, then))
        while self._pending and (self._pending[0].done() or len(self._pending) > MOST_PENDING):
            self._pending.popleft().result()

    def _write(self, logged: list[tuple[str, Iterable[Record]]], then: Callable[[], object] | None) -> None:
        if self._failure:  # a state must never appear ahead of its rows
            raise self._failure
        tables = collections.defaultdict[str, list[Record]](list)
        try:
            for table, rows in logged:
                tables[table].extend(rows)
            with explained(self.out):
                self._check_database()
                if tables:
                    with transaction(self._database):
                        for table, rows in tables.items():
                            self._insert(table, rows)
                if then:
                    then()
        except BaseException as error:
            self._failure = error
            raise

    def _check_database(self) -> None:
        """An open file outlives its name, under which another run may have made its own."""
        if _identity(self.out / FILE_NAME) != self._database_file:
            raise RunError(
                f"{self.out / FILE_NAME} was moved, deleted or replaced while run {self.run_id} was using it"
            )

    def _save(self, path: Path, state: Packed) -> None:
        self._check_database()
        if token_in(path) not in ("", self._token):
            raise RunError(f"{path} was replaced by the state of another run, which is left as it is")
        state.write(path)

    def _insert(self, table: str, rows: Sequence[Record]) -> None:
        """One prepared statement, since this thread takes the GIL from the workers while it runs Python."""
        columns = list(dict.fromkeys(name for row in rows for name in row if name != "run_id"))
        if columns:
            sql = f"insert or replace into {table} (run_id, {', '.join(columns)}) values (?{', ?' * len(columns)})"
            values = ([self.run_id, *(_plain(row.get(name)) for name in columns)] for row in rows)
            self._database.conn.executemany(sql, values)


def left_unfinished(out: Path, state: State) -> bool:
    """Whether `state` is the newest of a run in `out` that has stopped without being recorded as finished."""
    sql = "select id from runs where token = ? and status in ('interrupted', 'failed')"
    with contextlib.suppress(UsageError), reading(out) as database:
        found = database.execute(sql, [state.run_token]).fetchone()
        return bool(found) and os.access(out, os.W_OK) and _holds(out / str(found[0]) / LAST, state)
    return False


def record_score(out: Path, state: State, score: Record) -> None:
    """Keep a score of `state` with its run, if that is in the database beside the state or in `out`."""
    for folder in (Path(state.path or "").absolute().parent.parent, out) if state.position else ():
        if (folder / FILE_NAME).exists():
            with reading(folder) as database:
                found = database.execute("select id from runs where token = ?", [state.run_token]).fetchone()
            if found:
                with changing(folder) as database:
                    row = {"run_id": found[0], "step": state.position["step"], "time": time.time(), **score}
                    database.table("scores").insert(row, replace=True)
                return


def _holds(path: Path, state: State) -> bool:
    try:
        return load_state(path).checksum == state.checksum
    except StateError:
        return False


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _note(error: BaseException | None) -> str | None:
    return "out of memory" if isinstance(error, MemoryError) else str(error) or None


def _plain(value: Any) -> Any:
    """SQLite would store a NumPy scalar as a BLOB."""
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _statistics(prefix: str, array: np.ndarray) -> dict[str, float]:
    """In float64, a piece at a time."""
    pieces = np.array_split(array.ravel("K"), 1 + array.size // 2**15)
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
        variance = sum(np.square(piece.astype(np.float64) - mean).sum() for piece in pieces) / np.float64(array.size)
        norm = np.sqrt((variance + mean * mean) * array.size)
    return {f"{prefix}_mean": mean, f"{prefix}_std": np.sqrt(variance), f"{prefix}_norm": norm}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
