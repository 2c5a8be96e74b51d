"""Choosing and sorting runs, and merging those that differ only in their seed."""

import collections
import itertools
import json
import operator
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.report.summary import (
    DIFFERING,
    LENGTH,
    SHAPING,
    differing_settings,
    outcome,
    setting_of,
    telling_settings,
    without_empty_columns,
)
from tensorlite.store.housekeeping import Wanted, choose_runs
from tensorlite.store.queries import RunRecord, records, summaries
from tensorlite.store.scores import data_name
from tensorlite.training.config import SETTINGS
from tensorlite.training.settings.limits import spans_its_length

Group = dict[str, Any]
# The optimizer and lr say what adam and alpha do.
MERGED_BY = [name for name in SHAPING if name not in ("seed", "split_seed", "adam", "alpha")]
COMPARISONS = {"!=": operator.ne, "<=": operator.le, ">=": operator.ge, "=": operator.eq, "<": operator.lt}
COMPARISONS[">"] = operator.gt
ALIASES = {"accuracy": "final_accuracy", "final": "final_accuracy", "loss": "final_loss", "best": "best_accuracy"}
ALIASES |= {"run": "id", "time": "elapsed_s", "learning_rate": "lr", "tag": "tags"}
SCORE_TITLES = ("Accuracy (%)", "Loss", "Test (%)", "Test loss")
WORDS = {"true": True, "on": True, "false": False, "off": False, "none": None}


def select_runs(
    database: Database, wanted: Wanted = (), where: Iterable[str] = (), tags: Iterable[str] = (), brief: bool = False
) -> list[RunRecord]:
    """The `wanted` runs, or all, that have the `tags` and meet each condition, such as "lr<0.1" or "seed=1,2".

    They are `summaries`, unless the `brief` records will do.
    """
    where, tags = ([each] if isinstance(each, str) else list(each) for each in (where, tags))
    runs = choose_runs(records(database), wanted) if wanted else records(database)
    runs = [run for run in runs if set(tags) <= set(run["tags"])]
    runs = runs if brief and not where else summaries(database, runs)
    for condition in where:
        if not (match := re.fullmatch(r"\s*([\w-]+)\s*(!=|<=|>=|=|<|>)=?\s*(.*)", condition)):
            raise UsageError(f"--where takes a condition such as lr=0.03 or 'accuracy>0.9', not {condition!r}")
        runs = [run for run in runs if _meets(_field(run, match[1]), match[2], match[3])]
    return runs


def sort_rows(rows: Sequence[RunRecord | Group], keys: str | None) -> list[RunRecord | Group]:
    """Sort by "lr,-mean": upwards, or downwards after a minus. Rows without a value come last."""
    rows = list(rows)
    for key in reversed(keys.split(",") if keys else []):
        pairs = [(_field(row, key.strip().removeprefix("-")), row) for row in rows]
        known = [((isinstance(value, str), value), row) for value, row in pairs if value is not None]
        known.sort(key=lambda pair: pair[0], reverse=key.strip().startswith("-"))
        rows = [row for _, row in known] + [row for value, row in pairs if value is None]
    return rows


def group_runs(database: Database, runs: Sequence[RunRecord], metric: str = "accuracy") -> list[Group]:
    """A group for each set of settings, with the mean and sample deviation of its finished runs' final `metric`."""
    if metric not in ("accuracy", "loss"):
        raise UsageError(f"--metric is accuracy or loss here, not {metric!r}")
    histories, members = _histories(database), collections.defaultdict(list)
    for run in runs:
        settings = [setting_of(run, name) for name in MERGED_BY]
        members[json.dumps([settings, run["dataset"], run["model"], histories.get(run["id"])])].append(run)
    firsts = [each[0] for each in members.values()]
    differing = [name for name in differing_settings(firsts) if name in MERGED_BY]
    others = {"history": [histories.get(run["id"]) for run in firsts]}
    others |= {"dataset": [run["dataset"] for run in firsts]} if "data" not in differing else {}
    others = {name: values for name, values in others.items() if len(set(values)) > 1}
    groups = []
    for index, each in enumerate(members.values()):
        own = {name: setting_of(each[0], name) for name in differing}
        groups.append({"settings": own | {name: values[index] for name, values in others.items()}})
        groups[-1] |= _statistics(each, metric)
    return groups


def best_first(groups: Sequence[Group]) -> list[Group]:
    return sort_rows(groups, "-mean" if groups and groups[0]["metric"] == "accuracy" else "mean")


def public(groups: Iterable[Group]) -> list[Group]:
    """The groups without their runs' records."""
    return [{key: value for key, value in group.items() if key not in ("members", "counted")} for group in groups]


def spell(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "none", True: "on", False: "off"}[value]
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def spelled_settings(groups: Sequence[Group]) -> list[dict[str, str]]:
    """Each group's differing settings as text. Files go by their names, if those tell them apart."""
    rows = [{name: spell(value) for name, value in group["settings"].items()} for group in groups]
    for name in {"data", "model"}.intersection(*rows[:1]) if rows else ():
        if len({Path(row[name]).name for row in rows}) == len({row[name] for row in rows}):
            rows = [row | {name: Path(row[name]).name} for row in rows]
    return rows


def group_table(groups: Sequence[Group]) -> list[dict[str, str]]:
    """A row of text for each group. Columns that say nothing are left out."""
    rows = []
    for group, settings in zip(groups, spelled_settings(groups), strict=True):
        percent = group["metric"] == "accuracy"
        score, test = (
            " ± ".join(f"{100 * v:.2f}" if percent else f"{v:.4f}" for v in pair if v is not None)
            for pair in ((group["mean"], group["std"]), (group["test_mean"], group["test_std"]))
        )
        figures = {"Runs": str(group["runs"]), "Accuracy (%)" if percent else "Loss": score, "Split": group["split"]}
        figures["Test (%)" if percent else "Test loss"] = test if group["split"] != "test" else ""
        left_out = ", ".join(f"{count} {why}" for why, count in group["left_out"].items())
        labels = {"Name": group["name"], "Tags": ", ".join(group["tags"])}
        rows.append(labels | settings | figures | {"Left out": left_out})
    alike = [title for title in ("Name", "Split") if len({row[title] for row in rows} - {""}) == 1 < len(rows)]
    kept = [title for title in (rows or [{}])[0] if title not in alike and any(row[title] for row in rows)]
    return [{title: row[title] for title in kept} for row in rows]


def listing(groups: Sequence[Group]) -> list[dict[str, str]]:
    """The `group_table` for a screen: the runs' numbers and the score first, and many settings in one column."""
    rows, spelled = [], spelled_settings(groups)
    merged, several = not all(map(are_brief, spelled)), len({group["dataset"] for group in groups}) > 1
    for group, row, words in zip(groups, group_table(groups), telling_words(groups, data=False), strict=True):
        own = {title: row.pop(title) for title in group["settings"] if title in row}
        scores = {title: row.pop(title) for title in SCORE_TITLES if title in row}
        if merged:
            own = {"Data": group["dataset"] * several, DIFFERING: " ".join(words)}
        rows.append({"Run": numbers(group["ids"])} | scores | row | own)
    return without_empty_columns(rows)


def are_brief(settings: Mapping[str, str]) -> bool:
    return sum(max(len(name), len(text)) + 2 for name, text in settings.items()) <= 40


def telling_words(groups: Sequence[Group], data: bool = True) -> list[list[str]]:
    """For each group, the few words that set it apart. With `data`, they name any but the commonest."""
    unseeded = {"seed": 0, "split_seed": 0}
    firsts = [group["members"][0] | {"config": group["members"][0]["config"] | unseeded} for group in groups]
    usual = statistics.mode(group["dataset"] for group in groups) if groups else None
    return [
        [f"data={group['dataset']}"] * (data and group["dataset"] != usual)
        + words
        + [*filter(None, [group["settings"].get("history")])]
        for group, words in zip(groups, telling_settings(firsts), strict=True)
    ]


def numbers(ids: Sequence[int]) -> str:
    """Such as 1-3,7."""
    stretches = [[i for _, i in each] for _, each in itertools.groupby(enumerate(sorted(ids)), lambda x: x[1] - x[0])]
    return ",".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in stretches)


def caption(groups: Sequence[Group]) -> str:
    """What the figures of a `group_table` are."""
    splits, data = (" or ".join(sorted({group[key] for group in groups} - {""})) for key in ("split", "dataset"))
    if not splits:
        return "No run has finished with a score."
    text = f"Final {groups[0]['metric']} on the {splits} split of {data}: mean ± sample standard deviation over seeds."
    tested = any(group["split"] == "holdout" and group["test_mean"] is not None for group in groups)
    return text + " Choose by the holdout, and report Test, the same on the test split." * tested


def _statistics(runs: Sequence[RunRecord], metric: str) -> Group:
    """A run that repeats another's seed and result is no second sample, and would only shrink the deviation."""
    counted: dict[object, RunRecord] = {}
    left_out = collections.Counter[str]()
    for run in runs:
        identity = (run["seed"], run["final_accuracy"], run["final_loss"])
        if run[f"final_{metric}"] is None:
            left_out["unscored" if run["status"] == "finished" else outcome(run)] += 1
        elif counted.setdefault(identity, run) is not run:
            left_out["repeated"] += 1
    values, first = [run[f"final_{metric}"] for run in counted.values()], runs[0]
    tests = [run[f"test_{metric}"] for run in counted.values()]
    tests = [] if None in tests else tests  # both means are over the same runs
    return {
        "runs": len(values),
        "mean": statistics.fmean(values) if values else None,
        "std": statistics.stdev(values) if len(values) > 1 else None,
        "test_mean": statistics.fmean(tests) if tests else None,
        "test_std": statistics.stdev(tests) if len(tests) > 1 else None,
        "metric": metric,
        "split": next((run["final_split"] for run in counted.values()), ""),
        "dataset": data_name(first["dataset"], first["synthetic"]),
        "name": ", ".join(dict.fromkeys(run["name"] for run in runs if run["name"])),
        "tags": sorted({tag for run in runs for tag in run["tags"]}),
        "ids": [run["id"] for run in runs],
        "seeds": [run["seed"] for run in counted.values()],
        "left_out": dict(left_out),
        "members": list(runs),
        "counted": list(counted.values()),
    }


def _histories(database: Database) -> dict[int, str]:
    """What the last settings do not tell: that a run began from a state, or had other settings on the way."""
    histories, before = collections.defaultdict(list), dict[int, dict[str, Any]]()
    eventful = "select run_id from starts where step > 0 or state is not null"
    for start in database.query(f"select * from starts where run_id in ({eventful}) order by run_id, step"):
        run_id = start["run_id"]
        settings = {name: setting_of({"config": json.loads(start["config"])}, name) for name in MERGED_BY}
        if start["state"]:
            histories[run_id].append("from " + "/".join(Path(start["state"]).parts[-2:]))
        for name, value in before.get(run_id, {}).items():
            if value != settings[name] and (name not in LENGTH or spans_its_length(settings)):
                histories[run_id].append(f"{name} {spell(value)} until step {start['step']}")
        before[run_id] = settings
    return {run_id: "; ".join(events) for run_id, events in histories.items()}


def _field(row: Mapping[str, Any], word: str) -> Any:
    name = word.replace("-", "_")
    name = "mean" if "mean" in row and name in ("accuracy", "loss", "final") else ALIASES.get(name, name)
    if name in row and not isinstance(row[name], dict):
        return row[name]
    if name in SETTINGS:
        return setting_of(row["members"][0] if "members" in row else row, name)
    known = ", ".join(key for key, value in row.items() if not isinstance(value, dict | list))
    raise UsageError(f"there is no setting or column called {word!r}; the columns are {known}")


def _meets(value: Any, comparison: str, text: str) -> bool:
    if comparison in ("=", "!="):
        found = {text, *(word.strip() for word in text.split(","))}
        values = value if isinstance(value, list) else [value]
        return any(each in (word, _literal(word)) for each in values for word in found) == (comparison == "=")
    try:
        return value is not None and COMPARISONS[comparison](value, text if isinstance(value, str) else _literal(text))
    except TypeError:
        raise UsageError(f"--where cannot compare {value!r} with {text!r}; give a number") from None


def _literal(word: str) -> Any:
    try:
        return float(word[:-1]) / 100 if word.endswith("%") else float(word)
    except ValueError:
        return WORDS.get(word.lower(), word)
