"""Taking up a run again: where it stands, what has changed since, and which of its states must be put aside first."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

from tensorlite.errors import StateError
from tensorlite.store.keeping import keep_copy
from tensorlite.store.state import BEST, State, load_state
from tensorlite.training.run import Position, Progress, steps_left
from tensorlite.training.start.config import LARGEST_COUNT, SETTINGS, Config
from tensorlite.training.start.fingerprints import differences
from tensorlite.training.start.material import Material
from tensorlite.training.start.resuming import Start, saved_config

Notify = Callable[[str], None]
LENGTH = ("epochs", "steps", "patience")
RECORDING = (
    "eval_every",
    "defer_validation",
    "save_every",
    "name",
    "log_weights",
    "data",
)  # the data counts by its fingerprint
SHAPING = [
    name for name, setting in SETTINGS.items() if not setting.metadata.get("local") and name not in LENGTH + RECORDING
]


def restore_position(start: Start, config: Config, material: Material, notify: Notify) -> tuple[Position, Progress]:
    state = start.resumed
    position, progress = _read_position(state) if state else (Position(config.batch_size), Progress())
    if start.earlier and start.earlier.data != config.data:
        notify(f"Changed --data: {start.earlier.data or 'arrays'} -> {config.data or 'arrays'}")
    if state and (state.fingerprint != material.fingerprint or start.changed("holdout", "split_seed", "limit")):
        notify("The data differs from what the run was trained on so far, so the epoch starts afresh.")
        position.offset, progress = 0, Progress(progress.horizon, progress.elapsed_s, progress.cpu_s)
    if state and position.offset > len(material.train):
        raise _unreadable(state, f"it is at row {position.offset:,} of {len(material.train):,}")
    if start.changed("batch_size") or config.federated:  # which does not go on with a grown batch
        position.batch_size = config.batch_size
    if progress.horizon is None or start.changed("schedule"):
        left = steps_left(config, position, len(material.train))
        progress.horizon = None if left is None else position.step + left
    return position, progress


def changed_code(before: State, now: State) -> dict[str, str]:
    """A sentence for the model and each function that differs, unless a changed flag accounts for it."""
    sentences = differences(before.code, now.code)
    if before.config.get("dropout") != now.config["dropout"]:
        sentences.pop("model", None)
    return sentences


def trains_differently(start: Start, now: State) -> bool:
    """Whether a resumed run goes on in another way than it would have. Past its horizon, a schedule's rate jumps."""
    state = start.resumed
    return state is not None and bool(
        start.changed(*SHAPING)
        or (start.changed(*LENGTH) and start.config.schedule != "fixed")
        or state.fingerprint != now.fingerprint
        or changed_code(state, now).keys() - {"metrics"}
    )


def merit_to_beat(folder: Path, now: State, notify: Notify) -> float | None:
    """That of the best state in `folder`. One that was judged in another way makes room, under another name."""
    with contextlib.suppress(StateError):
        best = load_state(folder / BEST)
        judged = saved_config(best)
        alike = all(getattr(judged, name) == now.config[name] for name in ("holdout", "split_seed", "mut_on_validate"))
        if alike and best.fingerprint == now.fingerprint and not {"model", "loss"} & changed_code(best, now).keys():
            return _read_position(best)[1].saved_best
        kept = keep_copy(folder / BEST, f"best-step-{best.position.get('step', 0)}")
        (folder / BEST).unlink()
        notify(f"Scores from here on do not compare with the earlier ones, so the best state so far is now {kept}.")
    return None


def _read_position(state: State) -> tuple[Position, Progress]:
    try:
        position, progress = Position(**state.position), Progress(**state.progress)
    except TypeError:
        raise _unreadable(state, "it has other fields") from None
    for record in (position, progress):
        for field in dataclasses.fields(record):
            value = getattr(record, field.name)
            if field.type in (int, int | None):
                fits = type(value) is int and (field.name == "batch_size") <= value <= LARGEST_COUNT
            else:
                fits = type(value) in (int, float) and -math.inf < value < math.inf
            if not fits and not (value is None and field.default is None):
                raise _unreadable(state, f"its {field.name} is {value!r:.40}")
    return position, progress


def _unreadable(state: State, cause: str) -> StateError:
    return StateError(f"the position in {state.path} cannot be used: {cause}; start from it with --weights-only")
