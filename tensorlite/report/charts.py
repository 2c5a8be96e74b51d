"""The report's charts, each returned as an SVG element. Matplotlib's global state and its windows are never used."""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from sqlite_utils import Database

from tensorlite.store.queries import Columns, curves
from tensorlite.store.scores import EARLIER, FIGURES, FINAL_TEST
from tensorlite.terminal import natural

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#444444")  # colour-blind safe
INK, GREY = "#1d2430", "#8a93a0"
MOST_NAMED_CLASSES, MOST_NAMED_LAYERS, MOST_DOTS = 64, 12, 25
STYLE: Any = {
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,  # and a name with dollar signs stays a name
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": "#e9ecf0",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.06,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Draw charts inside this block."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        warnings.filterwarnings("ignore", "Glyph")  # the browser sets the text, in its own fonts
        yield


def learning(database: Database, colours: Mapping[int, str]) -> str:
    """Loss and accuracy by step and by time, the rate and the throughput, for each run in its colour."""
    figure = Figure(figsize=(10, 5.3))
    by_step, by_time = figure.subplots(2, 3)
    means: dict[str, Any] = {name: f"avg({name})" for name in ("loss", "accuracy", "elapsed_s")}
    first_losses, top_rates = [], []
    for run_id, colour in colours.items():
        speed = "1000 * sum(batch_size) / sum(step_ms)"
        drawn = curves(database, "steps", run_id, lr="avg(lr)", speed=speed, **means)
        for curve in drawn.values():
            first_losses.append(curve["loss"][0])
            top_rates.append(curve["lr"].max())
            dot = "." if curve["step"].size == 1 else ""
            by_step[2].plot(curve["step"], curve["lr"], color=colour, marker=dot)
            by_time[2].plot(curve["step"], curve["speed"], color=colour, marker=dot, linewidth=0.9)
        for split, curve in (drawn | curves(database, "timed_evaluations", run_id, by="split", **means)).items():
            for row, x in ((by_step, "step"), (by_time, "elapsed_s")):
                for axes, y in zip(row, ("loss", "accuracy"), strict=False):
                    axes.plot(curve[x], curve[y], color=colour, **_look(split, curve["step"].size))
    # A loss that blows up, or a rate that falls to nothing, leaves its chart rather than flatten the other lines.
    ceiling, floor = 3 * max(first_losses, default=math.inf), min(top_rates, default=0) / 100
    for row, word, x in ((by_step, "step", "step"), (by_time, "time", "seconds")):
        _label(row[0], f"Loss by {word}", x, log=True, ceiling=ceiling)
        _label(row[1], f"Accuracy by {word}", x)
        _zoom_on_accuracy(row[1])
    _label(by_step[2], "Learning rate", "step", log=True, floor=floor)
    _label(by_time[2], "Images a second", "step")
    kinds = {"training batches": "", "validation sample": "-sample", "whole validation split": "whole"}
    handles = [Line2D([], [], color=INK, **_look(split, 2)) for split in kinds.values()]
    figure.legend(handles, kinds, loc="outside lower center", ncols=3)
    return svg(figure)


def own_metrics(database: Database, run_id: int) -> str | None:
    """A chart for each number of the user's, with a line for each split that has it."""
    drawn = curves(database, "scalars", run_id, by="name", value="avg(value)") if database["scalars"].exists() else {}
    drawn = {series: curve for series, curve in drawn.items() if not _is_tabulated(series)}
    names = sorted({series.partition("/")[2] for series in drawn}, key=natural)
    if not names:
        return None
    rows = math.ceil(len(names) / 2)
    figure = Figure(figsize=(5, 2.1 * rows))
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, min(2, len(names)), place)
        for series, curve in drawn.items():
            split, _, own = series.partition("/")
            if own == name:
                axes.plot(
                    curve["step"], curve["value"], label=split, marker="." if curve["step"].size < MOST_DOTS else ""
                )
        _label(axes, name if len(name) <= 32 else name[:31] + "…", "step")
        axes.legend()
    return svg(figure)


def _is_tabulated(series: str) -> bool:
    """True for the trainer's own figures in `scalars` that make no curve: a final test score, and counts of rows."""
    split, _, name = series.partition("/")
    return name in FIGURES if split == FINAL_TEST else name == "count" and split.startswith(EARLIER)


def layers(database: Database, run_id: int) -> str | None:
    """The size of each layer's weights and of its gradient."""
    sizes = {"weight": "avg(weight_std)", "gradient": "avg(grad_norm)"}
    drawn = curves(database, "layer_stats", run_id, by="name", points=100, **sizes)
    names = sorted([name for name in drawn if not name.endswith("bias")] or drawn, key=natural)
    if not names:
        return None
    figure = Figure(figsize=(5, 2.4))
    left, right = figure.subplots(1, 2)
    for name, colour in zip(names, matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(names))), strict=True):
        for axes, y in ((left, "weight"), (right, "gradient")):
            curve = drawn[name]
            axes.plot(curve["step"], curve[y], color=colour, linewidth=1.1, marker="." if curve[y].size == 1 else "")
    _label(left, "Weights, standard deviation", "step", log=True)
    _label(right, "Gradient, norm", "step", log=True)
    named = np.unique(np.linspace(0, len(names) - 1, MOST_NAMED_LAYERS).round().astype(int))
    labels = [names[i].removesuffix(".weight") for i in named]
    columns = max(1, min(6, 70 // (max(map(len, labels)) + 6)))
    figure.legend([left.lines[i] for i in named], labels, loc="outside lower center", ncols=columns, handlelength=1.2)
    return svg(figure)


def confusion(counts: np.ndarray, classes: Sequence[str]) -> str:
    """The matrix `counts[actual, predicted]`, as a share of each class, on a scale that shows rare mistakes."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = Figure(figsize=(5, 4.5))
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", norm=LogNorm(0.001, 1), interpolation="none")
    bar = figure.colorbar(
        image, shrink=0.6, aspect=28, ticks=[0.001, 0.01, 0.1, 1], format=lambda v, _: f"{100 * v:g}%"
    )
    bar.minorticks_off()
    bar.ax.spines[:].set_visible(False)
    axes.set(xlabel="predicted", ylabel="actual")
    axes.grid(False)
    axes.spines[:].set(visible=True, color="#dfe3e8")
    size = min(8, 190 / len(classes))
    axes.tick_params(length=0, labelsize=size if len(classes) <= MOST_NAMED_CLASSES else 8)
    if len(classes) <= MOST_NAMED_CLASSES:
        names = [name if len(name) <= 16 else name[:15] + "…" for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.set_yticks(range(len(names)), names)
    if len(classes) <= MOST_NAMED_CLASSES / 2:
        for actual, predicted in np.argwhere(shares >= 0.02):
            share = shares[actual, predicted]
            look: Any = {"color": "white" if share > 0.06 else INK, "size": min(8, 0.75 * size), "in_layout": False}
            axes.text(predicted, actual, f"{100 * share:.0f}", ha="center", va="center_baseline", **look)
    return svg(figure)


def candidates(database: Database, run_id: int, colour: str) -> str | None:
    """The rates that genetic SGD tried and chose, and the fitness that they reached."""
    aggregates = {
        **{f"{name}_{end}": f"{end}({name})" for name in ("rate", "fitness") for end in ("min", "max")},
        **{name: f"avg(case when won then {name} end)" for name in ("rate", "fitness")},
    }
    curve: Columns | None = curves(database, "candidates", run_id, points=200, **aggregates).get("")
    if not curve:
        return None
    figure = Figure(figsize=(5, 2.4))
    for axes, name in zip(figure.subplots(1, 2), ("rate", "fitness"), strict=True):
        band = axes.fill_between(
            curve["step"], curve[f"{name}_min"], curve[f"{name}_max"], color=colour, alpha=0.2, lw=0
        )
        (line,) = axes.plot(curve["step"], curve[name], color=colour, linewidth=1)
        _label(axes, name.capitalize(), "step", log=True)
    figure.legend([band, line], ["all candidates", "winner"], loc="outside lower center", ncols=2)
    return svg(figure)


def rejections(database: Database, run_id: int) -> str | None:
    """How often the aggregation rule left each shard out, over the course of the run."""
    (shards,) = database.execute("select max(shard) + 1 from rejections where run_id = ?", [run_id]).fetchone()
    if not shards:
        return None
    ranges = curves(database, "steps", run_id, points=60, first="min(step)", last="max(step)").get("")
    if not ranges:
        return None
    shares = np.zeros((shards, ranges["step"].size))
    sql = "select shard, count(*) from rejections where run_id = ? and step between ? and ? group by shard"
    for column, (first, last) in enumerate(zip(ranges["first"].tolist(), ranges["last"].tolist(), strict=True)):
        for shard, count in database.execute(sql, [run_id, int(first), int(last)]):
            shares[shard, column] = count / (last - first + 1)
    figure = Figure(figsize=(5, 2.2))
    axes = figure.subplots()
    extent = (ranges["first"][0] - 1, ranges["last"][-1], shards - 0.5, -0.5)
    image = axes.imshow(shares, cmap="Oranges", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none")
    figure.colorbar(image, aspect=16, format=PercentFormatter(1)).ax.spines[:].set_visible(False)
    _label(axes, "Share of steps in which a shard was rejected", "step")
    axes.set_ylabel("shard")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(False)
    return svg(figure)


def _look(split: str, points: int) -> dict[str, Any]:
    if not split:
        return {"alpha": 0.35, "linewidth": 0.8, "marker": "." if points == 1 else ""}
    if split.endswith("-sample"):
        return {"zorder": 3, "marker": "." if points == 1 else ""}
    dots = slice(None, None, -math.ceil(points / MOST_DOTS))  # counted back from the last
    return {"zorder": 4, "linestyle": "", "marker": "o", "markevery": dots, "mec": "white", "mew": 0.6}


def _zoom_on_accuracy(axes: Axes) -> None:
    """Let the first tenth of the climb fall off the chart, so that runs can be told apart where they level out."""
    lines = [np.asarray(line.get_ydata()) for line in axes.lines]
    values = np.concatenate([[1.0], *(line[line.size // 10 :] for line in lines)])
    axes.set_ylim(max(0, math.floor(10 * np.nanmin(values) - 0.5) / 10), 1.005)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _label(axes: Axes, title: str, x: str, log: bool = False, floor: float = 0, ceiling: float = math.inf) -> None:
    axes.set(title=title, xlabel=x)
    axes.xaxis.set_major_locator(
        MaxNLocator(5 if axes.dataLim.xmax < 1e5 else 3, integer=x == "step", steps=[1, 2, 2.5, 5, 10])
    )
    low, high = max(axes.dataLim.minposy, floor), min(axes.dataLim.ymax, ceiling)
    if log and 0 < 4 * low < high < 1e100:
        axes.set_yscale("log")
        margin = (high / low) ** 0.05
        axes.set_ylim(low / margin, high * margin)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(which="minor", length=0)
    elif 0 < high < 1e100 and axes.dataLim.ymin >= 0:
        axes.set_ylim(0, 1.1 * high)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{value:,.8g}" if abs(value) < 1e8 else f"{value:.2g}")
        )


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    element = "<svg" + text.getvalue().partition("<svg")[2]
    return re.sub(r'<g id="[^"]*"', "<g", element)  # the same in every chart, and a page's ids must differ
