"""Reading the metrics: a user's own SQL, a summary of each run, and curves thinned to a size that can be drawn."""

import collections
import contextlib
import functools
import json
import math
import sqlite3
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.store.migrations import current_settings
from tensorlite.store.scores import final_test_score, unfiled_until

RunRecord = dict[str, Any]  # as `records` and `summaries` make them
Columns = dict[str, np.ndarray]
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
READING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "integrity_check", "quick_check"}
RECENT_STEPS = 1000  # a run's speed is taken over these, so that a long run is summarised as fast as a short one


@contextlib.contextmanager
def select(database: Database, sql: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """Run one statement that only reads. Yields its column names, made distinct, and its rows."""
    schema = describe_schema(database)
    for name, function, least in (("stdev", statistics.stdev, 2), ("median", statistics.median, 1)):
        database.conn.create_window_function(name, 1, functools.partial(_Aggregate, function, least))
    # A read-only connection alone would still let ATTACH and VACUUM INTO create files.
    database.conn.set_authorizer(_authorize)
    database.conn.set_progress_handler(lambda: None, 100_000)  # gives Ctrl-C its chance
    try:
        cursor = database.conn.execute(sql)
        if cursor.description is None:
            raise UsageError(f"that is not a query; select from these:\n{schema}")
        names = [column[0] for column in cursor.description]
        yield (
            [f"{name}_{names[: i + 1].count(name)}" if name in names[:i] else name for i, name in enumerate(names)],
            cursor,
        )
    except (sqlite3.Error, UnicodeError) as error:
        if str(error) == "interrupted":
            raise KeyboardInterrupt from None
        if any(words in str(error) for words in ("authoriz", "readonly", "cannot modify", "may not be modified")):
            raise UsageError("a query may only read; to change the database, use sqlite-utils or sqlite3") from None
        raise UsageError(f"{error}\n{schema}") from None
    finally:
        database.conn.set_authorizer(None)


class _Aggregate:
    """An SQL aggregate and window function. Like SQLite's own it skips NULL, and is NULL of too few values."""

    def __init__(self, function: Callable[[Any], float], least: int) -> None:
        self.function, self.least, self.values = function, least, collections.deque[float]()

    def step(self, value: Any) -> None:
        if value is not None:
            self.values.append(float(value))

    def inverse(self, value: Any) -> None:
        if value is not None:
            self.values.popleft()

    def value(self) -> Any:
        return self.function(self.values) if len(self.values) >= self.least else None

    finalize = value


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in READING
        or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in READING_PRAGMAS)
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")  # how SQLite sets up json_each
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def describe_schema(database: Database) -> str:
    """Each table and view with its columns, one a line."""
    lines = []
    for title, names in (("Tables:", database.table_names()), ("Views:", database.view_names())):
        lines.append(title)
        for name in names:
            if not name.startswith(("_", "sqlite_")):
                lines.append(f"  {name}({', '.join(database[name].columns_dict)})")
    return "\n".join(lines)


def records(database: Database) -> list[RunRecord]:
    """Every run, oldest first: its row in `runs` and, if it has finished, its last scores on whole splits."""
    last = "select * from evaluations where run_id = ? and split not like '%-sample' order by step desc limit 1"
    runs = list(database.query("select * from runs order by id"))
    for run in runs:
        del run["token"]
        run |= {name: json.loads(run[name]) for name in ("config", "classes")} | {"synthetic": bool(run["synthetic"])}
        run["config"] = current_settings(run["config"])
        run["tags"] = json.loads(run["tags"] or "[]")
        (final,) = (run["status"] == "finished" and list(database.query(last, [run["id"]]))) or [{}]
        run |= {f"final_{key}": final.get(key) for key in ("accuracy", "loss", "split")}
        test = final_test_score(database, run["id"], final)
        run |= {f"test_{key}": test.get(key) for key in ("accuracy", "loss")}
    return runs


def summaries(database: Database, runs: list[RunRecord] | None = None) -> list[RunRecord]:
    """The `records`, or those given, with how far and how fast each run went, and its best evaluation on its data."""
    ranked = (
        "select * from evaluations where run_id = ? and step > ? "
        "order by split like '%-sample', accuracy desc, loss, step limit 1"
    )
    runs = records(database) if runs is None else runs
    for run in runs:
        (progress,) = database.query(
            "select coalesce(max(step), 0) as step, epoch, elapsed_s, 1000 * sum(batch_size) / sum(step_ms) as "
            "images_per_s from (select * from steps where run_id = ? order by step desc limit ?)",
            [run["id"], RECENT_STEPS],
        )
        (best,) = list(database.query(ranked, [run["id"], unfiled_until(database, run["id"]) or -1])) or [{}]
        run |= progress | {f"best_{key}": best.get(key) for key in ("accuracy", "loss", "split", "step")}
    return runs


def curves(
    database: Database, table: str, run_id: int, *, by: str = "''", points: int = 300, **aggregates: str
) -> dict[Any, Columns]:
    """Aggregate a run's rows over at most `points` equal ranges of steps: one curve for each value of `by`.

    A curve holds "step" and each of `aggregates`, such as loss="avg(loss)", with NaN for NULL. A query a range
    walks the primary key; one GROUP BY over all ranges would sort the whole table.
    """
    ends = (f"select step from {table} where run_id = ? order by step {way} limit 1" for way in ("asc", "desc"))
    first, last = (database.execute(sql, [run_id]).fetchone() for sql in ends)
    if first is None:
        return {}
    width = math.ceil((last[0] - first[0] + 1) / points)
    sql = (
        f"select {by}, avg(step), {', '.join(aggregates.values())} from {table} "
        "where run_id = ? and step >= ? and step < ?" + ("" if by == "''" else " group by 1")
    )
    groups = collections.defaultdict(list)
    for start in range(first[0], last[0] + 1, width):
        for key, *values in database.execute(sql, [run_id, start, start + width]):
            if values[0] is not None:
                groups[key].append(values)
    return {key: dict(zip(["step", *aggregates], np.array(rows, float).T, strict=True)) for key, rows in groups.items()}
