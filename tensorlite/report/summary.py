"""Runs in words: what the terminal and the page both say about them."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.settings import flag, spell
from tensorlite.shell import quoted
from tensorlite.store.queries import RunRecord
from tensorlite.store.scores import data_name, earlier_scores, unfiled_until
from tensorlite.training.config import INHERITED, SETTINGS, Config, built_in, read_recipe

SHAPING = [name for name in INHERITED if name != "name"]
LENGTH = ("epochs", "steps", "minutes")
CAVEAT = "Report Test, or else Final: the last weights' accuracy. Best is a lucky peak."
DIFFERING = "Settings that differ"
RECENT_STEPS, FEW_SETTINGS = 50, 3


def setting_of(run: Mapping[str, Any], name: str) -> Any:
    """A run from before a setting existed had its default. `lr` is the rate in use, which is `alpha` for Adam."""
    config = run["config"]
    name = "alpha" if name == "lr" and str(config.get("optimizer")).lower().startswith("adam") else name
    return config.get(name, SETTINGS[name].default)


def outcome(run: RunRecord) -> str:
    return "stopped early" if run["stopped_early"] else run["status"]


def differing_settings(runs: Sequence[RunRecord]) -> list[str]:
    """The names of the settings on which the runs do not all agree."""
    return [name for name in SHAPING if any(setting_of(run, name) != setting_of(runs[0], name) for run in runs)]


def table(runs: Sequence[RunRecord]) -> list[dict[str, str]]:
    """A row of text for each run. Columns that are empty throughout are left out."""
    rows = [
        {
            "Run": f"{run['id']}" + (f" (from {run['parent_id']})" if run["parent_id"] else ""),
            "Final": "" if run["final_accuracy"] is None else f"{run['final_accuracy']:.2%}",
            "Test": f"{run['test_accuracy']:.2%}" if _has_own_test_score(run) else "",
            "Best": "" if run["best_accuracy"] is None else f"{run['best_accuracy']:.2%}",
            "Split": run["best_split"] or "",
            "Name": run["name"] or "",
            "Status": outcome(run),
            "Data": data_name(run["dataset"], run["synthetic"]),
            "Steps": f"{run['step']:,}",
            "Time": duration(run["elapsed_s"]),
            "Images/s": f"{run['images_per_s']:,.0f}" if run["images_per_s"] else "",
            DIFFERING: " ".join(words),
            "Tags": ", ".join(run["tags"]),
            "Note": run["note"] or "",
        }
        for run, words in zip(runs, telling_settings(runs), strict=True)
    ]
    return without_empty_columns(rows)


def telling_settings(runs: Sequence[RunRecord]) -> list[list[str]]:
    """For each run, a few words such as "lr=0.03" that set it apart. A recipe's name stands for its settings.

    Those that part it from runs of the same name come first. The data has a name of its own, and is left out.
    """
    differing = [name for name in differing_settings(runs) if name != "data"]
    namesakes = collections.defaultdict(list)
    for run in runs:
        namesakes[run["name"]].append(run)
    axes = {name: differing_settings(each) if name else [] for name, each in namesakes.items()}
    recipes = {name: Config.of(**read_recipe(name)).as_json() for name in built_in(".toml")}
    told = []
    for run in runs:
        ways = [{name: x for name, x in least_settings(run["config"]).items() if name in differing}]
        for recipe, settings in recipes.items() if len(ways[0]) > FEW_SETTINGS else ():
            with contextlib.suppress(UsageError):  # another release's settings
                changed = settings_between(settings, run["config"])
                ways.append({"config": recipe} | {name: x for name, x in changed.items() if name in differing})
        if not setting_of(run, "auto") and "auto" not in (typed := run["config"].get("typed", ["auto"])):  # it chose
            ways.append({name: x for name, x in ways[0].items() if name in ("model", *typed)})
        own = min(ways, key=len)
        typed = [name for name in axes[run["name"]] if name in run["config"].get("typed", ()) and name in differing]
        first = {name: setting_of(run, name) for name in typed if name in own or len(typed) <= FEW_SETTINGS}
        told.append([_word(name, value) for name, value in (first | own).items()])
    return told


def _word(name: str, value: object) -> str:
    return name if value is True else f"{name}={Path(str(value)).name if name in ('model', 'val') else spell(value)}"


def _has_own_test_score(run: RunRecord) -> bool:
    return run["test_accuracy"] is not None and run["final_split"] != "test"


def live_table(database: Database, runs: Sequence[RunRecord]) -> list[dict[str, str]]:
    """A row of text for each run, on how it is doing now."""
    rows = []
    for run, words in zip(runs, telling_settings(runs), strict=True):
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
        done = share_done(database, run["id"], run["config"])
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
                DIFFERING: " ".join(words),
            }
        )
    return without_empty_columns(rows)


def other_scores(database: Database, run_id: int) -> list[str]:
    """Sentences on the scores of a run that was resumed on other data, and on those that `evaluate` gave it."""
    scores = earlier_scores(database, run_id)
    sentences = [f"On earlier data, at step {step:,}: {split} accuracy {value:.2%}." for split, step, value in scores]
    if not scores and (step := unfiled_until(database, run_id)):
        sentences.append(f"Up to step {step:,}, the curves and `evaluations` are those of other data.")
    for score in database.query(
        "select * from scores where run_id = ? and accuracy is not null order by time", [run_id]
    ):
        sentences.append("Evaluated at step {step:,}: {accuracy:.2%} on {count:,} images of {dataset}.".format(**score))
    return sentences


def share_done(database: Database, run_id: int, config: Mapping[str, Any]) -> float | None:
    """How much a run has done of the length in its `config`. None if it has no end."""
    (last,) = list(database.query("select * from steps where run_id = ? order by step desc limit 1", [run_id])) or [{}]
    limits = (
        ("step", config["steps"]),
        ("epochs_done", config["epochs"]),
        ("elapsed_s", 60 * (config.get("minutes") or 0)),
    )
    return max((min(1, (last.get(column) or 0) / limit) for column, limit in limits if limit), default=None)


def without_empty_columns(rows: Sequence[dict[str, str]]) -> list[dict[str, str]]:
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
