"""The metrics as TensorBoard's event files."""

import contextlib
import io
import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from sqlite_utils import Database
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from tensorlite.atomic import write_atomically
from tensorlite.errors import RunError
from tensorlite.report.summary import differing_settings, setting_of
from tensorlite.store import series
from tensorlite.store.queries import RunRecord


def write_events(database: Database, runs: Sequence[RunRecord], folder: Path) -> list[Path]:
    """A folder for each run, named after its settings, with every point of every series. An earlier one is updated."""
    differing, paths = [name for name in differing_settings(runs) if name not in ("adam", "alpha", "data")], []
    for run in runs:
        words = [str(run["id"]), run["name"], *(f"{name}={setting_of(run, name)}" for name in differing)]
        started = datetime.fromisoformat(run["started_at"]).timestamp()
        name = f"events.out.tfevents.{started:.0f}.tensorlite-{run['id']}"
        path = folder / re.sub(r"[^\w=.,-]+", "_", ",".join(filter(None, words)))[:80].rstrip(".") / name
        _update(path, _opening(started), _points(database, run["id"], started))
        for earlier in set(folder.glob(f"*/{name}")) - {path}:
            earlier.unlink()
            with contextlib.suppress(OSError):
                earlier.parent.rmdir()
        paths.append(path)
    return paths


def _update(path: Path, opening: bytes, points: bytes) -> None:
    """A running TensorBoard holds the file open and sees only what is appended, so an export is not replaced.

    If the points since its last opening are not the first of today's, the whole run follows them once more.
    """
    content = opening + points
    try:
        earlier = path.read_bytes() if os.path.isfile(path) else b""
        if (last := earlier.rfind(opening)) < 0:
            return write_atomically(path, content)
        with path.open("ab") as file:
            file.write(content.removeprefix(earlier[last:]))
    except OSError as error:
        raise RunError(f"cannot add to {path}: {error.strerror}; make room, or export to another folder") from error


def _opening(started: float) -> bytes:
    """At a session's start, TensorBoard forgets the points that it has from that step on."""
    start = Event(wall_time=started, step=0, session_log=SessionLog(status=SessionLog.START))
    return _records([Event(wall_time=started, file_version="brain.Event:2"), start])


def _points(database: Database, run_id: int, started: float) -> bytes:
    events: dict[int, Event] = {}
    for name, each in series.logged(database, run_id).items():
        for step, value, time in series.every_point(database, run_id, each):
            if step not in events:
                events[step] = Event(wall_time=time or started, step=step)
            events[step].summary.value.add(tag=name, simple_value=value)
    return _records(events[step] for step in sorted(events))


def _records(events: Iterable[Event]) -> bytes:
    writer = RecordWriter(content := io.BytesIO())
    for event in events:
        writer.write(event.SerializeToString())
    return content.getvalue()
