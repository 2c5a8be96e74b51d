"""Runs in words: what the terminal and the page both say about them."""

import contextlib
import dataclasses
import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.training.start.config import SETTINGS, Config, flag

Run = dict[str, Any]  # as store.queries.summaries makes them
SHAPING = [name for name, declared in SETTINGS.items() if not declared.metadata.get("local") and name != "name"]
LENGTH = ("epochs", "steps")


def choose_runs(runs: Sequence[Run], wanted: Sequence[str]) -> list[Run]:
    """The runs with these ids or names."""
    chosen: dict[int, Run] = {}
    for word in wanted:
        found = [run for run in runs if str(run["id"]) == word] or [run for run in runs if run["name"] == word]
        if not found:
            raise UsageError(f"there is no run {word!r}; `tensorlite runs` lists them, and --out names their folder")
        chosen |= {run["id"]: run for run in found}
    return list(chosen.values())


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """The names of the settings on which the runs do not all agree."""
    return [name for name in SHAPING if len({json.dumps(run["config"].get(name)) for run in runs}) > 1]


def table(runs: Sequence[Run]) -> list[dict[str, str]]:
    """A row of text for each run. Columns that are empty throughout are left out."""
    differing = differing_settings(runs)
    rows = []
    for run in runs:
        own = {name: value for name, value in _least_settings(run["config"]).items() if name in differing}
        own.pop("data", None)  # a path; the data's name has a column
        data = f"{run['dataset']}{' (synthetic)' if run['synthetic'] else ''}"
        rows.append(
            {
                "Run": f"{run['id']}" + (f" (from {run['parent_id']})" if run["parent_id"] else ""),
                "Name": run["name"] or "",
                "Status": run["status"],
                "Data": data,
                "Best": "" if run["best_accuracy"] is None else f"{run['best_accuracy']:.2%}",
                "Split": run["best_split"] or "",
                "Steps": f"{run['step']:,}",
                "Time": duration(run["elapsed_s"]),
                "Images/s": f"{run['images_per_s']:,.0f}" if run["images_per_s"] else "",
                "Settings that differ": _flags(own),
            }
        )
    return [{title: text for title, text in row.items() if any(other[title] for other in rows)} for row in rows]


def reproduction(database: Database, run: Run) -> tuple[str, list[str]]:
    """The command that repeats a run, and a sentence for each resume that changed its settings on the way."""
    starts = list(database.query("select * from starts where run_id = ? order by step", [run["id"]]))
    configs = [json.loads(start["config"]) for start in starts] or [run["config"]]
    changes = []
    for start, before, after in zip(starts[1:], configs, configs[1:], strict=False):
        if changed := [name for name in SHAPING if before.get(name) != after.get(name)]:
            listed = ", ".join(f"{flag(name)} from {before.get(name)} to {after.get(name)}" for name in changed)
            changes.append(f"Resumed after step {start['step']:,}, changing {listed}.")
    settings = _least_settings(configs[0] | {name: configs[-1][name] for name in LENGTH if name in configs[-1]})
    words = ["tensorlite train"]
    if starts and starts[0]["state"]:
        words += [shlex.quote(starts[0]["state"]), "" if starts[0]["step"] else "--weights-only"]
        typed = {name: configs[0].get(name) for name in configs[0].get("typed", ()) if name in SHAPING}
        settings = {k: v for k, v in typed.items() if v is not None and k not in LENGTH} | settings  # beat the state's
    return " ".join(filter(None, [*words, _flags(settings)])), changes


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}h{rest // 60:02}m" if hours else f"{rest // 60}m{rest % 60:02}s"


def _least_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The fewest settings that give this configuration, since one can imply another: --adam, --steps, --lr."""
    implied = ("lr", "alpha", "epochs")
    kept = {
        name: config[name]
        for name in SHAPING
        if config.get(name) is not None and (config[name] != SETTINGS[name].default or name in implied)
    }

    def meaning(settings: Mapping[str, Any]) -> Config:
        made = Config.of(**settings)
        return dataclasses.replace(made, lr=made.rate, alpha=made.rate, typed=frozenset())

    with contextlib.suppress(UsageError):  # another release's settings are shown as they are
        whole = meaning(kept)
        for name in ("optimizer", "adam", *implied):
            fewer = {key: value for key, value in kept.items() if key != name}
            if meaning(fewer) == whole:
                kept = fewer
    return kept


def _flags(settings: Mapping[str, Any]) -> str:
    return " ".join(
        flag(name, value) if isinstance(value, bool) else f"{flag(name)} {shlex.quote(str(value))}"
        for name, value in settings.items()
    )
