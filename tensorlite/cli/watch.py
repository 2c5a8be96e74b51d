"""`tensorlite watch`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.live import Live

from tensorlite.cli.console import OutOption, notify, room, stdout, switch
from tensorlite.cli.figures import RunsArgument
from tensorlite.shell import command

GAP_S = 3.0  # between two runs of a sweep, none may be live for a moment


def watch(
    wanted: RunsArgument = None,
    every: Annotated[float, typer.Option(metavar="SECONDS", min=0.05, max=3600, help="Between two looks.")] = 1.0,
    once: Annotated[bool, switch("--once", help="Look once, and end.")] = False,
    out: OutOption = Path("runs"),
) -> None:
    """Follow the live runs from another terminal.

    Ctrl-C ends only the watching.

    $ watch
    """
    from tensorlite.report.summary import live_table
    from tensorlite.report.text import fitted
    from tensorlite.store.database import reading
    from tensorlite.store.housekeeping import choose_runs
    from tensorlite.store.queries import records

    seen, shown, live_at = set[int](), list[dict[str, str]](), time.monotonic()
    screen = Live(console=stdout, auto_refresh=False)
    with screen if stdout.is_interactive else contextlib.nullcontext():
        while True:
            with reading(out) as database:
                runs = choose_runs(records(database), wanted) if wanted else records(database)
                live = [run for run in runs if run["status"] == "running"]
                seen |= {run["id"] for run in live}
                ended = [run for run in runs if run["id"] in seen and run["status"] != "running"]
                spare = max(0, stdout.height - 4 - len(live))
                rows = live_table(database, [*ended[max(0, len(ended) - spare) :], *live])
            if rows and rows != shown:
                shown, (table, _) = rows, fitted(rows, room())
                screen.update(table, refresh=True) if stdout.is_interactive else stdout.print(table, crop=False)
            if waiting := stdout.is_interactive and not seen and not once:  # a sweep may still be checking
                screen.update(f"Waiting for a run to start in {out}. Ctrl-C ends the watching.", refresh=True)
            live_at = time.monotonic() if live else live_at
            if once or (not live and not waiting and time.monotonic() - live_at >= GAP_S):
                break
            time.sleep(every)
    if not seen:
        notify(f"No run is live in {out}; `{command('runs')}` lists those that have ended.")
