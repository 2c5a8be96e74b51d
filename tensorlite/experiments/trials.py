"""The runs of a sweep: what each is to be, and which still have work to do. The database is the only record."""

import collections
import hashlib
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.report.groups import spell
from tensorlite.training.config import SETTINGS, in_scope
from tensorlite.training.start.resuming import Start

RUNGS = (0.25, 0.5)  # the shares of their length at which runs are compared, and the worse half is stopped
TELLING = in_scope("weights", "length")
ENDED = ("finished", "diverged")


@dataclass(frozen=True)
class Trial:
    sweep: str
    point: Mapping[str, Any]  # its place on the axes
    start: Start
    key: str  # the same whenever and wherever the same run is asked for
    family: str  # the same for all seeds

    def __str__(self) -> str:
        return describe(self.point)


def describe(point: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={spell(value)}" for name, value in point.items())


def trial_of(sweep: str, point: Mapping[str, Any], start: Start, stop_early: bool) -> Trial:
    config = start.config
    if not (config.epochs or config.steps or ((config.patience or config.minutes) and not stop_early)):
        what = (
            "--stop-early must know the run's length"
            if config.patience or config.minutes
            else "the run would never end"
        )
        raise UsageError(f"{what}; give --epochs or --steps")
    if stop_early and not config.holds_out:
        raise UsageError("--stop-early needs --holdout N, because nothing is chosen on the test split")
    facts = {name: getattr(config, name) for name in TELLING if getattr(config, name) != SETTINGS[name].default}
    facts |= {name: getattr(config, name) for name in point if name not in TELLING}
    facts |= {name: str(Path(facts[name]).resolve()) for name in ("data", "val", "model") if _is_path(facts.get(name))}
    facts |= {"sweep": sweep, "weights": start.state and (start.state.checksum or str(start.state.path))}
    return Trial(sweep, point, start, _digest(facts), _digest(facts | {"seed": None, "split_seed": None}))


class Standing:
    """How far a sweep has come. The `due` trials are to be trained up to `share` of their length.

    Stopping early is successive halving. It waits for all runs at each rung, so that the outcome depends neither on
    their order nor on interruptions. Seeds stop or go on together, or else only the lucky ones would be averaged.
    """

    def __init__(self, database: Database, trials: Sequence[Trial], stop_early: bool, given_up: set[str]) -> None:
        rows = database.query(
            "select id, trial, status, stopped_early, (select accuracy from final_evaluations where run_id = id) as "
            "accuracy from runs where sweep = ?",
            [trials[0].sweep],
        )
        self.runs = {row["trial"]: row for row in rows}
        self.stopped: list[Trial] = []
        alive = list(trials)
        for self.share in (*RUNGS * stop_early, 1.0):
            sql = "select trial, merit from rungs join runs on id = run_id where share = ?"
            merits = dict(database.execute(sql, [self.share]).fetchall())
            self.due = [t for t in alive if t.key not in merits and t.key not in given_up and not self.has_ended(t)]
            if self.due or self.share == 1:
                break
            kept = self._better_half(alive, merits)
            self.stopped += [trial for trial in alive if trial.family not in kept and not self.has_ended(trial)]
            alive = [trial for trial in alive if trial.family in kept]

    def has_ended(self, trial: Trial) -> bool:
        return self.runs.get(trial.key, {}).get("status") in ENDED

    def _better_half(self, trials: Sequence[Trial], merits: Mapping[str, float]) -> set[str]:
        scores = collections.defaultdict(list)
        for trial in trials:
            merit = merits.get(trial.key, self.runs.get(trial.key, {}).get("accuracy"))
            scores[trial.family].append(-math.inf if merit is None else merit)
        ranked = sorted(scores, key=lambda family: -statistics.fmean(scores[family]))
        return set(ranked[: math.ceil(len(ranked) / 2)])


def _is_path(value: str | None) -> bool:
    return value is not None and Path(value).exists()


def _digest(facts: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]
