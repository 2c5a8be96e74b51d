"""Charts that compare groups of runs along their training: a metric with a band over the seeds."""

import difflib
import io
import textwrap
from collections.abc import Collection, Mapping, Sequence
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
from tensorlite.report.groups import Group, are_brief, best_first, numbers, spelled_settings, telling_words
from tensorlite.shell import command
from tensorlite.store import series
from tensorlite.store.scores import SPLITS
from tensorlite.terminal import printable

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
POINTS, MOST_MARKERS = 50, 12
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
    """A panel for each metric, or several as "train/loss,loss", with a line for each group."""
    drawn = [[run["id"] for run in group["counted"] or group["members"]] for group in groups]
    logged = {run_id: series.logged(database, run_id) for ids in drawn for run_id in ids}
    figure, handles, kinds = Figure(figsize=size), dict[str, Line2D](), dict[str, Line2D]()
    panels, labels = figure.subplots(1, len(metrics), squeeze=False)[0], _labels(groups)
    for axes, panel in zip(panels, metrics, strict=True):
        together, starts = named_in(database, logged, panel), []
        for place, names in enumerate(together):
            scale = 100 if panel.endswith("accuracy") else 1
            own: Any = {"linestyle": DASHES[place % len(DASHES)]} if together[1:] else {}
            if not own and not groups[1:] and "," in "".join(metrics):  # the colours stand for other panels' metrics
                own = {"color": charts.INK}
            elif own:
                own |= {} if groups[1:] else {"color": charts.COLOURS[place % len(DASHES)]}
                kinds[title_of(names.values())] = Line2D([], [], **{"color": charts.INK} | own)
            for ids, label, colour in zip(drawn, labels, colours(groups), strict=True):
                found = {i: series.thinned(database, i, logged[i][names[i]], points) for i in ids if i in names}
                curves = [(series.along(database, i, x, at), scale * y) for i, (at, y) in found.items() if y.size]
                if curves:
                    starts.append((drawing := band(curves))[1][0])
                    line = _draw_band(axes, *drawing, colour, own)
                if colour != PALE and (groups[1:] or not own) and (label not in handles or (curves and not place)):
                    handles[label] = line if curves else Line2D([], [], linestyle="")
        _finish(axes, [name for names in together for name in names.values()], x, log, min(starts, default=0))
    if pale := colours(groups).count(PALE):
        handles[f"{pale} with lower scores"] = Line2D([], [], color=PALE, linewidth=0.6)
    add_legend(figure, handles | kinds, any(len(ids) > 1 for ids in drawn))
    return figure


def _draw_band(axes: Axes, xs: np.ndarray, mean: np.ndarray, std: np.ndarray, colour: str, own: Any) -> Line2D:
    if colour == PALE:
        return axes.plot(xs, mean, color=PALE, linewidth=0.6, zorder=1, marker="." * (xs.size == 1), **own)[0]
    look = {"color": colour, "linestyle": DASHES[charts.COLOURS.index(colour)]} | own
    (line,) = axes.plot(xs, mean, marker="o" * (xs.size <= MOST_MARKERS), ms=3, **look)
    if xs.size == 1:
        axes.errorbar(xs, mean, std, color=look["color"], capsize=3)
    else:
        axes.fill_between(xs, mean - std, mean + std, color=look["color"], alpha=0.18, linewidth=0)
    return line


def add_legend(figure: Figure, handles: Mapping[str, Any], has_seeds: bool) -> None:
    """Below the panels, which keep their size."""
    width, height = figure.get_size_inches()
    columns = max(1, min(4, int(15 * width // (max(map(len, handles), default=0) + 7))))
    about = "Mean ± 1 standard deviation over n seeds" if has_seeds else None
    if handles or about:
        legend = figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns, title=about)
        figure.set_figheight(height + legend.get_window_extent().height / figure.dpi)


def named_in(
    database: Database, logged: dict[int, dict[str, series.Series]], panel: str, whole_split: bool = False
) -> list[dict[int, str]]:
    """For each of a panel's metrics, every run's series. A name of the user's may have a comma itself."""
    whole = any(name.endswith(panel) for has in logged.values() for name in has)
    metrics = [panel] if whole else [metric.strip() for metric in panel.split(",")]
    if len({metric.endswith("accuracy") for metric in metrics}) > 1:
        raise UsageError(f"per cents cannot share a panel with other numbers, as in {panel}; give --metric for each")
    return [_full_names(database, logged, metric, whole_split) for metric in metrics]


def title_of(names: Collection[str]) -> str:
    """Such as "Training and test loss"."""
    sources, columns = (
        [TITLES.get(x, x) for x in dict.fromkeys(name.rpartition("/")[i] for name in names)] for i in (0, 2)
    )
    if len(splits := [source for source in sources if source in SPLITS]) > 1:
        sources = [*(source for source in sources if source not in splits), "validation"]
    title = f"{' and '.join(sources)} {' and '.join(columns)}"
    return printable(title if "." in title else title[0].upper() + title[1:])  # a layer's name keeps its case


def save(figure: Figure, path: Path) -> None:
    """Write the format that the suffix names, with a PDF's fonts inside."""
    content, suffix = io.BytesIO(), path.suffix.lower()
    with matplotlib.rc_context(FILE_STYLE):
        figure.savefig(content, format=suffix[1:], metadata=UNDATED[suffix])
    write_atomically(path, content.getvalue())


def _full_names(
    database: Database, logged: dict[int, dict[str, series.Series]], metric: str, whole_split: bool
) -> dict[int, str]:
    """Each run's series. A bare "accuracy" or "loss" is that of validation: on the sample, if that has more points."""
    suffixes = [""]
    if metric in ("accuracy", "loss"):
        sql = (
            "select count(*) - sum(split like '%-sample'), sum(split like '%-sample') from evaluations where run_id = ?"
        )
        whole, samples = np.array([database.execute(sql, [i]).fetchone() for i in logged], float).T
        few = np.nan_to_num(whole).max() < min(5, np.nan_to_num(samples).max())
        suffixes = ["-sample", ""] if few and not whole_split else ["", "-sample"]
    options = [metric, *(f"{split}{suffix}/{metric}" for suffix in suffixes for split in ("holdout", "test"))]
    for choices in (options, [f"train/{metric}"]):
        if found := {i: hits[0] for i, has in logged.items() if (hits := [name for name in choices if name in has])}:
            return found
    known = list(dict.fromkeys(name for has in logged.values() for name in has))
    close = [name for name in known if name.endswith(f"/{metric}")] or difflib.get_close_matches(metric, known, 5)
    hint = f"did you mean {' or '.join(close[:5])}?" if close else f"`{command('plot', '--list')}` names them"
    raise UsageError(f"these runs have not logged {metric!r}; {hint}")


def _labels(groups: Sequence[Group]) -> list[str]:
    labels, spelled = [], spelled_settings(groups)
    brief = all(settings and are_brief(settings) for settings in spelled)
    for group, settings, words in zip(groups, spelled, telling_words(groups), strict=True):
        label = ", ".join(f"{name} {value}" for name, value in settings.items())
        if not brief:
            about = " ".join(filter(None, [group["name"][:24], *words]))
            label = f"run {numbers(group['ids'])}" + f": {textwrap.shorten(about, 64, placeholder=' …')}" * bool(about)
        count = f"n = {group['runs']}" if group["runs"] else ", ".join(group["left_out"])
        labels.append(printable(f"{label} ({count})"))
    return labels


def _finish(axes: Axes, names: Sequence[str], x: str, log: bool, lowest_start: float) -> None:
    column = names[0].rpartition("/")[2]
    axes.set(xlabel=series.AXES[x], ylabel=title_of(names) + " (%)" * (column == "accuracy"))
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
