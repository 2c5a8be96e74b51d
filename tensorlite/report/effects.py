"""Charts of final scores against settings."""

import collections
import math
import statistics
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from sqlite_utils import Database

from tensorlite.errors import UsageError
from tensorlite.report import charts
from tensorlite.report.comparing import DASHES, add_legend, named_in, title_of
from tensorlite.report.groups import Group, spell, spelled_settings, telling_words
from tensorlite.report.summary import setting_of
from tensorlite.store import series
from tensorlite.store.queries import RunRecord
from tensorlite.terminal import natural, printable

MOST_LEVELS, MOST_EFFECTS, MOST_TICKS = 6, 12, 8


def against(
    database: Database,
    groups: Sequence[Group],
    metrics: Sequence[str],
    setting: str,
    log: bool,
    size: tuple[float, float],
) -> Figure:
    """A panel for each metric, with its final value against a setting: a line for each choice of the other settings."""
    lines = collections.defaultdict[str, list[Group]](list)
    for group in groups:
        others = {name: value for name, value in group["settings"].items() if name != setting}
        lines[repr(others)] += [group] * bool(group["counted"])
    members = [[run for group in each for run in group["counted"]] for each in lines.values() if each]
    if not members:
        raise UsageError(f"a plot against {setting} takes finished runs, and there are none")
    scattered = len(members) > len(charts.COLOURS)  # as of a random search
    labels = [
        " ".join(word for word in words if word.partition("=")[0] != setting) or "the defaults"
        for words in telling_words([each[0] for each in lines.values() if each])
    ]
    runs = [run for each in members for run in each]
    logged = {run["id"]: series.logged(database, run["id"]) for run in runs}
    figure, handles, has_seeds = Figure(figsize=size), dict[str, Any](), False
    for axes, panel in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        places = _lay_out(axes, setting, {setting_of(run, setting) for run in runs})
        together = named_in(database, logged, panel, whole_split=True)
        for kind, names in enumerate(together):
            for index, (label, own) in enumerate(zip(labels, members, strict=True)):
                scores = collections.defaultdict(list)
                for run in own:
                    if (score := _final(database, run, logged[run["id"]], names.get(run["id"], ""))) is not None:
                        scores[places[setting_of(run, setting)]].append(
                            100 * score if panel.endswith("accuracy") else score
                        )
                xs, has_seeds = sorted(scores), has_seeds or any(each[1:] for each in scores.values())
                means = [statistics.fmean(scores[x]) for x in xs]
                deviations = [statistics.stdev(scores[x]) if scores[x][1:] else math.nan for x in xs]
                colour = charts.COLOURS[(kind if scattered or not members[1:] else index) % len(DASHES)]
                colour = charts.INK if not members[1:] and not together[1:] and "," in "".join(metrics) else colour
                look = {"color": colour, "linestyle": "" if scattered else DASHES[kind % len(DASHES)], "marker": "o"}
                told = [label] * (len(members) > 1 and not scattered) + [title_of(names.values())] * (len(together) > 1)
                drawn = axes.errorbar(xs, means, deviations, capsize=3, ms=3.5, **look) if xs else None
                if told and drawn:
                    handles[printable(textwrap.shorten(": ".join(told), 70, placeholder=" …"))] = drawn
        title = title_of([name for names in together for name in names.values()])
        axes.set(ylabel=f"{title} at the end" + " (%)" * panel.endswith("accuracy"), yscale="log" if log else "linear")
    add_legend(figure, handles, has_seeds)
    return figure


def _final(database: Database, run: RunRecord, logged: dict[str, series.Series], name: str) -> float | None:
    """A series' last value. Single batches are noisy, so that of training is the mean over the last twentieth."""
    if name not in logged:
        return None
    if logged[name].table == "steps":
        values = list(series.thinned(database, run["id"], logged[name], 20)[1])
    else:
        values = [value for _, value, _ in series.every_point(database, run["id"], logged[name])]
    return float(values[-1]) if values else None


def _lay_out(axes: Axes, setting: str, values: set[Any]) -> dict[Any, float]:
    """Where each value lies: a number on a scale that suits them, and anything else in its turn."""
    numeric = all(type(value) in (int, float) for value in values)
    levels = sorted(values, key=float if numeric else natural)
    places = {value: value if numeric else place for place, value in enumerate(levels)}
    if numeric and len(levels) > 2 and 0 < 8 * levels[0] <= levels[-1]:
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if not numeric or len(levels) <= MOST_TICKS:
        axes.set_xticks(list(places.values()), [textwrap.fill(printable(spell(x)), 16, max_lines=3) for x in levels])
        axes.minorticks_off()
    axes.set(xlabel=setting, xmargin=0.08)
    return places


def effects(groups: Sequence[Group]) -> Figure | None:
    """For each setting that was varied, every run's final score against its value, and the mean at each value."""
    scored = [(group, words) for group, words in zip(groups, spelled_settings(groups), strict=True) if group["runs"]]
    names = [name for name in groups[0]["settings"] if _was_varied(name, scored)][:MOST_EFFECTS]
    if not names:
        return None
    metric, columns = groups[0]["metric"], min(4, len(names))
    rows, scale = math.ceil(len(names) / columns), 100 if metric == "accuracy" else 1
    figure = Figure(figsize=(10, 2.4 * rows))
    panels = figure.subplots(rows, max(2, columns), sharey=True, squeeze=False)
    for axes, name in zip(panels.flat, names, strict=False):
        values = {words[name]: group["settings"][name] for group, words in scored}
        numeric = all(type(value) in (int, float) for value in values.values())
        levels = sorted(values, key=values.__getitem__ if numeric else natural)
        scattered, means = numeric and len(levels) > MOST_LEVELS, []
        for place, level in enumerate(levels):
            here = [group for group, words in scored if words[name] == level]
            scores = [scale * run[f"final_{metric}"] for group in here for run in group["counted"]]
            spread = 0.3 * ((0.5 + 0.618 * np.arange(len(scores))) % 1 - 0.5)  # even, and unrelated to the order
            xs = [values[level]] * len(scores) if scattered else place + spread
            axes.plot(xs, scores, "o", color=charts.COLOURS[0], alpha=0.55, ms=3.5, mew=0)
            means.append(scale * statistics.fmean(group["mean"] for group in here))
        if not scattered:
            axes.plot(means, "_", color=charts.INK, ms=22, mew=1.5)
            words = [textwrap.fill(printable(level), 60 // columns // 2 + 4, max_lines=3) for level in levels]
            axes.set_xticks(range(len(levels)), words, rotation=45 * (len(levels) > MOST_LEVELS))
            axes.set_xlim(-0.5, len(levels) - 0.5)
        elif 0 < 20 * values[levels[0]] < values[levels[-1]]:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.set_title(name)
    for axes in panels.flat[len(names) :]:
        axes.set_visible(False)
    for axes in panels[:, 0]:
        axes.set_ylabel(f"Final {metric}" + " (%)" * (scale > 1))
    return figure


def _was_varied(name: str, scored: Sequence[tuple[Group, dict[str, str]]]) -> bool:
    """Whether it differs within a sweep, or between runs that are otherwise alike. Only then does its effect show."""
    values = collections.defaultdict[object, set[str]](set)
    for group, words in scored:
        values[repr(words | {name: ""})].add(words[name])
        values[group["members"][0]["sweep"] or id(group)].add(words[name])
    return any(len(each) > 1 for each in values.values())
