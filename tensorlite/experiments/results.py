"""Tables, figures and exports of runs.

Each function takes the `wanted` runs by id or name, or else all, and keeps those that have the `tags` and meet the
conditions in `where`, such as "lr<0.1".
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlite_utils import Database

from tensorlite.errors import UsageError, needing
from tensorlite.report.groups import group_runs, public, select_runs, sort_rows
from tensorlite.shell import command
from tensorlite.store.database import reading
from tensorlite.store.housekeeping import Wanted
from tensorlite.store.keeping import protect
from tensorlite.store.queries import RunRecord
from tensorlite.store.series import AXES, logged
from tensorlite.terminal import printable
from tensorlite.training.config import declared_as

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL_INCHES = (4.5, 3.0)


def runs(
    wanted: Wanted = (),
    *,
    group: bool = False,
    metric: str = "accuracy",
    where: Sequence[str] = (),
    tags: Sequence[str] = (),
    sort: str | None = None,
    out: str | Path = "runs",
) -> list[dict[str, Any]]:
    """A dictionary for each run or, with `group`, for the runs that differ only in their seed."""
    with reading(Path(out).expanduser()) as database:
        found = select_runs(database, wanted, where, tags, brief=group)
        return public(sort_rows(group_runs(database, found, metric) if group else found, sort))


def metrics(wanted: Wanted = (), *, out: str | Path = "runs") -> list[str]:
    """The names of what `plot` can draw."""
    with reading(Path(out).expanduser()) as database:
        found = select_runs(database, wanted, brief=True)
        return list(dict.fromkeys(name for run in found for name in logged(database, run["id"])))


def plot(
    wanted: Wanted = (),
    *,
    to: str | Path | None = None,
    metric: str | Sequence[str] = "accuracy",
    x: str = "steps",
    log: bool = False,
    points: int = 50,
    title: str | None = None,
    size: tuple[float, float] | None = None,
    where: Sequence[str] = (),
    tags: Sequence[str] = (),
    out: str | Path = "runs",
) -> "Figure":
    """Draw each metric against steps, samples, time, epochs or a setting, over seeds, and write it `to` a file.

    Metrics share a panel as "train/loss,loss".
    A curve has at most `points`, each the mean over a range of steps. `size` is in inches, without the legend.
    Matplotlib's figure is returned, for whoever wants to change it.
    """
    with needing("plot", "a plot"):
        from tensorlite.report import charts, comparing, effects
    names = [metric] if isinstance(metric, str) else list(metric)
    try:
        setting = x if x in AXES else declared_as(x).name
    except UsageError as error:
        raise UsageError(f"--x is one of {', '.join(AXES)}, or a setting, but {error}") from None
    if to is not None:
        if Path(to).suffix.lower() not in comparing.UNDATED:
            raise UsageError(f"the suffix chooses the format, so {to} must end in .pdf, .png or .svg")
        protect(Path(to))
    if size and not all(2 <= side <= 40 for side in size):
        raise UsageError(f"a figure's sides must be 2 to 40 inches, not {size[0]:g} and {size[1]:g}")
    with reading(Path(out).expanduser()) as database, charts.style():
        groups = group_runs(database, _some_runs(database, wanted, where, tags, out))
        size = size or (len(names) * PANEL_INCHES[0], PANEL_INCHES[1])
        if x in AXES:
            figure = comparing.bands(database, groups, names, x, log, size, max(1, points))
        else:
            figure = effects.against(database, groups, names, setting, log, size)
        for name, axes in zip(names, figure.axes, strict=True):
            if not axes.lines:
                raise UsageError(f"these runs have no value of {name} to draw; choose another --metric, such as loss")
        if title:
            figure.suptitle(printable(title), fontsize=10)
        if to is not None:
            comparing.save(figure, Path(to))
    return figure


def export_tensorboard(
    wanted: Wanted = (),
    *,
    to: str | Path,
    where: Sequence[str] = (),
    tags: Sequence[str] = (),
    out: str | Path = "runs",
) -> list[Path]:
    """Write an event file for each run under the folder `to`, and return their paths."""
    with needing("tensorboard", "an export to TensorBoard"):
        from tensorlite.report.events import write_events
    with reading(Path(out).expanduser()) as database:
        return write_events(database, _some_runs(database, wanted, where, tags, out), Path(to))


def _some_runs(
    database: Database, wanted: Wanted, where: Sequence[str], tags: Sequence[str], out: str | Path
) -> list[RunRecord]:
    if found := select_runs(database, wanted, where, tags, brief=True):
        return found
    raise UsageError(f"there are no {'such ' * bool(where or tags)}runs in {out}; `{command('runs')}` lists them")
