"""The command that trains a run's weights again, bit for bit, from the settings of its start and of each resume."""

import contextlib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.report.summary import (
    LENGTH,
    SHAPING,
    as_flags,
    least_settings,
    setting_of,
    settings_between,
)
from tensorlite.settings import flag
from tensorlite.shell import command, quoted
from tensorlite.store.metrics import START
from tensorlite.store.queries import RunRecord
from tensorlite.store.scores import starts_of
from tensorlite.training.config import DATA_FORM
from tensorlite.training.settings.limits import spans_its_length
from tensorlite.training.stages import Change


class Stage(NamedTuple):
    step: int  # steps done before it
    config: dict[str, Any]


def reproduction(database: Database, run: RunRecord, out: Path) -> tuple[str, list[str]]:
    """The command, and a sentence for each resume that changed the run's settings or its data on the way."""
    starts = list(database.query("select * from starts where run_id = ? order by step", [run["id"]]))
    stages = [Stage(step, _complete(config)) for step, config in starts_of(database, run["id"]) or [(0, run["config"])]]
    sentences = [sentence for pair in pairwise(stages) for sentence in _told(*pair)]
    first, *later = _fewest(_by_steps(stages, run["step"]))
    words, settings = [command("train")], least_settings(first.config)
    if starts and (state := starts[0]["state"]):
        copy = out / str(run["id"]) / START
        words += [quoted(str(copy.resolve()) if copy.exists() else state), "" if first.step else "--weights-only"]
        typed = [*first.config.get("typed", ()), *(LENGTH if first.step else ())]  # these must beat the state's
        if "fingerprint" not in first.config:  # it began when weights did not bring their split along
            typed += ["holdout", "split_seed"]
        settings = {name: first.config[name] for name in typed if name in SHAPING} | settings
    words.append(as_flags({name: value for name, value in settings.items() if value is not None}))
    for before, after in pairwise([first, *later]):
        with contextlib.suppress(UsageError):  # another release's settings
            if changed := settings_between(before.config, after.config):
                words += ["--change", quoted(str(Change(after.step, changed)))]
    return " ".join(filter(None, words)), sentences


def _complete(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config, **{name: setting_of({"config": config}, name) for name in SHAPING}}


def _by_steps(stages: list[Stage], end: int) -> list[Stage]:
    """The stages with the step at which the clock ended the run, in place of their minutes."""
    untimed = [Stage(step, config | {"minutes": None}) for step, config in stages]
    if stages[-1].config["minutes"]:
        untimed.append(Stage(end, untimed[-1].config | {"epochs": 0, "steps": end}))
    return untimed


def _fewest(stages: list[Stage]) -> list[Stage]:
    """The stages without what left no trace in the weights: data that only moved, and a length that nothing spans."""
    places = {stage.config.get("fingerprint"): stage.config["data"] for stage in stages if stage.config["data"]}
    places.pop(None, None)
    spanned = any(spans_its_length(stage.config) for stage in stages)
    fewest: list[Stage] = []
    for step, config in stages:
        config = config | {"data": places.get(config.get("fingerprint"), config["data"])}
        if fewest and not set(_differing(fewest[-1].config, config)) - set(() if spanned else LENGTH):
            fewest[-1].config.update({name: config[name] for name in LENGTH})
        else:
            fewest.append(Stage(step, config))
    return fewest


def _differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [name for name in SHAPING if before[name] != after[name]]


def _told(earlier: Stage, later: Stage) -> list[str]:
    before, after, sentences = earlier.config, later.config, []
    if changed := _differing(before, after):
        listed = ", ".join(f"{flag(name)} from {before[name]} to {after[name]}" for name in changed)
        sentences.append(f"Resumed after step {later.step:,}, changing {listed}.")
    if before.get("fingerprint") not in (None, after.get("fingerprint")) and not {*changed} & {"data", *DATA_FORM}:
        sentences.append(f"The data was edited after step {later.step:,}, so no command gives these weights again.")
    return sentences
