"""Runs in words: what the terminal and the page both say about them."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.settings import flag
from tensorlite.store.queries import RunRecord
from tensorlite.store.scores import data_name, earlier_scores, unfiled_until
from tensorlite.terminal import quoted
from tensorlite.training.config import INHERITED, SETTINGS, Config

SHAPING = [name for name in INHERITED if name != "name"]
LENGTH = ("epochs", "steps")
CAVEAT = "Report the last weights' accuracy: Test, or else Final. Best is a peak, picked on the images that score it."
RECENT_STEPS = 50


def setting_of(run: Mapping[str, Any], name: str) -> Any:
    """A run from before a setting existed had its default. `lr` is the rate in use, which is `alpha` for Adam."""
    config = run["config"]
    name = "alpha" if name == "lr" and str(config.get("optimizer")).lower().startswith("adam") else name
    return config.get(name, SETTINGS[name].default)


def spans_its_length(settings: Mapping[str, Any]) -> bool:
    """True if the steps depend on the length that the run began with, so that extending it is a change like others."""
    return bool(settings["schedule"] != "fixed" or settings["augment_until"] < 1)


def outcome(run: RunRecord) -> str:
    return "stopped early" if run["stopped_early"] else run["status"]


def differing_settings(runs: Sequence[RunRecord]) -> list[str]:
    """The names of the settings on which the runs do not all agree."""
    return [name for name in SHAPING if any(setting_of(run, name) != setting_of(runs[0], name) for run in runs)]


def table(runs: Sequence[RunRecord]) -> list[dict[str, str]]:
    """A row of text for each run. Columns that are empty throughout are left out."""
    differing = differing_settings(runs)
    rows = []
    for run in runs:
        own = {name: value for name, value in least_settings(run["config"]).items() if name in differing}
        own.pop("data", None)  # a path; the data's name has a column
        rows.append(
            {
                "Run": f"{run['id']}" + (f" (from {run['parent_id']})" if run["parent_id"] else ""),
                "Name": run["name"] or "",
                "Status": outcome(run),
                "Data": data_name(run["dataset"], run["synthetic"]),
                "Final": "" if run["final_accuracy"] is None else f"{run['final_accuracy']:.2%}",
                "Best": "" if run["best_accuracy"] is None else f"{run['best_accuracy']:.2%}",
                "Split": run["best_split"] or "",
                "Test": f"{run['test_accuracy']:.2%}" if _has_own_test_score(run) else "",
                "Steps": f"{run['step']:,}",
                "Time": duration(run["elapsed_s"]),
                "Images/s": f"{run['images_per_s']:,.0f}" if run["images_per_s"] else "",
                "Settings that differ": as_flags(own),
                "Tags": ", ".join(run["tags"]),
                "Note": run["note"] or "",
            }
        )
    return _without_empty_columns(rows)


def _has_own_test_score(run: RunRecord) -> bool:
    return run["test_accuracy"] is not None and run["final_split"] != "test"


def live_table(database: Database, runs: Sequence[RunRecord]) -> list[dict[str, str]]:
    """A row of text for each run, on how it is doing now."""
    rows, differing = [], [name for name in differing_settings(runs) if name not in ("adam", "alpha", "data")]
    for run in runs:
        (now,) = database.query(
            "select max(step) as step, avg(loss) as loss, 1000 * sum(batch_size) / sum(step_ms) as speed, elapsed_s "
            "from (select * from steps where run_id = ? order by step desc limit ?)",
            [run["id"], RECENT_STEPS],
        )
        sql = "select accuracy, split from evaluations where run_id = ? and step > ? order by step desc, count desc"
        accuracy, split = database.execute(sql, [run["id"], unfiled_until(database, run["id"])]).fetchone() or (
            None,
            "",
        )
        done = share_done(database, run["id"], *(setting_of(run, name) for name in ("steps", "epochs")))
        rows.append(
            {
                "Run": str(run["id"]),
                "Name": run["name"] or "",
                "Status": outcome(run),
                "Step": f"{now['step'] or 0:,}",
                "Done": "" if done is None else f"{done:.0%}",
                "Left": duration(now["elapsed_s"] * (1 / done - 1)) if done and run["status"] == "running" else "",
                "Loss": "" if now["loss"] is None else f"{now['loss']:.3f}",
                "Accuracy": "" if accuracy is None else f"{accuracy:.2%} {split}",
                "Images/s": f"{now['speed']:,.0f}" if now["speed"] else "",
                "Settings that differ": " ".join(f"{name}={setting_of(run, name)}" for name in differing),
            }
        )
    return _without_empty_columns(rows)


def on_earlier_data(database: Database, run_id: int) -> list[str]:
    """Sentences on the scores of a run that was resumed on other data."""
    scores = earlier_scores(database, run_id)
    sentences = [f"On earlier data, at step {step:,}: {split} accuracy {value:.2%}." for split, step, value in scores]
    if not scores and (step := unfiled_until(database, run_id)):
        sentences.append(f"Up to step {step:,}, the curves and `evaluations` are those of other data.")
    return sentences


def share_done(database: Database, run_id: int, steps: int | None, epochs: int | None) -> float | None:
    """How much a run has done of the `steps` or `epochs` that it is to take. None if it has no end."""
    (last,) = list(database.query("select * from steps where run_id = ? order by step desc limit 1", [run_id])) or [{}]
    limits = (("step", steps), ("epochs_done", epochs))
    return max((min(1, (last.get(column) or 0) / limit) for column, limit in limits if limit), default=None)


def _without_empty_columns(rows: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    used = {title for row in rows for title, text in row.items() if text}
    return [{title: text for title, text in row.items() if title in used} for row in rows]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}h{rest // 60:02}m" if hours else f"{rest // 60}m{rest % 60:02}s"


def least_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The fewest settings that give this configuration from the defaults."""
    try:
        return settings_between({}, config)
    except UsageError:  # another release's settings are shown as they are
        return {name: config[name] for name in SHAPING if config.get(name) not in (None, SETTINGS[name].default)}


def settings_between(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The fewest settings that turn one saved configuration into another.

    One setting can imply others, as --adam, --steps and --optimizer do. So some that differ can be left out, and some
    that do not must be given.
    """
    base, wanted = Config.restored(before), Config.restored(after)

    def missed(made: Config) -> list[str]:
        return [name for name in SHAPING if getattr(made, name) != getattr(wanted, name)]

    kept = {name: getattr(wanted, name) for name in (*missed(base), "optimizer")}
    kept |= {name: getattr(wanted, name) for name in missed(base.overlaid(kept))}
    kept |= {name: getattr(wanted, name) for name in missed(base.overlaid(kept))}
    for name in ("optimizer", "adam", "lr", "alpha", *LENGTH):
        fewer = {key: value for key, value in kept.items() if key != name}
        if name in kept and not missed(base.overlaid(fewer)):
            kept = fewer
    if (base.rate_name, wanted.rate_name) == ("alpha", "lr"):
        kept["lr"] = wanted.lr  # what is implied here depends on how Adam's rate was typed
    return {name: kept[name] for name in SHAPING if name in kept}


def as_flags(settings: Mapping[str, Any]) -> str:
    return " ".join(
        flag(name, value) if isinstance(value, bool) else f"{flag(name)} {quoted(str(value))}"
        for name, value in settings.items()
    )
