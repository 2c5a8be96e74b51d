"""The metrics as TensorBoard's event files."""

import contextlib
import io
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from sqlite_utils import Database
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tensorlite.report.summary import differing_settings, setting_of
from tensorlite.store import series
from tensorlite.store.files import write_atomically
from tensorlite.store.queries import Run


def write_events(database: Database, runs: Sequence[Run], folder: Path) -> list[Path]:
    """A folder for each run, named after its settings, with every point of every series. It replaces an earlier one."""
    differing, paths = [name for name in differing_settings(runs) if name not in ("adam", "alpha", "data")], []
    for run in runs:
        words = [str(run["id"]), run["name"], *(f"{name}={setting_of(run, name)}" for name in differing)]
        started = datetime.fromisoformat(run["started_at"]).timestamp()
        name = f"events.out.tfevents.{started:.0f}.tensorlite-{run['id']}"
        path = folder / re.sub(r"[^\w=.,-]+", "_", ",".join(filter(None, words)))[:80].rstrip(".") / name
        write_atomically(path, _events(database, run["id"], started))
        for earlier in set(folder.glob(f"*/{name}")) - {path}:
            earlier.unlink()
            with contextlib.suppress(OSError):
                earlier.parent.rmdir()
        paths.append(path)
    return paths


def _events(database: Database, run_id: int, started: float) -> bytes:
    events = {-1: Event(wall_time=started, file_version="brain.Event:2")}
    for name, each in series.logged(database, run_id).items():
        for step, value, time in series.every_point(database, run_id, each):
            if step not in events:
                events[step] = Event(wall_time=time or started, step=step)
            events[step].summary.value.add(tag=name, simple_value=value)
    content = io.BytesIO()
    writer = RecordWriter(content)
    for step in sorted(events):
        writer.write(events[step].SerializeToString())
    return content.getvalue()
