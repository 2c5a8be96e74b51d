"""`tensorlite plot`, `report` and `tensorboard`: the metrics in pictures."""

from pathlib import Path
from typing import Annotated

import typer

from tensorlite.cli.console import (
    JsonOption,
    ModelOption,
    OutOption,
    TagOption,
    WhereOption,
    notify,
    print_json,
    say,
    switch,
)
from tensorlite.errors import UsageError, needing
from tensorlite.shell import quoted

RunsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="RUN", help="Numbers or names of runs or sweeps. Default: all.")
]


def plot(
    wanted: RunsArgument = None,
    to: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .pdf, .png or .svg.")] = Path("plot.pdf"),
    metric: Annotated[
        list[str] | None,
        typer.Option(
            "--metric", "--y", metavar="NAME", help="A panel for each; train/loss,loss share one. Default: accuracy."
        ),
    ] = None,
    x: Annotated[
        str, typer.Option("--x", metavar="AXIS", help="steps, samples, time, epochs, or a setting such as lr.")
    ] = "steps",
    log: Annotated[bool, switch("--log", help="Make the vertical axis logarithmic.")] = False,
    points: Annotated[int, typer.Option(metavar="N", min=1, help="Means in a curve: fewer are smoother.")] = 50,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="A line above the figure.")] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="In inches. Default: 4.5x3 a panel.")] = None,
    listing: Annotated[bool, switch("--list", help="Only name the metrics that were logged.")] = False,
    where: WhereOption = None,
    tag: TagOption = None,
    out: OutOption = Path("runs"),
) -> None:
    """Draw curves, or scores against a setting, fit to print.

    Runs that differ only in their seed show as a mean and a deviation.

    $ plot last --metric train/loss,loss --to loss.png
    $ plot rates --x lr
    """
    from tensorlite import experiments

    if listing:
        say("\n".join(experiments.metrics(wanted or (), out=out)))
        return
    try:
        width, height = map(float, size.lower().split("x")) if size else (0, 0)
    except ValueError:
        raise UsageError(f"--size takes a width and a height in inches, such as 6x4, not {size!r}") from None
    experiments.plot(
        wanted or (),
        to=to,
        metric=metric or "accuracy",
        x=x,
        log=log,
        points=points,
        title=title,
        size=(width, height) if size else None,
        where=where or (),
        tags=tag or (),
        out=out,
    )
    notify(f"Wrote {to}.")


def report(
    wanted: RunsArgument = None,
    out: OutOption = Path("runs"),
    to: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Default: report.html in --out.")] = None,
    model: ModelOption = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Where the runs' data is, if it has moved.")] = None,
    where: WhereOption = None,
    tag: TagOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page about a run, or several side by side.

    $ report
    $ report 1 3 --to two.html
    """
    with needing("plot", "the report"):
        from tensorlite.report.html import write_report
    path = to or out / "report.html"
    shown = write_report(out, wanted or [], path, model, data, notify, where or (), tag or ())
    notify(f"Wrote {path}. Open it in a browser: {path.resolve().as_uri()}")
    if as_json:
        print_json([{"report": path, "run_id": run_id} for run_id in shown])


def tensorboard(
    wanted: RunsArgument = None,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: tensorboard in --out.")] = None,
    where: WhereOption = None,
    tag: TagOption = None,
    out: OutOption = Path("runs"),
) -> None:
    """Export the metrics as event files for TensorBoard.

    $ tensorboard rates
    """
    from tensorlite import experiments

    to = to or out / "tensorboard"
    paths = experiments.export_tensorboard(wanted or (), to=to, where=where or (), tags=tag or (), out=out)
    notify(f"Exported {len(paths)} run{'s' * (len(paths) > 1)}. Look with: tensorboard --logdir {quoted(str(to))}")
