"""Finding a run by its number or name, labelling it and deleting it."""

import contextlib
import json
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from filelock import Timeout

from tensorlite.errors import StateError, UsageError
from tensorlite.shell import command
from tensorlite.store.database import changing, explained, lacks_room, mark_deleted, open_for_writing, reading, run_lock
from tensorlite.store.metrics import LOCK_PATIENCE_S
from tensorlite.store.queries import RunRecord, records
from tensorlite.store.state import BEST, LAST, load_state

NEWEST = "last"
Wanted = int | str | Sequence[int | str]


def choose_runs(runs: Sequence[RunRecord], wanted: Wanted) -> list[RunRecord]:
    """The runs with these ids or names. A sweep's name stands for all of its runs, and "last" for the newest."""
    chosen: dict[int, RunRecord] = {}
    for word in map(str, [wanted] if isinstance(wanted, int | str) else wanted):
        found = [run for run in runs if str(run["id"]) == word]
        found = found or [run for run in runs if word in (run["name"], run["sweep"])]
        found = found or [*runs[-1:]] * (word == NEWEST)
        if not found:
            raise UsageError(f"there is no run {word!r}; `{command('runs')}` lists them, and --out names their folder")
        chosen |= {run["id"]: run for run in found}
    return list(chosen.values())


def find_runs(wanted: Wanted, out: str | Path) -> list[RunRecord]:
    with reading(Path(out)) as database:
        return choose_runs(records(database), wanted)


def find_state(source: int | str | Path, out: str | Path = "runs") -> Path:
    """A file or a run's folder stands for itself. Anything else may be the number or the name of a run in `out`."""
    path, out = Path(str(source)).expanduser(), Path(out).expanduser()
    if not isinstance(source, int) and (path.is_file() or any(path.glob("*.safetensors"))):
        return path
    try:
        ids = [run["id"] for run in find_runs(str(source), out)]
    except UsageError:
        if str(source).isdecimal() or str(source) == NEWEST:
            raise
        return path  # whoever opens it explains
    if len(ids) > 1:
        raise UsageError(f"{len(ids)} runs are called {str(source)!r}; give one's number: {', '.join(map(str, ids))}")
    return out / str(ids[0])


def newest_run(out: str | Path, name: str | None) -> int:
    with reading(Path(out).expanduser()) as database:
        ids = [run["id"] for run in records(database) if name in (None, run["name"])]
    if not ids:
        raise UsageError(
            f"{out} has no run{f' called {name!r}' * bool(name)} to resume; leave out --resume to start one"
        )
    return ids[-1]


def find_weights(
    source: int | str | Path, out: str | Path = "runs", notify: Callable[[str], None] = lambda _: None
) -> Path:
    """As `find_state`, for weights to use and not to resume: a run that ran out of patience stands for its best."""
    path = find_state(source, out)
    if not (path / BEST).is_file():
        return path
    try:
        last = load_state(path / LAST)
    except StateError:
        return path  # whoever opens it explains
    if not 0 < (last.config.get("patience") or 0) <= last.progress.get("stale_epochs", 0):
        return path
    step = load_state(path / BEST).position.get("step", 0)
    notify(f"The run stopped early, so this takes its best state, {path / BEST}, of step {step:,}; its last is {LAST}.")
    return path / BEST


def rename(run: Wanted, name: str, out: str | Path = "runs") -> list[int]:
    """Give runs another name, and return their ids."""
    if not name.strip() or not name.isprintable() or name.isdecimal():
        raise UsageError(f"a name must be one line of printable text, and not a number as ids are, unlike {name!r}")
    return _set("name", name, run, Path(out))


def note(run: Wanted, text: str, out: str | Path = "runs") -> list[int]:
    """Replace the note on runs; an empty text removes it."""
    return _set("note", text.encode(errors="replace").decode() or None, run, Path(out))


def tag(run: Wanted, *tags: str, remove: bool = False, out: str | Path = "runs") -> list[int]:
    """Add tags to runs, or `remove` them."""
    for each in tags:
        if not each.strip() or not each.isprintable():
            raise UsageError(f"a tag must be one line of printable text, not {each!r}")
    ids = [each["id"] for each in find_runs(run, out)]
    with changing(Path(out)) as database:
        for row in choose_runs(records(database), ids):
            kept = set(row["tags"]) - set(tags) if remove else {*row["tags"], *tags}
            database.table("runs").update(row["id"], {"tags": json.dumps(sorted(kept), ensure_ascii=False)})
    return ids


def delete(run: Wanted, out: str | Path = "runs") -> list[int]:
    """Remove the rows and folders of runs: of all, or of none if one is live. Their children only lose the link.

    The folders go first, to make room for SQLite's journal. Rows for which that is too little go with the next write.
    """
    with reading(out := Path(out)) as database:
        ids = [each["id"] for each in choose_runs(records(database), run)]
        tokens = [row["token"] for row in database.query("select id, token from runs") if row["id"] in ids]
    bins = {out / str(run_id): out / f".deleted-{run_id}" for run_id in ids}
    with explained(out), contextlib.ExitStack() as locks:
        for run_id in ids:
            try:
                locks.enter_context(run_lock(out, run_id).acquire(timeout=LOCK_PATIENCE_S / 4))
            except Timeout:
                raise UsageError(f"run {run_id} is being trained; stop it first. Nothing was deleted") from None
        with contextlib.ExitStack() as undo:
            for folder, aside in bins.items():
                if folder.exists():
                    undo.callback(folder.rename(aside).rename, folder)
            undo.pop_all()
        _remove(bins.values())
        for token in tokens:
            mark_deleted(out, token)
        try:
            open_for_writing(out).close()  # which removes their rows
        except sqlite3.Error as error:
            if not lacks_room(error):
                raise
    return ids


def _remove(folders: Iterable[Path]) -> None:
    for folder in folders:
        if folder.is_symlink():
            folder.unlink()
        elif folder.exists():
            shutil.rmtree(folder)


def _set(column: str, value: str | None, run: Wanted, out: Path) -> list[int]:
    ids = [each["id"] for each in find_runs(run, out)]
    with changing(out) as database:
        database.conn.executemany(f"update runs set {column} = ? where id = ?", [(value, run_id) for run_id in ids])
    return ids
