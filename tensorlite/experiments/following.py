"""Scoring a run's states from another process, as it saves them."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorlite.errors import DataError, UsageError
from tensorlite.store.database import FILE_NAME, changing, reading
from tensorlite.store.housekeeping import find_state
from tensorlite.store.state import LAST, State, load_state
from tensorlite.training.start.resuming import settle

LOOK_EVERY_S = 0.5


def follow(run: int | str | Path, *, out: str | Path = "runs", **settings: Any) -> Iterator[dict[str, Any]]:
    """Score the newest state of a run whenever there is one, until the run has ended, and log and yield each score.

    The rows are the run's own validation rows: its holdout, or else the test split. `settings` are those that this
    machine needs, such as `model`, `data` and `threads`.
    """
    from tensorlite.training.dry_run import assembled

    path = find_state(run, out)
    last = path / LAST if path.is_dir() or not path.suffix else path
    out, scored = last.absolute().parent.parent, None
    if last.name != LAST or not last.parent.name.isdecimal() or not (out / FILE_NAME).exists():
        raise UsageError(f"--follow takes a run, by its number, name or folder, and {run} is none")
    while True:
        with reading(out) as database:
            live = database.table("runs").count_where("id = ? and status = 'running'", [int(last.parent.name)])
        if (last.exists() or not live) and load_state(last).checksum != scored:
            start = settle(last, settings)
            assert start.state
            state, scored = start.state, start.state.checksum
            if state.position["step"]:
                with assembled(start, start.config.threads) as trainer:
                    data = trainer.data
                    if data.fingerprint != state.fingerprint:
                        raise DataError(f"{data.name} is not the data of this run; say where that is with --data")
                    score = trainer.scorer.score(trainer.run, data.validation)
                row = {"step": state.position["step"], "split": data.split, "count": score.count}
                row |= {"loss": None if "loss" in state.code else score.loss, "accuracy": score.accuracy}
                _log(out, state, row)
                yield {"run_id": state.run_id} | row
        elif live:
            time.sleep(LOOK_EVERY_S)
        if not live:
            return


def _log(out: Path, state: State, row: dict[str, Any]) -> None:
    """What the run has logged itself stays."""
    with changing(out) as database:
        database.execute(
            "insert or ignore into evaluations (run_id, step, split, count, loss, accuracy) "
            "select id, :step, :split, :count, :loss, :accuracy from runs where token = :token",
            row | {"token": state.run_token},
        )
