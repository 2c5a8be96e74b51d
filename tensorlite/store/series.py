"""Every logged number as a named series, such as train/loss, test/accuracy or c1.weight/grad_norm."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.store.queries import curves

AXES = {"steps": "Steps", "samples": "Samples seen", "time": "Time (s)", "epochs": "Epochs"}
TRAINING = {name: f"avg({name})" for name in ("loss", "accuracy", "lr", "batch_size", "step_ms", "elapsed_s", "cpu_s")}
TRAINING["images_per_s"] = "1000 * sum(batch_size) / sum(step_ms)"
LAYER = [f"{of}_{statistic}" for of in ("weight", "grad") for statistic in ("mean", "std", "norm")]


class Series(NamedTuple):
    table: str
    value: str  # an SQL aggregate
    by: str = "''"  # the column that tells the table's series apart
    key: str = ""  # and this one's value there


def logged(database: Database, run_id: int) -> dict[str, Series]:
    """The series that a run has, by name."""

    def keys(table: str, by: str) -> list[str]:
        return [key for (key,) in database.execute(f"select distinct {by} from {table} where run_id = ?", [run_id])]

    found = {f"train/{name}": Series("steps", value) for name, value in TRAINING.items()}
    for table, by, columns in (("evaluations", "split", ("accuracy", "loss")), ("layer_stats", "name", LAYER)):
        found |= {f"{key}/{c}": Series(table, f"avg({c})", by, key) for key in keys(table, by) for c in columns}
    if keys("candidates", "''"):
        found |= {f"winner/{c}": Series("candidates", f"avg(case when won then {c} end)") for c in ("rate", "fitness")}
    if keys("rejections", "''"):
        found["train/rejected_shards"] = Series("rejections", "1.0 * count(*) / count(distinct step)")
    found |= {name: Series("scalars", "avg(value)", "name", name) for name in keys("scalars", "name")}
    return found


def own_name(name: str, split: str) -> str:
    """The series for a number of the user's."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"a metric's name must be one line of printable text, not {name!r}")
    if name in TRAINING or name == "rejected_shards":
        raise UsageError(f"the trainer records {name!r} itself; give yours another name")
    return f"{split}/{name}"


def every_point(database: Database, run_id: int, series: Series) -> Iterator[tuple[int, float, float | None]]:
    """The step, value and Unix time of each point."""
    points = f"select step, {series.value} as value from {series.table} where run_id = ?1 and {series.by} = ?2"
    return database.execute(
        f"select points.step, value, time from ({points} group by step) as points "
        "left join steps on run_id = ?1 and steps.step = points.step where value is not null order by 1",
        [run_id, series.key],
    )


def thinned(database: Database, run_id: int, series: Series, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps and the finite values of a series, as means over at most `points` ranges of steps."""
    curve = curves(database, series.table, run_id, by=series.by, points=points, value=series.value).get(series.key)
    steps, values = (curve["step"], curve["value"]) if curve else np.zeros((2, 0))
    return steps[np.isfinite(values)], values[np.isfinite(values)]


def along(database: Database, run_id: int, axis: str, steps: np.ndarray) -> np.ndarray:
    """Where `steps` lie on one of the `AXES`."""
    epochs = "coalesce(epochs_done, epoch)"
    wanted: dict[str, Any] = {
        "first": "min(step)",
        "last": "max(step)",
        "samples": "sum(batch_size)",
        "time": "max(elapsed_s)",
    }
    if axis == "steps" or not (ranges := curves(database, "steps", run_id, epochs=f"max({epochs})", **wanted).get("")):
        return steps
    first, last, samples = (ranges[name] for name in ("first", "last", "samples"))
    inherited = (first[0] - 1) * samples[0] / (last[0] - first[0] + 1)  # by a run that began from another's state
    ranges["samples"] = inherited + np.cumsum(samples)
    return np.interp(steps, [0, *last], [0, *ranges[axis]])
