"""`tensorlite sweep`. It has every flag of `train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tensorlite.cli.console import JsonOption, notify, print_json, switch
from tensorlite.cli.flags import typed_settings, with_settings
from tensorlite.cli.runs import print_groups
from tensorlite.errors import RunError, UsageError
from tensorlite.shell import command
from tensorlite.training.config import SETTINGS


@with_settings(*SETTINGS)
def sweep(
    state_file: Annotated[
        Path | None, typer.Argument(metavar="RUN", help="A run or a state file whose weights every run starts from.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Try each value of a setting: lr=0.01,0.1 or seed=1..5."),
    ] = None,
    random: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RANGE", help="Draw a setting: lr=1e-4..0.1:log, momentum=0..0.95 or a list."),
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many draws to try.")] = None,
    stop_early: Annotated[
        bool | None,
        switch("--stop-early", help="Stop the worse half on the --holdout, at a quarter and at half of the way."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1024, help="Runs at a time. Default: one a core.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="FILE.toml|NAME", help="Settings, with tables named grid and random.")
    ] = None,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Train a run for each combination of settings, on all cores.

    It takes every setting of train. Runs are ranked on a --holdout, by default a tenth of the training rows.
    Ctrl-C saves and stops, and the same command finishes the rest. Several processes may run it at once.

    $ sweep --grid lr=0.003,0.03 --grid seed=1..3 --name rates
    $ sweep --random lr=1e-4..0.1:log --trials 20 --stop-early
    """
    from tensorlite import experiments

    options: dict[str, Any] = {"trials": trials, "stop_early": stop_early, "jobs": jobs, "config": config}
    result = experiments.sweep(
        _axes(grid), random=_axes(random), weights=state_file, pass_on_signal=False, **options, **typed_settings(flags)
    )
    if as_json:
        runs = [{key: value for key, value in run.items() if key != "classes"} for run in result.runs]
        print_json({"name": result.name, "status": result.status, "runs": runs, "groups": result.groups})
    elif result.groups:
        print_groups(result.groups, result.out)
    if result.signal:
        notify("Stopped and saved. The same command finishes the rest.")
        raise typer.Exit(128 + result.signal)
    if result.status == "failed":
        raise RunError("some runs failed, as told above; the same command tries them again")
    which = [result.name, *(["--out", str(result.out)] if result.out != Path("runs") else [])]
    notify(f"Table:  {command('runs', *which)} --group (--csv, --markdown, --latex)")
    notify(f"Figure: {command('plot', *which)} --to figure.pdf")


def _axes(words: list[str] | None) -> dict[str, str]:
    axes: dict[str, str] = {}
    for word in words or []:
        name, equals, values = word.partition("=")
        if not equals:
            raise UsageError(f"an axis is a setting and its values, as in lr=0.003,0.03, not {word!r}")
        axes[name] = f"{axes[name]},{values}" if name in axes else values
    return axes
