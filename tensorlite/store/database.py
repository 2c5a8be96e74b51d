"""Opening the metrics database, for one of its writers or for a reader."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from sqlite_utils import Database, Migrations

from tensorlite.errors import RunError, UsageError
from tensorlite.store.results import widen_results

FILE_NAME = "metrics.sqlite3"
PATIENCE_S = 30.0  # how long a writer waits for another one
KILLED = "the process ended without warning"
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "fuse.gluster")
DELETED = ".deleted-run-"  # and a run's token
STEP_TABLES = (
    "starts", "steps", "evaluations", "scalars", "confusion", "layer_stats", "candidates", "rejections", "weights",
    "scores",
)  # fmt: skip
MOUNTS = Path("/proc/self/mounts")

migrations = Migrations("tensorlite")


def _run_script(database: Database, name: str) -> None:
    for statement in resources.files("tensorlite.store").joinpath(name).read_text("utf-8").split(";\n"):
        database.execute(statement)


@migrations(name="1")
def _create_tables(database: Database) -> None:
    _run_script(database, "schema.sql")


@migrations(name="2")
def _count_epochs_in_fractions(database: Database) -> None:
    _run_script(database, "version-2.sql")


@migrations(name="3")
def _add_scores_and_results(database: Database) -> None:
    _run_script(database, "version-3.sql")
    widen_results(database, [key for (key,) in database.execute("select distinct key from runs, json_each(config)")])


def open_for_writing(out: Path) -> Database:
    """Create or upgrade the database in the folder `out`. Any one thread at a time may use the result."""
    out.mkdir(parents=True, exist_ok=True)
    database = Database(sqlite3.connect(out / FILE_NAME, PATIENCE_S, check_same_thread=False), execute_plugins=False)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(database.close)
        # SQLite does not wait for its turn to change the journal mode, so runs that start together queue here.
        with FileLock(out / ".lock", timeout=2 * PATIENCE_S):
            if not (out / FILE_NAME).stat().st_size:  # a run may still hold those of a database that was deleted
                for suffix in ("-wal", "-shm"):
                    (out / (FILE_NAME + suffix)).unlink(missing_ok=True)
            _check_version(database, out)
            if _is_on_a_network(out):  # WAL needs memory that all writers share, so it is for one machine only
                database.disable_wal()
            else:
                database.enable_wal()
            database.execute("pragma synchronous = full")
            if migrations.pending(database):
                with transaction(database):
                    migrations.apply(database)
            _remove_deleted(database, out)
        on_failure.pop_all()
    return database


@contextlib.contextmanager
def reading(out: Path) -> Iterator[Database]:
    """The database in `out`, read-only and in today's format: for an older one or none, a migrated copy stands in."""
    path = out / FILE_NAME
    if out.is_file():
        raise UsageError(f"{out} is a file; --out names the folder that holds {FILE_NAME}")
    with explained(out, writing=False), contextlib.ExitStack() as stack:
        database = None
        if path.exists():
            # A reader needs a scratch file beside the database, unless it is told that nothing can change.
            frozen = not os.access(out, os.W_OK) and not path.with_name(FILE_NAME + "-wal").exists()
            database = stack.enter_context(Database(_connect_to_read(path, "immutable=1" if frozen else "mode=ro")))
            _check_version(database, out)
            if migrations.applied(database):
                mark_killed_runs(database, out)
        if database is None or migrations.pending(database):
            stored, database = database, stack.enter_context(Database(sqlite3.connect("")))  # a temporary file
            if stored:
                stored.conn.backup(database.conn)
            migrations.apply(database)
        _hide_deleted(database, out)
        yield database


def _connect_to_read(path: Path, mode: str) -> sqlite3.Connection:
    """On a full disk, the index of the write-ahead log is built in memory instead of in the scratch file."""
    address = f"{path.resolve().as_uri()}?{mode}"
    connection = sqlite3.connect(address, PATIENCE_S, uri=True)
    try:
        connection.execute("pragma schema_version")
    except sqlite3.Error as error:
        connection.close()
        if not lacks_room(error):
            raise
        return sqlite3.connect(f"{address}&readonly_shm=1", PATIENCE_S, uri=True)
    return connection


@contextlib.contextmanager
def changing(out: Path) -> Iterator[Database]:
    """The database in `out`, inside one transaction."""
    with explained(out), open_for_writing(out) as database, transaction(database):
        yield database


def mark_deleted(out: Path, token: str) -> None:
    """Hide a run from readers, and have the next writer remove its rows. An empty file needs no room."""
    (out / (DELETED + token)).touch()


def deleted_tokens(out: Path) -> list[str]:
    """Those of the runs that are marked as deleted and whose rows are still there."""
    return [token for mark in out.glob(f"{DELETED}*") if (token := mark.name.removeprefix(DELETED)).isalnum()]


def _hide_deleted(database: Database, out: Path) -> None:
    if tokens := deleted_tokens(out):
        database.execute("pragma temp_store = memory")
        listed = ", ".join(map(database.quote, tokens))
        database.execute(f"create temp view runs as select * from main.runs where token not in ({listed})")


def _remove_deleted(database: Database, out: Path) -> None:
    for token in deleted_tokens(out):
        run = "(select id from runs where token = ?)"
        try:
            with transaction(database):
                for table in (*STEP_TABLES, "rungs"):
                    database.execute(f"delete from {table} where run_id = {run}", [token])
                database.execute(f"update runs set parent_id = null where parent_id = {run}", [token])
                database.execute("delete from runs where token = ?", [token])
        except sqlite3.Error as error:
            if not lacks_room(error):
                raise
        else:
            (out / (DELETED + token)).unlink(missing_ok=True)


def lacks_room(error: BaseException | None) -> bool:
    """True for the errors of SQLite and of the system on a disk that is full."""
    cause = getattr(error, "strerror", None) or str(error)
    return any(word in cause for word in ("full", "I/O", "space", "quota", "too large"))


@contextlib.contextmanager
def transaction(database: Database) -> Iterator[None]:
    """Take the write lock first: a transaction that reads and then writes fails at once if another wrote between."""
    database.conn.execute("begin immediate")
    with database.conn:
        yield


@contextlib.contextmanager
def explained(out: Path, writing: bool = True) -> Iterator[None]:
    """Turn the failures of SQLite and of the disk into errors that name a cure."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, OSError) and not writing:  # from the reader's own output, such as a closed pipe
            raise
        cause = getattr(error, "strerror", None) or str(error)
        if "lock" in cause:
            cure = "close the program that holds a transaction open on it"
        elif lacks_room(error):
            cure = "make room on the disk"
        elif any(word in cause for word in ("malformed", "not a database")):
            cure = "move it away or choose another --out (state files work without it)"
        else:
            cure = "check that --out names a folder that you can write to"
        raise (RunError if writing else UsageError)(f"cannot use {out / FILE_NAME}: {cause}; {cure}") from error


def run_lock(out: Path, run_id: int) -> BaseFileLock:
    """Held by the process that trains a run. The system releases it however that process ends."""
    return FileLock(out / f".run-{run_id}.lock", thread_local=False)


def mark_killed_runs(database: Database, out: Path) -> None:
    """Mark as interrupted every "running" run whose lock is free. If that cannot be done now, the next caller tries."""
    for (run_id,) in database.execute("select id from runs where status = 'running'").fetchall():
        with (
            contextlib.suppress(Timeout, OSError, sqlite3.OperationalError),
            run_lock(out, run_id).acquire(timeout=0),
            contextlib.closing(sqlite3.connect(out / FILE_NAME, timeout=1.0)) as connection,
            connection,
        ):
            connection.execute(
                "update runs set status = 'interrupted', message = ? where id = ? and status = 'running'",
                [KILLED, run_id],
            )


def _is_on_a_network(folder: Path) -> bool:
    lines = MOUNTS.read_text("utf-8", "replace").splitlines() if MOUNTS.exists() else []
    kinds = {Path(line.split()[1].replace("\\040", " ")): line.split()[2] for line in lines}
    places = (folder.resolve(), *folder.resolve().parents)
    return next((kinds[place] for place in places if place in kinds), "").startswith(NETWORK_FILE_SYSTEMS)


def _check_version(database: Database, out: Path) -> None:
    with Database(memory=True) as empty:
        known = {migration.name for migration in migrations.pending(empty)}
    tables = set(database.table_names()) - {migrations.migrations_table}
    applied = {migration.name for migration in migrations.applied(database)}
    if newer := applied - known:
        raise UsageError(
            f"{out / FILE_NAME} comes from a newer tensorlite (its format is version {max(newer)}); "
            "upgrade tensorlite, or choose another --out"
        )
    if tables and not applied:
        raise UsageError(f"{out / FILE_NAME} is some other program's database; choose another --out")
