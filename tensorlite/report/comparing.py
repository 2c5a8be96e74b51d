"""Charts that compare groups of runs: a metric with a band over the seeds, and the effect of each setting."""

import difflib
import io
import math
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from sqlite_utils import Database

from tensorlite.atomic import write_atomically
from tensorlite.errors import UsageError
from tensorlite.report import charts
from tensorlite.report.groups import Group, best_first, spelled_settings
from tensorlite.store import series
from tensorlite.terminal import natural, printable

DASHES: Any = (
    "-",
    "--",
    "-.",
    ":",
    (0, (6, 2)),
    (0, (4, 1, 1, 1, 1, 1)),
    (0, (2, 1)),
    (0, (8, 1, 2, 1)),
)  # for grey print
PALE = "#c3c9d1"
POINTS, MOST_MARKERS, MOST_LEVELS, MOST_EFFECTS = 50, 12, 6, 12
TITLES = {"train": "training", "lr": "rate", "images_per_s": "images a second", "step_ms": "step time (ms)"}
FILE_STYLE: Any = {"pdf.fonttype": 42, "savefig.dpi": 300, "svg.hashsalt": "tensorlite"}
UNDATED: Any = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}


def colours(groups: Sequence[Group]) -> list[str]:
    """One for each group. Where there are too many to tell apart, all but the best are pale."""
    best, unused = {id(group) for group in best_first(groups)[: len(charts.COLOURS)]}, iter(charts.COLOURS)
    return [next(unused) if id(group) in best else PALE for group in groups]


def band(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, and the mean and sample deviation of the curves there, over the stretch that all of them cover."""
    xs = np.unique(np.concatenate([x for x, _ in curves]))
    xs = xs[(max(x[0] for x, _ in curves) <= xs) & (xs <= min(x[-1] for x, _ in curves))]
    if not xs.size:  # such as one evaluation each, at times of their own
        xs = np.array([np.mean([x[-1] for x, _ in curves])])
    if xs.size > (most := max(x.size for x, _ in curves)):
        xs = np.linspace(xs[0], xs[-1], most)
    values = np.array([np.interp(xs, x, y) for x, y in curves])
    return xs, values.mean(axis=0), values.std(axis=0, ddof=1) if len(curves) > 1 else np.zeros(xs.size)


def bands(
    database: Database,
    groups: Sequence[Group],
    metrics: Sequence[str],
    x: str,
    log: bool,
    size: tuple[float, float],
    points: int = POINTS,
) -> Figure:
    """A panel for each metric, and in it a line for each group. Call it inside `charts.style`."""
    if x not in series.AXES:
        raise UsageError(f"--x is one of {', '.join(series.AXES)}, not {x!r}")
    drawn = [[run["id"] for run in group["counted"] or group["members"]] for group in groups]
    logged = {run_id: series.logged(database, run_id) for ids in drawn for run_id in ids}
    figure, handles = Figure(figsize=size), dict[str, Line2D]()
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        names = _full_names(database, logged, metric)
        scale, starts = 100 if metric.endswith("accuracy") else 1, []
        for ids, label, colour in zip(drawn, _labels(groups), colours(groups), strict=True):
            found = {i: series.thinned(database, i, logged[i][names[i]], points) for i in ids if i in names}
            curves = [(series.along(database, i, x, at), scale * y) for i, (at, y) in found.items() if y.size]
            if not curves:
                if colour != PALE:
                    handles.setdefault(label, Line2D([], [], linestyle=""))
                continue
            xs, mean, std = band(curves)
            starts.append(mean[0])
            if colour == PALE:
                axes.plot(xs, mean, color=PALE, linewidth=0.6, zorder=1, marker="." * (xs.size == 1))
                continue
            look = {"color": colour, "linestyle": DASHES[charts.COLOURS.index(colour)]}
            (handles[label],) = axes.plot(xs, mean, marker="o" * (xs.size <= MOST_MARKERS), ms=3, **look)
            if xs.size == 1:
                axes.errorbar(xs, mean, std, color=colour, capsize=3)
            else:
                axes.fill_between(xs, mean - std, mean + std, color=colour, alpha=0.18, linewidth=0)
        _finish(axes, sorted(set(names.values())), x, log, min(starts, default=0))
    if pale := colours(groups).count(PALE):
        handles[f"{pale} with lower scores"] = Line2D([], [], color=PALE, linewidth=0.6)
    columns = max(1, min(4, int(15 * size[0] // (max(map(len, handles), default=0) + 7))))
    about = "Mean ± 1 standard deviation over n seeds" if any(len(ids) > 1 for ids in drawn) else None
    if handles:
        legend = figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns, title=about)
        figure.set_figheight(size[1] + legend.get_window_extent().height / figure.dpi)
    return figure


def effects(groups: Sequence[Group]) -> Figure | None:
    """For each setting that differs, every run's final score against its value, and the mean at each value."""
    scored = [(group, words) for group, words in zip(groups, spelled_settings(groups), strict=True) if group["runs"]]
    names = [name for name in groups[0]["settings"] if len({words[name] for _, words in scored}) > 1][:MOST_EFFECTS]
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


def save(figure: Figure, path: Path) -> None:
    """Write the format that the suffix names, with a PDF's fonts inside."""
    content, suffix = io.BytesIO(), path.suffix.lower()
    with matplotlib.rc_context(FILE_STYLE):
        figure.savefig(content, format=suffix[1:], metadata=UNDATED[suffix])
    write_atomically(path, content.getvalue())


def _full_names(database: Database, logged: dict[int, dict[str, series.Series]], metric: str) -> dict[int, str]:
    """Each run's series. A bare "accuracy" or "loss" is that of validation: on the sample, if that has more points."""
    suffixes = [""]
    if metric in ("accuracy", "loss"):
        sql = (
            "select count(*) - sum(split like '%-sample'), sum(split like '%-sample') from evaluations where run_id = ?"
        )
        whole, samples = np.array([database.execute(sql, [i]).fetchone() for i in logged], float).T
        few = np.nan_to_num(whole).max() < min(5, np.nan_to_num(samples).max())
        suffixes = ["-sample", ""] if few else ["", "-sample"]
    options = [metric, *(f"{split}{suffix}/{metric}" for suffix in suffixes for split in ("holdout", "test"))]
    for choices in (options, [f"train/{metric}"]):
        if found := {i: hits[0] for i, has in logged.items() if (hits := [name for name in choices if name in has])}:
            return found
    known = list(dict.fromkeys(name for has in logged.values() for name in has))
    close = [name for name in known if name.endswith(f"/{metric}")] or difflib.get_close_matches(metric, known, 5)
    hint = f"did you mean {' or '.join(close[:5])}?" if close else "`tensorlite plot --list` names those that they do"
    raise UsageError(f"these runs have not logged {metric!r}; {hint}")


def _labels(groups: Sequence[Group]) -> list[str]:
    labels = []
    for group, settings in zip(groups, spelled_settings(groups), strict=True):
        label = ", ".join(f"{name} {value}" for name, value in settings.items())
        if len(label) > 70 or not label:
            label = f"run {group['ids'][0]}" + f": {group['name'][:50]}" * bool(group["name"])
        count = f"n = {group['runs']}" if group["runs"] else ", ".join(group["left_out"])
        labels.append(printable(f"{label} ({count})"))
    return labels


def _finish(axes: Axes, names: Sequence[str], x: str, log: bool, lowest_start: float) -> None:
    sources, column = [name.rpartition("/")[0] for name in names], names[0].rpartition("/")[2]
    title = f"{' or '.join(TITLES.get(source, source) for source in sources)} {TITLES.get(column, column)}"
    title = title if "." in title else title[0].upper() + title[1:]  # a layer's name keeps its case
    axes.set(xlabel=series.AXES[x], ylabel=printable(title) + " (%)" * (column == "accuracy"))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=x in ("steps", "epochs"), steps=[1, 2, 2.5, 5, 10]))
    if log:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif column == "loss" and axes.get_ylim()[1] > 10 * lowest_start > 0:  # one that blows up would flatten the rest
        axes.set_ylim(0, 3 * lowest_start)
    elif column == "accuracy":
        axes.set_ylim(max(0, axes.get_ylim()[0]), min(100.5, axes.get_ylim()[1]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.8g}"))
